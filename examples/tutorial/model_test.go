package main

import (
	"errors"
	"slices"
	"testing"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
)

func embedTwin(l *cudatest.Launch) {
	table, hidden := cudatest.Slice[float32](l, 2, vocab*width), cudatest.Slice[float32](l, 4, batch*width)
	for i, token := range cudatest.Slice[int32](l, 1, batch) {
		if !l.Check(0, token >= 0 && token < cudatest.Arg[int32](l, 3), "there is no token %d", token) {
			token = 0
		}
		copy(hidden[i*width:], table[token*width:][:width])
	}
}

func pickTwin(l *cudatest.Launch) {
	scores, tokens := cudatest.Slice[float32](l, 0, batch*vocab), cudatest.Slice[int32](l, 1, batch)
	for i := range tokens {
		row := scores[i*vocab:][:vocab]
		tokens[i] = int32(slices.Index(row, slices.Max(row)))
	}
}

func sgemmTwin(a, b, c []float32) {
	clear(c)
	for i := range c {
		for k := range width {
			c[i] += a[k*vocab+i%vocab] * b[i/vocab*width+k]
		}
	}
}

func newRig(t *testing.T) *cudatest.Rig {
	return cudatest.New(t, cudatest.Config{Kernels: map[string]func(*cudatest.Launch){"embed": embedTwin, "pick": pickTwin}})
}

// declared stands in for the compiled module. It gives the size of each kernel's parameters.
var declared = cudatest.Declare(map[string][]int{"embed": {32, 8, 8, 4, 8}, "pick": {8, 8}})

func simulated(t *testing.T, r *cudatest.Rig, image []byte) *model {
	t.Cleanup(func() {
		if err := r.Device.Close(); err != nil {
			t.Error(err)
		}
	})
	handle, err := r.Device.Attach(func() error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	sgemm := func(n cuda.Native, a, b, c uintptr) error {
		return r.Enqueue(n, func(l *cudatest.Launch) {
			sgemmTwin(cudatest.At[float32](l, a, vocab*width), cudatest.At[float32](l, b, width*batch), cudatest.At[float32](l, c, vocab*batch))
		})
	}
	m, err := newModel(t.Context(), r.Device, image, blas{handle, sgemm})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestABadTokenFailsOnlyItsOwnBatch(t *testing.T) {
	m := simulated(t, newRig(t), declared)
	if _, err := m.decode(t.Context(), []int32{0, 99, 14}, 5); !errors.As(err, new(*cuda.CheckError)) {
		t.Errorf("a bad token gave %v", err)
	}
	if got, err := m.decode(t.Context(), []int32{0, 7, 14}, 5); err != nil || !slices.Equal(got, []int32{5, 12, 3}) {
		t.Errorf("a good batch gave %v, %v", got, err)
	}
}
