package cuda_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

func onAnotherGoroutine(fn func()) {
	var other sync.WaitGroup
	other.Go(fn)
	other.Wait()
}

func TestACaptureCanFillPinnedMemoryThatNoEarlierPieceNames(t *testing.T) {
	everywhere(t, func(r *rig) {
		parts := must(must(cuda.AllocPinned[float32](r.ctx, r.dev, 2))(r).Split(1, 1))(r)
		out := cuda.Upload(r.s, make([]float32, 2))
		r.s.Replay(r.capture(func(s *cuda.Stream) {
			for i, part := range parts {
				require.NoError(r, part.Access(r.ctx, func(values []float32) error { values[0] = float32(i + 1); return nil }))
				cuda.Copy(s, must(out.Slice(i, i+1))(r), part)
			}
		}))
		assert.Equal(r, []float32{1, 2}, download(r, r.s, out))
	})
}

func TestAnotherGoroutinesAccessDoesNotFailACapture(t *testing.T) {
	everywhere(t, func(r *rig) {
		host, out := must(cuda.AllocPinned[float32](r.ctx, r.dev, 1))(r), cuda.Upload(r.s, []float32{0})
		inside, captured := make(chan struct{}), make(chan struct{})
		var feeder sync.WaitGroup
		g, err := r.tryCapture(func(s *cuda.Stream) {
			cuda.Copy(s, out, host)
			feeder.Go(func() {
				assert.NoError(r, host.Access(r.ctx, func(values []float32) error { close(inside); <-captured; values[0] = 7; return nil }))
			})
			<-inside
			cuda.Copy(s, out, host)
		})
		close(captured)
		feeder.Wait()
		require.NoError(r, err)
		r.s.Replay(g)
		assert.Equal(r, []float32{7}, download(r, r.s, out))
	})
}

func TestACaptureHoldsWhatItsPiecesName(t *testing.T) {
	everywhere(t, func(r *rig) {
		releases := func() int {
			return r.faults.Calls(testgpu.OpMemFree, testgpu.OpMemFreeAsync, testgpu.OpModuleUnload)
		}
		for _, what := range []string{`buffer "idle"`, `buffer "busy"`, `module "layers"`} {
			mod := must(r.dev.LoadModule(r.ctx, kernels.PTX, cuda.Label("layers")))(r)
			idle, busy := cuda.Upload(r.s, ramp(4), cuda.Label("idle")), cuda.Upload(r.s, ramp(4), cuda.Label("busy"))
			require.NoError(r, r.dev.Sync(r.ctx))
			require.NoError(r, r.dev.Trim(r.ctx))
			closing := map[string]func() error{`buffer "idle"`: idle.Close, `buffer "busy"`: busy.Close, `module "layers"`: mod.Close}
			before := releases()
			var site string
			_, err := r.tryCapture(func(s *cuda.Stream) {
				s.Launch(must(mod.Kernel("noop"))(r), one, cuda.Indirect(idle.In()), cuda.Indirect(busy.In()))
				site = line(-1)
				onAnotherGoroutine(func() {
					release := r.holdKeeping(r.s)
					busy.Fill(r.s, 1) // Close would now free it in that stream's order.
					assert.NoError(r, closing[what]())
					release()
					assert.NoError(r, r.dev.Sync(r.ctx))
					assert.NoError(r, r.dev.Trim(r.ctx))
				})
				assert.Equal(r, before, releases(), what)
			})
			assert.ErrorContains(r, err, `kernel "noop", from `+site+": "+what+" is closed")
			require.NoError(r, r.dev.Sync(r.ctx))
			require.NoError(r, r.dev.Trim(r.ctx))
			assert.Equal(r, before+1, releases(), what)
			for _, end := range closing {
				require.NoError(r, end())
			}
		}
	}, cuda.Guard(cuda.GuardOff))
}

func TestAShutdownDuringACaptureIsNamed(t *testing.T) {
	for _, morePieces := range []int{0, 1} {
		r := simulated(t, testgpu.Config{})
		b := cuda.Upload(r.s, ramp(4))
		var closer sync.WaitGroup
		_, err := r.tryCapture(func(s *cuda.Stream) {
			b.Fill(s, 1)
			closer.Go(func() { assert.NoError(r, r.dev.Shutdown(r.ctx)) })
			r.until("the shutdown has begun", func() bool { _, _, err := r.dev.Memory(); return err != nil })
			for range morePieces {
				b.Fill(s, 2)
			}
		})
		closer.Wait()
		assert.ErrorContains(t, err, "device 0 is closed")
	}
}
