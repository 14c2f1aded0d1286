package main

import (
	"context"

	"github.com/gpusink/gpusink/cuda"
)

const (
	vocab = 16 // A token is a number below vocab.
	width = 4  // A row of the table has so many elements.
	batch = 3  // So many sequences are decoded at once.
)

// blas is the one call that the model needs of cuBLAS.
type blas struct {
	handle *cuda.Handle
	// sgemm queues c = a × b, where a is vocab × width and b is width × batch. All are stored by columns.
	sgemm func(n cuda.Native, a, b, c uintptr) error
}

// model decodes one batch at a time. The device's Shutdown releases it.
type model struct {
	blas          blas
	embed, pick   *cuda.Kernel
	stream        *cuda.Stream
	table, output *cuda.Buffer[float32]
	tokens        *cuda.Buffer[int32]
	graph         *cuda.Graph
}

// weights make the model count. A token's row is its bits, and the output layer gives
// the highest score to the token whose predecessor has those bits.
func weights() []float32 {
	bit := func(token, i int) float32 { return float32(token>>i&1*2 - 1) }
	w := make([]float32, 2*vocab*width)
	table, output := w[:vocab*width], w[vocab*width:]
	for token := range vocab {
		for i := range width {
			table[token*width+i], output[i*vocab+token] = bit(token, i), bit(token+vocab-1, i)
		}
	}
	return w
}

func newModel(ctx context.Context, dev *cuda.Device, image []byte, b blas) (*model, error) {
	m := &model{blas: b}
	mod, err := dev.LoadModule(ctx, image)
	if err != nil {
		return nil, err
	}
	if m.embed, err = mod.Kernel("embed"); err != nil {
		return nil, err
	}
	if m.pick, err = mod.Kernel("pick"); err != nil {
		return nil, err
	}

	if m.stream, err = dev.NewStream(cuda.Label("decode")); err != nil {
		return nil, err
	}
	parts, err := cuda.Upload(m.stream, weights(), cuda.Label("weights")).Split(vocab*width, vocab*width)
	if err != nil {
		return nil, err
	}
	m.table, m.output = parts[0], parts[1]
	m.tokens = cuda.AllocOn[int32](m.stream, batch, cuda.Label("tokens"))

	m.graph, err = dev.Capture(ctx, m.step, cuda.Label("step"))
	return m, err
}

// step replaces each token with the next.
func (m *model) step(s *cuda.Stream) error {
	hidden := cuda.AllocOn[float32](s, batch*width, cuda.Label("hidden"))
	scores := cuda.AllocOn[float32](s, batch*vocab, cuda.Label("scores"))

	s.Launch(m.embed, cuda.Grid1D(batch*width, width),
		cuda.Check(), m.tokens.In(), m.table.In(), cuda.Value(int32(vocab)), hidden.Out())

	s.Run("sgemm", func(n cuda.Native) error {
		return m.blas.sgemm(n, m.output.Addr(), hidden.Addr(), scores.Addr())
	}, m.blas.handle.Use(), m.output.In(), hidden.In(), scores.Out())

	grid := cuda.Grid1D(batch*vocab, vocab)
	grid.SharedBytes = vocab * 4
	s.Launch(m.pick, grid, scores.In(), m.tokens.Out())
	return nil
}

// decode gives the tokens that follow the prompts after so many steps.
func (m *model) decode(ctx context.Context, prompts []int32, steps int) ([]int32, error) {
	m.tokens.Upload(m.stream, prompts)
	for range steps {
		m.stream.Replay(m.graph)
	}
	result := make([]int32, batch)
	return result, m.tokens.Download(ctx, m.stream, result)
}
