package cuda_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

func saxpy(r *rig) {
	const n = 1000
	xs, ys := ramp(n), slices.Repeat([]float32{5}, n)
	x, y := cuda.Upload(r.s, xs), cuda.Upload(r.s, ys)
	r.s.Launch(r.kernel("saxpy"), cuda.Grid1D(n, 256), cuda.Value(int32(n)), cuda.Value(float32(2)), x.In(), y.InOut())
	for i, got := range download(r, r.s, y) {
		require.Equal(r, 2*xs[i]+5, got)
	}
}

func TestSaxpy(t *testing.T) { inBothModes(t, saxpy) }

func TestSaxpyOnUnusualDrivers(t *testing.T) {
	t.Run("CUDA 11.0", func(t *testing.T) { saxpy(simulated(t, testgpu.Config{Version: 11000})) })
	t.Run("needs a context", func(t *testing.T) { saxpy(simulated(t, testgpu.Config{NeedContext: true})) })
}

func TestUploadCopiesBeforeItReturns(t *testing.T) {
	everywhere(t, func(r *rig) {
		release := r.hold(r.s)
		src := []int32{1, 2, 3}
		b := cuda.Upload(r.s, src)
		clear(src)
		release()
		assert.Equal(r, []int32{1, 2, 3}, download(r, r.s, b))
	})
}

func TestTransfersLargerThanTheStagingBound(t *testing.T) {
	inBothModes(t, func(r *rig) {
		src := ramp(10<<20 + 3)
		b := cuda.Upload(r.s, src)
		assert.True(r, sameBytes(src, download(r, r.s, b)))
		st := r.dev.Stats()
		assert.LessOrEqual(r, st.PinnedBytes+st.CachedBytes, int64(36<<20), "staging is bounded")
	})
}

func checkFill[T comparable](r *rig, value T, n int) {
	r.Helper()
	var zero T
	b := cuda.Upload(r.s, make([]T, n+2))
	must(b.Slice(1, n+1))(r).Fill(r.s, value)
	want := slices.Concat([]T{zero}, slices.Repeat([]T{value}, n), []T{zero})
	assert.True(r, slices.Equal(want, download(r, r.s, b)), "%T", value)
}

func TestFill(t *testing.T) {
	everywhere(t, func(r *rig) {
		checkFill(r, byte(7), 5)
		checkFill(r, uint16(0x3C01), 5)
		checkFill(r, float32(1.5), 1000)
		checkFill(r, int64(-1), 3)
		checkFill(r, math.Pi, 100_003)
		checkFill(r, [3]byte{1, 2, 3}, 50_001)
		checkFill(r, [2]byte{1, 2}, 9)
		checkFill(r, kernels.Affine{A: 1, B: 2, C: 3}, 1)
	})
}

func TestCopyAndSlices(t *testing.T) {
	everywhere(t, func(r *rig) {
		b := must(cuda.Alloc[int32](r.ctx, r.dev, 6))(r)
		b.Upload(r.s, []int32{1, 2, 3, 4, 5, 6})
		head, tail := must(b.Slice(0, 2))(r), must(must(b.Slice(2, 6))(r).Slice(2, 4))(r)
		assert.Equal(r, b.Addr()+16, tail.Addr())
		cuda.Copy(r.s, head, tail)
		assert.Equal(r, []int32{5, 6, 3, 4, 5, 6}, download(r, r.s, b))

		require.NoError(r, head.Close())
		assert.Equal(r, []int32{5, 6}, download(r, r.s, tail), "closing a slice leaves the allocation")
		is[*cuda.ClosedError](r, tryDownload(r, r.s, head))
		require.NoError(r, b.Close())
		is[*cuda.ClosedError](r, tryDownload(r, r.s, tail))
		assert.NoError(r, b.Close(), "a second Close")
	})
}

func TestEmptyBuffers(t *testing.T) {
	inBothModes(t, func(r *rig) {
		a, b := cuda.Upload(r.s, []float32{}), must(cuda.Alloc[float32](r.ctx, r.dev, 0))(r)
		p := must(cuda.AllocPinned[float32](r.ctx, r.dev, 0))(r)
		a.Fill(r.s, 1)
		cuda.Copy(r.s, b, a)
		cuda.Copy(r.s, p, b)
		r.s.Launch(r.kernel("scale"), one, a.In(), b.Out(), cuda.Value(float32(1)), cuda.Value(int32(0)))
		assert.NoError(r, b.Download(r.ctx, r.s, nil))
		assert.NoError(r, p.Access(r.ctx, func(v []float32) error { assert.Empty(r, v); return nil }))
		full := cuda.Upload(r.s, ramp(3))
		assert.Empty(r, download(r, r.s, must(full.Slice(3, 3))(r)))
		assert.NoError(r, errors.Join(a.Close(), b.Close(), p.Close()))
	})
}

func TestPinnedMemory(t *testing.T) {
	inBothModes(t, func(r *rig) {
		in, out := must(cuda.AllocPinned[float32](r.ctx, r.dev, 4))(r), must(cuda.AllocPinned[float32](r.ctx, r.dev, 4))(r)
		require.NoError(r, in.Access(r.ctx, func(v []float32) error {
			assert.Equal(r, make([]float32, 4), v)
			copy(v, ramp(4))
			return nil
		}))
		x := cuda.AllocOn[float32](r.s, 4)
		release := r.hold(r.s)
		cuda.Copy(r.s, x, in)
		r.s.Launch(r.kernel("scale"), cuda.Grid1D(4, 4), x.In(), out.Out(), cuda.Value(float32(10)), cuda.Value(int32(4)))

		untouched := func([]float32) error { r.Error("fn ran before the work ended"); return nil }
		is[*cuda.TimeoutError](r, out.Access(soon(r), untouched))
		is[*cuda.TimeoutError](r, in.Access(soon(r), untouched))
		release()
		mine := errors.New("fn's own")
		assert.Same(r, mine, must(out.Slice(1, 3))(r).Access(r.ctx, func(v []float32) error {
			assert.Equal(r, []float32{20, 30}, v)
			return mine
		}))
	})
}

func TestPinnedMemoryIsGuarded(t *testing.T) {
	everywhere(t, func(r *rig) {
		p, x := must(cuda.AllocPinned[float32](r.ctx, r.dev, 4))(r), cuda.Upload(r.s, ramp(4))
		assert.ErrorContains(r, p.Access(r.ctx, func([]float32) error { panic("oops") }), "panic: oops")

		require.NoError(r, p.Access(r.ctx, func([]float32) error { cuda.Copy(r.s, p, x); return nil }))
		is[*cuda.MarkedError](r, p.Access(r.ctx, func([]float32) error { return nil }))
		assert.ErrorContains(r, r.s.Sync(r.ctx), "is being accessed by the host", "Access drained nothing")

		require.NoError(r, p.ClearMark())
		assert.NoError(r, p.Access(r.ctx, func(v []float32) error {
			require.NoError(r, p.Close())
			other := must(cuda.AllocPinned[float32](r.ctx, r.dev, 4))(r)
			assert.NotEqual(r, p.Addr(), other.Addr(), "reused while it was being accessed")
			return nil
		}))
		is[*cuda.ClosedError](r, p.Access(r.ctx, func([]float32) error { return nil }))
	})
}
