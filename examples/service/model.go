package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"

	"github.com/gpusink/gpusink/cuda"
)

//go:embed decode.ptx
var ptx []byte

// The first four match decode.cu.
const (
	vocabulary = 50000
	width      = 256
	mostTokens = 256
	pageTokens = 16
	layers     = 22 // With embed, attend and pick, a token takes 25 kernels.

	poolPages = slots * mostTokens / pageTokens
	wildPage  = 1 << 30 // It lies 16 TiB past the pool.
)

// sequence is all that the kernels know of a request. A graph's arguments are fixed, so
// whatever changes between replays has to be in a buffer.
type sequence struct {
	Position, Prompt int32
	Pages            [mostTokens / pageTokens]int32
	Tokens           [mostTokens]int32
}

// model leaves its resources to the device's shutdown.
type model struct {
	embed, attend, mix, pick *cuda.Kernel
	unguarded                *cuda.Kernel // With -allow-faults, a second attend stands for a vendor's kernel that has no PTX.

	table *cuda.Buffer[uint32]
	pool  *cuda.Buffer[uint32]
	slots chan *slot // The free slots.
}

// slot is what one request has to itself.
type slot struct {
	number   int // The slot's pages are interleaved with the others', starting at this one.
	stream   *cuda.Stream
	sequence *cuda.Buffer[sequence]
	state    [2]*cuda.Buffer[uint32]
	graph    *cuda.Graph // The graph is nil with -eager.
}

func weights() []uint32 {
	table := make([]uint32, vocabulary)
	for i := range table {
		table[i] = uint32(i)*40503 + 7
	}
	return table
}

func loadModel(ctx context.Context, dev *cuda.Device, c config) (*model, error) {
	mod, err := dev.LoadModule(ctx, ptx)
	if err != nil {
		return nil, err
	}
	m := &model{slots: make(chan *slot, slots)}
	for name, k := range map[string]**cuda.Kernel{"embed": &m.embed, "attend": &m.attend, "mix": &m.mix, "pick": &m.pick} {
		if *k, err = mod.Kernel(name); err != nil {
			return nil, err
		}
	}
	if c.allowFaults {
		if mod, err = dev.LoadModule(ctx, ptx, cuda.GuardModule(cuda.GuardOff)); err == nil {
			m.unguarded, err = mod.Kernel("attend")
		}
		if err != nil {
			return nil, err
		}
	}
	s, err := dev.NewStream(cuda.Label("load"))
	if err != nil {
		return nil, err
	}
	m.table = cuda.Upload(s, weights(), cuda.Label("embeddings"))
	m.pool = cuda.AllocOn[uint32](s, poolPages*pageTokens*width, cuda.Label("pages"))
	if err := errors.Join(s.Sync(ctx), s.Close()); err != nil {
		return nil, err
	}
	for i := range slots {
		if err := m.addSlot(ctx, dev, i, c.eager); err != nil {
			return nil, err
		}
	}
	// The first launch of a kernel or of a graph is slow, and a spare worker has time for it now.
	for i := 0; i < slots && err == nil; i++ {
		_, err = m.decode(ctx, request{Prompt: []int32{0}, Generate: 1})
	}
	return m, err
}

func (m *model) addSlot(ctx context.Context, dev *cuda.Device, i int, eager bool) error {
	s, err := dev.NewStream(cuda.Label(fmt.Sprint("slot ", i)))
	if err != nil {
		return err
	}
	sl := &slot{number: i, stream: s, sequence: cuda.Upload(s, []sequence{{}}, cuda.Label("sequence"))}
	for i := range sl.state {
		sl.state[i] = cuda.AllocOn[uint32](s, width, cuda.Label("state"))
	}
	if !eager {
		sl.graph, err = dev.Capture(ctx, func(s *cuda.Stream) error { m.step(s, sl); return nil }, cuda.Label("decode"))
	}
	m.slots <- sl
	return errors.Join(err, s.Sync(ctx))
}

// step queues the kernels of one token. Each scratch buffer is first named with Out, so it needs no
// upload, and loses any mark that a failed request left on it.
func (m *model) step(s *cuda.Stream, sl *slot) {
	block, in, out := cuda.Grid1D(width, width), sl.state[0], sl.state[1]
	s.Launch(m.embed, block, cuda.Check(), sl.sequence.In(), m.table.In(), in.Out())
	// With InOut the pool would put all requests in one order, and one failure would mark it for all.
	s.Launch(m.attend, block, sl.sequence.In(), m.pool.Shared(), in.InOut())
	for layer := range uint32(layers) {
		s.Launch(m.mix, block, in.In(), out.Out(), cuda.Value(layer))
		in, out = out, in
	}
	s.Launch(m.pick, cuda.Grid1D(1, 1), in.In(), sl.sequence.InOut())
}

// decode takes a request that readRequest has accepted.
func (m *model) decode(ctx context.Context, q request) ([]int32, error) {
	sl := <-m.slots // The supervisor sends no more requests than there are slots.
	defer func() { m.slots <- sl }()
	host, total := []sequence{{Prompt: int32(len(q.Prompt))}}, len(q.Prompt)+q.Generate
	copy(host[0].Tokens[:], q.Prompt)
	for i := range host[0].Pages {
		host[0].Pages[i] = int32(i*slots + sl.number)
	}
	if q.Fault || q.Fatal {
		host[0].Pages[0] = wildPage
	}

	// The context ties a failure to the request's span. If the device dies, the label says whose work was running.
	s := sl.stream.WithContext(ctx).With(cuda.Label(q.id()))
	sl.sequence.Upload(s, host) // This also clears any mark that the slot's last request left.
	if q.Fatal {
		s.Launch(m.unguarded, cuda.Grid1D(width, width), sl.sequence.In(), m.pool.Shared(), sl.state[0].Out())
	}
	for range total - 1 {
		if sl.graph != nil {
			s.Replay(sl.graph)
		} else {
			m.step(s, sl)
		}
	}
	// This wait must outlast ctx, since the slot is in use until it ends.
	if err := sl.sequence.Download(context.WithoutCancel(ctx), s, host); err != nil {
		return nil, err
	}
	return host[0].Tokens[len(q.Prompt):total], nil
}
