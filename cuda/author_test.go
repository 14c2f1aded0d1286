package cuda_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/samples"
	"github.com/gpusink/gpusink/internal/testgpu"
)

func TestTheWrongKindOfNumberIsRefused(t *testing.T) {
	const ptx = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry noop(.param .u32 n, .param .f32 a, .param .b32 bits, .param .f64 d) { ret; }"
	type weight float32
	test := func(r *rig) {
		k := must(must(r.dev.LoadModule(r.ctx, []byte(ptx)))(r).Kernel("noop"))(r)
		outcome := func(args ...cuda.Arg) error {
			r.s.Launch(k, one, args...)
			return r.s.Sync(r.ctx)
		}
		n, a, d := cuda.Value(int32(100)), cuda.Value(weight(2)), cuda.Value(2.0)
		assert.NoError(r, errors.Join(outcome(n, a, n, d), outcome(n, a, a, d), outcome(cuda.Value([1]float32{}), a, a, d)))
		assert.ErrorContains(r, outcome(a, n, n, d), "argument 1 is a float, but the kernel takes an integer or a pointer of 4 bytes there")
		assert.ErrorContains(r, outcome(n, n, n, d), "argument 2 is an integer, but the kernel takes a float of 4 bytes there")
		assert.ErrorContains(r, outcome(n, a, n, cuda.Upload(r.s, ramp(1)).In()), "argument 4 is a buffer, but the kernel takes a float there")
	}
	everywhere(t, test)
	t.Run("old driver", func(t *testing.T) { test(simulated(t, testgpu.Config{Without: []driver.Feature{driver.ParamInfo}})) })
}

func TestTritonsHiddenParametersAreMentioned(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	x := cuda.Upload(r.s, ramp(4))
	r.s.Launch(must(must(r.dev.LoadModule(r.ctx, samples.TritonPTX))(r).Kernel("add"))(r), one, x.In(), x.In(), x.InOut(), cuda.Value(int32(4)))
	assert.ErrorContains(t, r.s.Sync(r.ctx), "it takes 6 arguments, not 4; Triton adds")
	r.s.Launch(r.kernel("store"), one)
	assert.NotContains(t, r.s.Sync(r.ctx).Error(), "Triton adds")
}

func TestAnOldDriverSaysThatItHasNoGraphs(t *testing.T) {
	r := simulated(t, testgpu.Config{Version: 11030})
	err := second(r.dev.Capture(r.ctx, func(*cuda.Stream) error { return nil }))
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "a graph needs a driver for CUDA 11.4 or later, and this one is 11.3")
}

func TestARuinedCaptureBlamesNoPiece(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.skipIfSanitized(ruinsCapture)
		noop := r.kernel("noop")
		for name, next := range map[string]func(*cuda.Stream){
			"launch": func(s *cuda.Stream) { s.Launch(noop, one) },
			"call":   func(s *cuda.Stream) { s.Run("innocent", func(cuda.Native) error { return nil }) },
			"end":    func(*cuda.Stream) {},
		} {
			for _, pieces := range []int{2, 16, 20} { // A graph notes its progress after every 16th, and then at its end.
				err := second(r.dev.Capture(r.ctx, func(s *cuda.Stream) error {
					var captured driver.Stream
					for range pieces - 1 {
						s.Launch(noop, one)
					}
					s.Run("look", func(n cuda.Native) error { captured = driver.Stream(n.Stream); return nil })
					r.raw(func() { r.base.StreamSynchronize(captured) })
					next(s)
					return nil
				}))
				assert.ErrorContains(r, err, "something outside its pieces ruined the capture", "%s after %d", name, pieces)
				assert.ErrorIs(r, err, code(driver.CaptureInvalidated), "%s after %d", name, pieces)
				assert.NotErrorAs(r, err, new(*cuda.WorkError), "%s after %d", name, pieces)
			}
		}
		r.s.Replay(r.capture(func(s *cuda.Stream) { s.Launch(noop, one) }))
		r.sync(r.s)
	})
}
