package cuda_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/test/expect"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
	"github.com/gpusink/gpusink/stream"
)

// unwrapped is a rig on the loaded library, with no fault injection around it.
func unwrapped(t *testing.T, options ...cuda.DeviceOption) *rig {
	r := &rig{T: t, ctx: t.Context()}
	r.dev = must(cuda.Open(0, append([]cuda.DeviceOption{cuda.Guard(cuda.GuardOff)}, options...)...))(r)
	r.mod, r.s = must(r.dev.LoadModule(r.ctx, kernels.PTX))(r), r.stream()
	return r
}

func (r *rig) noops(n int) {
	noop := r.kernel("noop")
	for range n {
		r.s.Launch(noop, one)
	}
}

func TestThroughTheRealBinding(t *testing.T) {
	for name, o := range map[string]fakecuda.Options{
		"new driver":   {},
		"no callbacks": {Omit: []string{"cuStreamAddCallback"}},
		"old driver":   {Version: 11000, Omit: []string{"cuMemPoolCreate", "cuStreamWriteValue32_v2", "cuFuncGetParamInfo"}},
	} {
		t.Run(name, func(t *testing.T) {
			withLibrary(t, func() string { return fakecuda.Build(t, o) }, func(string) {
				r := unwrapped(t)
				saxpy(r)
				guilty := r.fault(r.s)
				assert.ErrorContains(t, r.s.Sync(r.ctx), guilty)
				expect.Explains(t, as[*cuda.PoisonedError](t, r.dev.Close()))
			})
		})
	}
}

func TestTheRealBindingBoundsTheSuspects(t *testing.T) {
	withLibrary(t, func() string { return fakecuda.Build(t, fakecuda.Options{}) }, func(string) {
		r := unwrapped(t)
		r.noops(1000) // grows the journal and the markers
		require.NoError(t, r.s.Sync(r.ctx))
		r.noops(100)
		r.s.Launch(r.kernel("trap"), one)
		r.noops(100)
		suspects := as[*cuda.PoisonedError](t, r.s.Sync(r.ctx)).Suspects
		assert.LessOrEqual(t, len(suspects), 16)
		assert.True(t, slices.ContainsFunc(suspects, func(e stream.Entry) bool { return e.Name == "trap" && e.Launch == 1101 }), suspects)
	})
}

const widePTX = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry wide(.param .align 8 .b8 p[4096]) { ret; }\n"

func TestALaunchDoesNotAllocate(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector allocates, and empties pools at random")
	}
	withLibrary(t, func() string { return fakecuda.Build(t, fakecuda.Options{}) }, func(string) {
		for _, options := range [][]cuda.DeviceOption{nil, {cuda.NoBlame()}, {cuda.Guard(cuda.GuardOn)}, {cuda.Guard(cuda.GuardFull)}} {
			r := unwrapped(t, options...)
			k, x, y := r.kernel("saxpy"), cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4))
			affine := r.kernel("affine")
			wide := must(must(r.dev.LoadModule(r.ctx, []byte(widePTX)))(r).Kernel("wide"))(r)
			many := slices.Repeat([]cuda.Arg{cuda.Indirect(x.In())}, 40)
			many = append(many, cuda.Value([512]float64{}))
			scoped := r.s.WithContext(r.ctx)
			launch := func() {
				scoped.Launch(k, one, cuda.Value(int32(1)), cuda.Value(float32(2)), x.In(), y.Shared())
				if testing.CoverMode() == "" { // the counters keep Value from being inlined
					r.s.Launch(affine, one, cuda.Value([3]float64{1, 2, 3}), x.In(), y.Out(), cuda.Value(int32(0)))
					r.s.Launch(wide, one, cuda.Value([512]float64{}))
				}
				r.s.Launch(wide, one, many...)
				r.s.Launch(k, cuda.Grid1D(4, 4), cuda.Value(int32(4)), cuda.Value(float32(2)), x.In(), y.InOut())
			}
			for range 1000 { // grows the journal and the markers
				launch()
			}
			assert.Zero(t, testing.AllocsPerRun(5000, launch))
			require.NoError(t, r.dev.Close())
		}
	})
}

func TestACheckAndAReplayDoNotAllocate(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector allocates, and empties pools at random")
	}
	withLibrary(t, func() string { return fakecuda.Build(t, fakecuda.Options{}) }, func(string) {
		r := unwrapped(t)
		embed := must(must(r.dev.LoadModule(r.ctx, kernels.ChecksPTX))(r).Kernel("embed"))(r)
		ids, out := cuda.Upload(r.s, []int32{0}), cuda.Upload(r.s, ramp(1))
		noop := r.kernel("noop")
		g := r.capture(func(s *cuda.Stream) { s.Launch(noop, one, cuda.Indirect(out.InOut())) })
		work := func() {
			r.s.Launch(embed, one, cuda.Check(), ids.In(), out.In(), cuda.Value(int32(1)), out.Out(), cuda.Value(int32(1)))
			r.s.Replay(g)
		}
		for range 1000 { // This grows the journal and the markers.
			work()
		}
		assert.Zero(t, testing.AllocsPerRun(5000, work))
		require.NoError(t, r.dev.Close())
	})
}

func TestWhatTheDriverRefusesBehindALaunchIsReportedOnce(t *testing.T) {
	for call, o := range map[string]fakecuda.Options{
		"cuEventRecord":        {RefusedRecord: 900},
		"cuStreamWriteValue32": {RefusedWrite: 56},
	} {
		t.Run(call, func(t *testing.T) {
			withLibrary(t, func() string { return fakecuda.Build(t, o) }, func(string) {
				r := unwrapped(t)
				r.noops(1000)
				err := r.s.Sync(r.ctx)
				require.Len(t, as[*cuda.SyncError](t, err).Work, 1)
				assert.Equal(t, call, as[*cuda.DriverError](t, err).Call)
				saxpy(r)
				assert.NoError(t, r.dev.Close())
			})
		})
	}
}
