package cuda_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

func TestSharedWorkHearsOfAPoolThatFailsLate(t *testing.T) {
	inBothModes(t, func(r *rig) {
		e, other := r.embedder(), r.stream()
		for _, s := range []*cuda.Stream{r.s, other} {
			pool, bad, out := outputs(r.s), e.ids(r.s, -1, 5), outputs(r.s)
			r.sync(r.s)
			release := r.hold(r.s)
			e.embed(r.s, e.plain, bad, pool.Out())
			s.WaitEvent(r.s.RecordEvent())
			s.Launch(r.kernel("scale"), cuda.Grid1D(tokens, 128), pool.Shared(), out.Out(), cuda.Value(float32(2)), cuda.Value(int32(tokens)))
			release()
			is[*cuda.CheckError](r, as[*cuda.MarkedError](r, tryDownload(r, s, out)))
			_ = r.dev.Sync(r.ctx) // The other stream has its own report.
		}
	})
}

func TestAGraphsTemporariesKeepTheirMarks(t *testing.T) {
	everywhere(t, func(r *rig) {
		e := r.embedder()
		ids, out := e.ids(r.s, -1, 5), outputs(r.s)
		g := r.capture(func(c *cuda.Stream) {
			fresh, state := outputs(c), outputs(c)
			e.embed(c, e.plain, ids, fresh.Out())
			r.add(c, fresh, state)
			cuda.Copy(c, out, state)
		})
		r.s.Replay(g)
		is[*cuda.CheckError](r, r.s.Sync(r.ctx))
		ids.Fill(r.s, 0)
		r.s.Replay(g)
		is[*cuda.CheckError](r, as[*cuda.MarkedError](r, tryDownload(r, r.s, out)))
		require.NoError(r, g.ClearMarks())
		r.s.Replay(g)
		assert.NoError(r, tryDownload(r, r.s, out))
	})
}

func TestACaptureCannotReadWhatItHasOnlyRecorded(t *testing.T) {
	everywhere(t, func(r *rig) {
		x, y := cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4))
		_, _ = r.tryCapture(func(c *cuda.Stream) {
			assert.Equal(r, ramp(4), download(r, r.s, y))
			r.scale(c, x, y, 2)
			assert.Equal(r, ramp(4), download(r, r.s, x))
			assert.ErrorContains(r, tryDownload(r, r.s, y), "has only been recorded")
			r.scale(r.s, y, x, 2)
		})
		assert.ErrorContains(r, r.s.Sync(r.ctx), "has only been recorded")
		is[*cuda.MarkedError](r, tryDownload(r, r.s, x))
	})
}

func TestACapturedRunWithAnOutputHasToAddANode(t *testing.T) {
	everywhere(t, func(r *rig) {
		b, empty := cuda.Upload(r.s, ramp(4)), cuda.AllocOn[float32](r.s, 0)
		r.sync(r.s)
		run := func(on func(cuda.Native) driver.Stream, use cuda.Arg) error {
			return second(r.tryCapture(func(c *cuda.Stream) {
				c.Launch(r.kernel("noop"), one)
				c.Run("library", func(n cuda.Native) error {
					r.ok(r.base.MemsetAsync(driver.Ptr(b.Addr()), 0, 4, 4, on(n)))
					return nil
				}, use)
			}))
		}
		given := func(n cuda.Native) driver.Stream { return driver.Stream(n.Stream) }
		byDefault := func(cuda.Native) driver.Stream { return 0 }
		assert.NoError(r, run(given, b.Out()))
		assert.ErrorContains(r, run(byDefault, b.Out()), "put nothing on the stream")
		assert.ErrorContains(r, run(byDefault, b.InOut()), "put nothing on the stream")
		assert.NoError(r, run(byDefault, b.In()))
		assert.NoError(r, run(byDefault, empty.Out()))
		r.raw(func() { r.ok(r.base.StreamSynchronize(0)) })
	})
}

func TestClearMarkIsTheSameWheneverTheFailureIsSeen(t *testing.T) {
	inBothModes(t, func(r *rig) {
		e, other := r.embedder(), r.stream()
		for _, seenFirst := range []bool{true, false} {
			x, before, after, bad := outputs(r.s), outputs(r.s), outputs(other), e.ids(r.s, -1, 5)
			release := r.hold(r.s)
			e.embed(r.s, e.plain, bad, x.Out())
			cuda.Copy(r.s, before, x)
			if seenFirst {
				release()
				is[*cuda.CheckError](r, r.s.RecordEvent().Wait(r.ctx))
			}
			require.NoError(r, x.ClearMark())
			cuda.Copy(other, after, x)
			release()
			is[*cuda.CheckError](r, r.dev.Sync(r.ctx))
			is[*cuda.MarkedError](r, tryDownload(r, r.s, before))
			assert.Equal(r, download(r, r.s, x), download(r, r.s, after))
		}
	})
}

func TestNoWorkTakesAnotherDevicesHandle(t *testing.T) {
	everywhere(t, func(r *rig) {
		h := must(r.device(0).Attach(func() error { return nil }))(r)
		for _, queue := range []func(*cuda.Stream){
			func(s *cuda.Stream) { s.Launch(r.kernel("noop"), one, h.Use()) },
			func(s *cuda.Stream) { s.Run("call", func(cuda.Native) error { return nil }, h.Use()) },
		} {
			queue(r.s)
			assert.ErrorContains(r, r.s.Sync(r.ctx), "belongs to another device")
			assert.ErrorContains(r, second(r.tryCapture(queue)), "belongs to another device")
		}
	})
}

func TestOpenAfterAFaultSaysThatTheDeviceIsPoisoned(t *testing.T) {
	everywhereFatal(t, func(r *rig) {
		at := r.fault(r.s)
		is[*cuda.PoisonedError](r, r.s.Sync(r.ctx))
		for _, closed := range []bool{false, true} {
			_, err := cuda.Open(0, using(r.faults))
			assert.NotErrorIs(r, err, cuda.ErrNoGPU)
			if dead := as[*cuda.PoisonedError](r, err); !closed || r.sim == nil { // A closed simulation is forgotten, so that tests do not pile them up.
				assert.ErrorContains(r, dead, at)
			}
			is[*cuda.PoisonedError](r, r.dev.Close())
		}
	})
}

func TestAStreamWaitsForAnotherDevicesEvent(t *testing.T) {
	everywhere(t, func(r *rig) {
		s := must(r.device(0).NewStream())(r)
		release := r.hold(r.s)
		s.WaitEvent(r.s.RecordEvent())
		is[*cuda.TimeoutError](r, s.Sync(soon(r)))
		// A load waits in the driver for the stream, which waits for the host.
		is[*cuda.TimeoutError](r, second(r.dev.LoadModule(soon(r), tinyPTX)))
		release()
		r.sync(s)
		assert.NoError(r, r.dev.Probe(r.ctx))
	})
}

func TestAWaitForTheEventOfAFaultedDeviceEnds(t *testing.T) {
	r := simulated(t, testgpu.Config{Devices: 2})
	healthy := r.device(1)
	s := must(healthy.NewStream())(r)
	release := r.hold(r.s)
	r.fault(r.s)
	s.WaitEvent(r.s.RecordEvent())
	behind := cuda.Upload(s, ramp(4))
	release()
	is[*cuda.PoisonedError](r, as[*cuda.MarkedError](r, tryDownload(r, s, behind)))
	assert.Equal(r, ramp(4), download(r, s, cuda.Upload(s, ramp(4))))
	assert.NoError(r, healthy.Shutdown(r.ctx))
	is[*cuda.PoisonedError](r, r.dev.Shutdown(r.ctx))
}

func TestAnEventCarriesAMarkToAnotherDevice(t *testing.T) {
	everywhere(t, func(r *rig) {
		e, s := r.embedder(), must(r.device(0).NewStream())(r)
		bad, x, behind := e.ids(r.s, -1, 5), outputs(r.s), cuda.Upload(s, ramp(4))
		r.sync(s)
		release := r.hold(r.s)
		e.embed(r.s, e.plain, bad, x.Out())
		s.WaitEvent(r.s.RecordEvent(x.In()))
		behind.Fill(s, 1)
		release()
		is[*cuda.CheckError](r, as[*cuda.MarkedError](r, tryDownload(r, s, behind)))
		_ = s.Sync(r.ctx) // The wait itself may be reported apart.
		is[*cuda.CheckError](r, r.s.Sync(r.ctx))
	})
}

func TestWorkBehindAFailedWaitFailsWheneverItIsQueued(t *testing.T) {
	r := simulated(t, testgpu.Config{Devices: 2})
	s := must(r.device(1).NewStream())(r)
	release := r.hold(r.s)
	r.fault(r.s)
	event := r.s.RecordEvent()
	before := cuda.Upload(s, ramp(4))
	s.WaitEvent(event)
	release()
	require.Error(r, s.RecordEvent().Wait(r.ctx))
	is[*cuda.MarkedError](r, tryDownload(r, s, cuda.Upload(s, ramp(4))))
	assert.Equal(r, ramp(4), download(r, s, before))
	assert.Equal(r, ramp(4), download(r, s, cuda.Upload(s, ramp(4))))
}

func TestAGraphThatOverwritesWhatItSharesRecovers(t *testing.T) {
	everywhere(t, func(r *rig) {
		e := r.embedder()
		ids, pool := e.ids(r.s, -1, 5), outputs(r.s)
		g := r.capture(func(c *cuda.Stream) {
			pool.Fill(c, 0)
			e.embed(c, e.plain, ids, pool.Shared())
		})
		r.s.Replay(g)
		is[*cuda.CheckError](r, r.s.Sync(r.ctx))
		ids.Fill(r.s, 0)
		r.s.Replay(g)
		r.sync(r.s)
	})
}

func TestALaunchWhoseEventFailedIsStillFollowed(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	other, x, y := r.stream(), cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, make([]float32, 4))
	r.kernel("scale")
	r.sync(r.s)
	release := r.hold(r.s)
	r.failNext(testgpu.OpEventRecord)
	r.scale(r.s, x, y, 1)
	is[*cuda.TimeoutError](r, y.Download(soon(r), other, make([]float32, 4)))
	release()
	assert.Equal(r, ramp(4), download(r, other, y))
	assert.ErrorContains(r, r.s.Sync(r.ctx), "follow the progress")
}

func TestFailedPollsDoNotDeadlockDevicesThatWaitForEachOther(t *testing.T) {
	r := simulated(t, testgpu.Config{Devices: 2})
	r.dirty = true
	s, release := must(r.device(1).NewStream())(r), r.hold(r.s)
	s.WaitEvent(r.s.RecordEvent())
	r.s.WaitEvent(s.RecordEvent())
	stop := r.faults.Add(testgpu.Rule{Ops: []testgpu.Op{testgpu.OpEventQuery}})
	r.until("the polls have failed", func() bool { return len(r.faults.Injected()) > 20 })
	stop()
	release()
	assert.NotErrorIs(r, r.s.Sync(r.ctx), context.DeadlineExceeded)
}
