package cuda_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
	"github.com/gpusink/gpusink/stream"
)

func TestTheFaultingLaunchIsNamed(t *testing.T) {
	everywhereFatal(t, func(r *rig) {
		b := cuda.Upload(r.s, ramp(4), cuda.Label("weights"))
		noop, store := r.kernel("noop"), r.kernel("store")
		for range 411 {
			r.s.Launch(noop, one)
		}
		r.sync(r.s)
		r.s.With(cuda.Label("layer 3")).Launch(store, cuda.Grid1D(64, 32), cuda.Value(uint64(16)), cuda.Indirect(b.In()))
		launched := line(-1)
		for range 300 {
			r.s.Launch(noop, one)
		}
		err := tryDownload(r, r.s, b)
		assert.False(r, cuda.ResultOK(err))
		dead := as[*cuda.PoisonedError](r, err)
		assert.ErrorIs(r, err, code(driver.IllegalAddress))
		require.True(r, dead.Likely)
		assert.LessOrEqual(r, len(dead.Suspects), 16)
		assert.Equal(r, stream.Entry{
			Op: "kernel", Name: "store", Label: "layer 3", Stream: "main", Launch: 412,
			Blocks: [3]uint32{2, 1, 1}, Threads: [3]uint32{32, 1, 1}, Buffers: []string{`buffer "weights"`}, Site: launched,
		}, dead.Suspects[0])
		assert.True(r, strings.HasPrefix(err.Error(), "cuda: device 0 is poisoned: illegal address (CUDA_ERROR_ILLEGAL_ADDRESS, 700)\n"+
			`  most likely kernel "store" ["layer 3"], launch 412 on stream "main", from `+launched), err.Error())
		assert.ErrorContains(r, err, "restart the process")
	})
}

func TestPollingFindsTheLaunchBeforeTheReport(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	report, release := r.sim.HoldReport(0), r.hold(r.s)
	for range 20 {
		r.s.Launch(r.kernel("noop"), one)
	}
	guilty := r.fault(r.s)
	for range 5 {
		r.s.Launch(r.kernel("noop"), one)
	}
	release()
	r.until("the watcher has caught up", func() bool { return r.dev.Stats().Unfinished == 6 })
	report()
	<-r.dev.Poisoned() // nobody syncs
	assert.Equal(t, guilty, as[*cuda.PoisonedError](t, r.dev.Err()).Suspects[0].Site)
}

func TestTheGuiltyLaunchIsASuspectWhenReportedAtOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, place := range append([]int{1, 15, 16, 17, 256, 257, 1000}, 1+random.IntN(1000), 1+random.IntN(1000)) {
		t.Run(fmt.Sprint(place), func(t *testing.T) {
			r := simulated(t, testgpu.Config{})
			noop := r.kernel("noop")
			for i := 1; i <= 1000; i++ {
				if i == place {
					r.fault(r.s)
				} else {
					r.s.Launch(noop, one)
				}
			}
			dead := as[*cuda.PoisonedError](t, r.s.Sync(r.ctx))
			assert.LessOrEqual(t, len(dead.Suspects), 16)
			var numbers []int
			for _, s := range dead.Suspects {
				numbers = append(numbers, int(s.Launch))
			}
			assert.Contains(t, numbers, place)
		})
	}
}

func TestWhoeverSeesTheFaultFirstGetsTheBlame(t *testing.T) {
	for name, see := range map[string]func(*rig, *cuda.Buffer[float32], *cuda.Stream){
		"a later launch": func(r *rig, _ *cuda.Buffer[float32], _ *cuda.Stream) { r.s.Launch(r.kernel("noop"), one) },
		"a free":         func(r *rig, b *cuda.Buffer[float32], _ *cuda.Stream) { is[*cuda.PoisonedError](r, b.Close()) },
		"a callback":     func(r *rig, _ *cuda.Buffer[float32], _ *cuda.Stream) { <-status(r.s) },
		"another stream": func(r *rig, _ *cuda.Buffer[float32], s *cuda.Stream) { is[*cuda.PoisonedError](r, s.Sync(r.ctx)) },
		"an allocation": func(r *rig, _ *cuda.Buffer[float32], _ *cuda.Stream) {
			is[*cuda.PoisonedError](r, second(cuda.Alloc[byte](r.ctx, r.dev, 1)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := simulated(t, testgpu.Config{})
			b, other := cuda.Upload(r.s, ramp(4)), r.stream()
			r.kernel("noop")
			r.sync(r.s)
			report := r.sim.HoldReport(0)
			guilty := r.fault(r.s)
			<-r.sim.Faulted(0)
			// The watcher is held in its query, so that it is not the one to see it.
			watching, free := make(chan struct{}), make(chan struct{})
			var once sync.Once
			r.faults.Observe(func(op testgpu.Op) {
				if op == testgpu.OpEventQuery && name != "a callback" {
					once.Do(func() { close(watching); <-free })
				}
			})
			if name != "a callback" {
				<-watching
			}
			defer close(free)
			report()
			see(r, b, other)
			dead := as[*cuda.PoisonedError](t, r.dev.Err())
			require.Len(t, dead.Suspects, 1)
			assert.Equal(t, guilty, dead.Suspects[0].Site)
			assert.True(t, strings.HasPrefix(dead.Error(), "cuda: device 0 is poisoned: illegal address"), dead.Error())
		})
	}
}

func TestSeveralBusyStreamsGiveNoFalseCertainty(t *testing.T) {
	everywhereFatal(t, func(r *rig) {
		r.kernel("store")
		r.hold(r.stream(cuda.Label("innocent")))
		r.fault(r.s)
		dead := as[*cuda.PoisonedError](r, r.s.Sync(r.ctx))
		assert.False(r, dead.Likely)
		assert.NotContains(r, dead.Error(), "most likely")
		assert.ErrorContains(r, dead, `kernel "store", launch 1 on stream "main"`)
		assert.ErrorContains(r, dead, `kernel "gate", launch 1 on stream "innocent"`)
	})
}

// faultElsewhere crashes a kernel that gpusink knows nothing of.
func faultElsewhere(r *rig) {
	r.raw(func() {
		s, result := r.base.StreamCreate()
		r.ok(result)
		r.ok(r.base.LaunchKernel(&driver.Launch{Function: r.rawKernel("trap"), Grid: [3]uint32{1, 1, 1}, Block: [3]uint32{1, 1, 1}, Stream: s}))
		require.Equal(r, driver.LaunchFailed, r.base.StreamSynchronize(s))
	})
}

func TestAFaultInOtherCode(t *testing.T) {
	for name, see := range map[string]func(*rig, *cuda.Kernel) error{
		"sync":   func(r *rig, _ *cuda.Kernel) error { return r.s.Sync(r.ctx) },
		"probe":  func(r *rig, _ *cuda.Kernel) error { return r.dev.Probe(r.ctx) },
		"launch": func(r *rig, k *cuda.Kernel) error { r.s.Launch(k, one); return r.dev.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			everywhereFatal(t, func(r *rig) {
				noop := r.kernel("noop")
				r.s.Launch(noop, one)
				require.NoError(r, r.dev.Probe(r.ctx))
				r.sync(r.s)
				faultElsewhere(r)
				require.NoError(r, r.dev.Err(), "an idle device makes no calls")
				dead := as[*cuda.PoisonedError](r, see(r, noop))
				assert.Empty(r, dead.Suspects)
				assert.ErrorContains(r, dead, "the fault came from other code in this process")
			})
		})
	}
}

func TestFatalIsForGood(t *testing.T) {
	everywhereFatal(t, func(r *rig) {
		buffers := make([]*cuda.Buffer[byte], 10_000)
		for i := range buffers {
			buffers[i] = cuda.AllocOn[byte](r.s, 16)
		}
		kept, event := buffers[0], r.s.RecordEvent()
		r.sync(r.s)
		r.s.Launch(nil, one)
		r.fault(r.s)
		<-r.dev.Poisoned()
		dead := r.dev.Err()
		clear(buffers)
		r.collect()

		first := as[*cuda.SyncError](r, r.dev.Sync(r.ctx))
		assert.Same(r, dead, first.Unwrap()[0], "the fault comes first")
		assert.Len(r, first.Unwrap(), 2, "then the earlier failure, and no flood")
		_, _, memory := r.dev.Memory()
		for i, err := range []error{
			r.s.Sync(r.ctx), tryDownload(r, r.s, kept), event.Wait(r.ctx), second(r.s.Poll()), memory, r.dev.Probe(r.ctx),
			second(r.dev.NewStream()), second(r.mod.Kernel("noop")), second(cuda.Alloc[byte](r.ctx, r.dev, 1)), kept.Close(),
			r.dev.Close(), r.dev.Close(),
		} {
			assert.Same(r, dead, as[*cuda.PoisonedError](r, err), "call %d", i)
			assert.Equal(r, dead.Error(), err.Error(), "call %d", i)
		}
		assert.EqualValues(r, 1, r.dev.Stats().Recorded)
	})
}

func TestADoubtfulCodeIsFatalOnlyIfItSticks(t *testing.T) {
	for _, result := range []driver.Result{driver.ECCUncorrectable, driver.ExternalDevice, 12345} {
		t.Run(result.String(), func(t *testing.T) {
			r := simulated(t, testgpu.Config{})
			noop := r.kernel("noop")
			r.faults.Add(testgpu.Rule{Ops: []testgpu.Op{testgpu.OpLaunchKernel}, Nth: 1, Code: result})
			r.s.Launch(noop, one)
			assert.ErrorContains(t, r.s.Sync(r.ctx), fmt.Sprintf("%d)", result))
			require.NoError(t, r.dev.Err())

			r.sim.Fault(0, result)
			r.s.Launch(noop, one)
			assert.ErrorIs(t, as[*cuda.PoisonedError](t, r.s.Sync(r.ctx)), code(result))
		})
	}
}

// layer is a library that wraps ours.
func layer(s *cuda.Stream, k *cuda.Kernel) {
	s.With(cuda.CallerSkip(1), cuda.Label("layer")).Launch(k, one, cuda.Value(uint64(16)))
}

func TestAWrapperNamesItsCaller(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	layer(r.s, r.kernel("store"))
	called := line(-1)
	suspect := as[*cuda.PoisonedError](t, r.s.Sync(r.ctx)).Suspects[0]
	assert.Equal(t, []string{called, "layer"}, []string{suspect.Site, suspect.Label})
}

func TestBlameCanBeTurnedOff(t *testing.T) {
	check := func(r *rig) {
		r.s.Launch(nil, one)
		r.fault(r.s)
		<-r.dev.Poisoned()
		err := r.s.Sync(r.ctx)
		assert.Empty(r, as[*cuda.PoisonedError](r, err).Suspects)
		assert.ErrorContains(r, err, "blame is off")
		assert.NotContains(r, err.Error(), ".go:")
	}
	t.Run("option", func(t *testing.T) { check(simulated(t, testgpu.Config{}, cuda.NoBlame())) })
	t.Run("variable", func(t *testing.T) {
		t.Setenv("GPUSINK_BLAME", "off")
		check(simulated(t, testgpu.Config{}))
	})
	t.Run("bad value", func(t *testing.T) {
		t.Setenv("GPUSINK_BLAME", "of")
		sim := testgpu.New(testgpu.Config{})
		assert.ErrorContains(t, second(cuda.Open(0, using(sim))), `GPUSINK_BLAME is "of": want on or off`)
		assert.Zero(t, sim.Live())
	})
}

func TestBlameWithBlockingLaunches(t *testing.T) {
	plantsFault(t)
	isolate.Run(t, func() {
		r := onGPU(t)
		r.s.Launch(r.kernel("noop"), one)
		r.sync(r.s)
		guilty := r.fault(r.s)
		dead := as[*cuda.PoisonedError](t, r.s.Sync(r.ctx))
		require.Len(t, dead.Suspects, 1)
		assert.Equal(t, guilty, dead.Suspects[0].Site)
	}, "CUDA_LAUNCH_BLOCKING=1")
}

func TestANewStreamsCallerSkipIsNotItsWorks(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	s := must(r.dev.NewStream(cuda.CallerSkip(1)))(r)
	s.Launch(nil, one)
	assert.ErrorContains(t, s.Sync(r.ctx), line(-1))
}
