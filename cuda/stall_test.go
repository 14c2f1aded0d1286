package cuda_test

import (
	"bytes"
	"context"
	"io"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/samples"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// stallingFrees are the calls that wait for running kernels and hold up launches meanwhile.
var stallingFrees = []testgpu.Op{testgpu.OpMemFreeHost, testgpu.OpMemFree, testgpu.OpModuleUnload}

// garbage makes more than a device keeps, and returns what keeps it alive.
var garbage = map[string]func(*rig, *cuda.Device) (keep []io.Closer){
	"pinned memory": func(r *rig, dev *cuda.Device) (keep []io.Closer) {
		for range 5 {
			keep = append(keep, must(cuda.AllocPinned[byte](r.ctx, dev, 8<<20))(r))
		}
		return keep
	},
	"device memory": func(r *rig, dev *cuda.Device) (keep []io.Closer) {
		for range 5 {
			keep = append(keep, must(cuda.Alloc[byte](r.ctx, dev, 32<<20))(r))
		}
		return keep
	},
	"graphs": func(r *rig, dev *cuda.Device) (keep []io.Closer) {
		for range 5 {
			keep = append(keep, must(dev.Capture(r.ctx, func(s *cuda.Stream) error {
				cuda.AllocOn[byte](s, 32<<20).Fill(s, 1)
				return nil
			}))(r))
		}
		return keep
	},
	"modules": func(r *rig, dev *cuda.Device) (keep []io.Closer) {
		for range 70 {
			keep = append(keep, must(dev.LoadModule(r.ctx, tinyPTX))(r))
		}
		return keep
	},
}

var keepLittle = []cuda.DeviceOption{cuda.KeepPinnedMemory(16 << 20), cuda.KeepDeviceMemory(16 << 20)}

// collectBetweenLaunches has a kernel wait for a later one, as the ranks of a collective do.
func collectBetweenLaunches(r *rig, owner *cuda.Device, litter func(*rig, *cuda.Device) []io.Closer) {
	keep, other := litter(r, owner), r.stream()
	flag := must(cuda.AllocPinned[uint32](r.ctx, r.dev, 1))(r)
	address := cuda.Value(uint64(flag.Addr())) // As a buffer, it would order the two launches.
	r.s.Launch(r.kernel("gate"), one, address, cuda.Value(uint64(2*patience)))
	runtime.KeepAlive(keep)
	r.collect()
	r.until("the garbage is released", func() bool { return owner.Stats().PendingReleases == 0 })
	if owner != r.dev {
		require.NoError(r, owner.Sync(r.ctx), "it waits for a round of the trimmer")
	}
	assert.Zero(r, r.faults.Calls(stallingFrees...))

	other.Launch(r.kernel("store"), one, address)
	require.NoError(r, r.dev.Sync(r.ctx))
	r.until("the idle device gives its surplus back", func() bool {
		return r.faults.Calls(append(stallingFrees, testgpu.OpMemPoolTrimTo)...) > 0 && owner.Stats().CachedBytes <= 16<<20
	})
	require.NoError(r, flag.Close())
}

func TestACollectionNeverMakesALaunchWait(t *testing.T) {
	for name, litter := range garbage {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r *rig) { collectBetweenLaunches(r, r.dev, litter) }, keepLittle...)
		})
		t.Run(name+" of another library", func(t *testing.T) {
			everywhere(t, func(r *rig) { collectBetweenLaunches(r, r.device(0, keepLittle...), litter) })
		})
	}
	t.Run("with no pools", func(t *testing.T) {
		r := simulated(t, testgpu.Config{Without: []driver.Feature{driver.Pools}}, keepLittle...)
		collectBetweenLaunches(r, r.dev, garbage["device memory"])
	})
}

func TestALaunchDoesNotSlipInBeforeAFreeOnAnIdleDevice(t *testing.T) {
	r := simulated(t, testgpu.Config{}, keepLittle...)
	keep, noop := garbage["pinned memory"](r, r.dev), r.kernel("noop")
	var freeing atomic.Bool
	launched := make(chan struct{})
	r.faults.Observe(func(op testgpu.Op) {
		if op == testgpu.OpLaunchKernel {
			assert.False(r, freeing.Load(), "the free would have waited for this kernel")
		}
		if op != testgpu.OpMemFreeHost || r.faults.Calls(op) > 0 {
			return
		}
		freeing.Store(true)
		defer freeing.Store(false)
		go func() {
			defer close(launched)
			r.s.Launch(noop, one)
		}()
		stacks := make([]byte, 1<<20)
		r.until("the launch is waiting", func() bool {
			return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("AwaitOpen"))
		})
		for range 100 {
			runtime.Gosched()
		}
	})
	for _, p := range keep {
		require.NoError(r, p.Close())
	}
	<-launched
	r.sync(r.s)
}

func TestEveryDeadlineHoldsWhileALoadStallsTheDriver(t *testing.T) {
	inBothModes(t, func(r *rig) {
		must(r.dev.LoadModule(r.ctx, samples.PrintPTX))(r)
		idle, borrowed := r.stream(), must(r.dev.BorrowStream(0, nil))(r)
		unused := r.stream() // It has yet to make a marker.
		b, p := cuda.Upload(idle, ramp(4)), must(cuda.AllocPinned[float32](r.ctx, r.dev, 4))(r)
		require.NoError(r, cuda.Upload(idle, ramp(4)).Close())
		noop, spare := r.kernel("noop"), cuda.Upload(idle, ramp(4))
		r.sync(idle)
		release := r.holdUsing(r.s, cuda.Indirect(p.InOut()))
		event := r.s.RecordEvent()
		loads := r.faults.Calls(testgpu.OpModuleLoad)
		stalled, cancel := context.WithTimeout(r.ctx, 300*time.Millisecond)
		defer cancel()
		is[*cuda.TimeoutError](r, second(r.dev.LoadModule(stalled, tinyPTX)))
		r.until("the load is in the driver", func() bool {
			return r.faults.Calls(testgpu.OpModuleLoad) > loads && (r.sim == nil || r.sim.BlockingCalls() > 0)
		})

		before := threads()
		for range 5 {
			for name, call := range map[string]func(context.Context) error{
				"Probe":         r.dev.Probe,
				"Trim":          r.dev.Trim,
				"device's Sync": r.dev.Sync,
				"Sync":          r.s.Sync,
				"borrowed Sync": borrowed.Sync,
				"Wait":          event.Wait,
				"Access":        func(ctx context.Context) error { return p.Access(ctx, func([]float32) error { return nil }) },
				"Download":      func(ctx context.Context) error { return b.Download(ctx, idle, make([]float32, 4)) },
				"Alloc":         func(ctx context.Context) error { return second(cuda.Alloc[byte](ctx, r.dev, 64<<20)) },
				"AllocPinned":   func(ctx context.Context) error { return second(cuda.AllocPinned[byte](ctx, r.dev, 8<<20)) },
				"LoadModule":    func(ctx context.Context) error { return second(r.dev.LoadModule(ctx, tinyPTX)) },
			} {
				require.ErrorIs(r, call(soon(r)), context.DeadlineExceeded, name)
			}
			for name, queue := range map[string]func(*cuda.Stream){
				"Launch":      func(s *cuda.Stream) { s.Launch(noop, one) },
				"checked":     func(s *cuda.Stream) { s.Launch(noop, one, cuda.Check()) },
				"Run":         func(s *cuda.Stream) { s.Run("call", func(cuda.Native) error { return nil }) },
				"Upload":      func(s *cuda.Stream) { spare.Upload(s, ramp(4)) },
				"AllocOn":     func(s *cuda.Stream) { cuda.AllocOn[byte](s, 1<<20) },
				"RecordEvent": func(s *cuda.Stream) { s.RecordEvent() },
			} {
				ctx := soon(r)
				queue(idle.WithContext(ctx))
				require.ErrorIs(r, idle.Sync(r.ctx), context.DeadlineExceeded, name)
			}
			r.sync(idle)
			unused.WithContext(soon(r)).Launch(noop, one)
			require.ErrorIs(r, unused.Sync(r.ctx), context.DeadlineExceeded)
		}
		assert.Less(r, threads()-before, runtime.GOMAXPROCS(0)+8)
		reached, err := event.Poll()
		require.NoError(r, err)
		require.False(r, reached, "a call outlasted the kernel")

		release()
		assert.NoError(r, r.dev.Probe(r.ctx))
		assert.Equal(r, ramp(4), download(r, idle, b))
	})
}

func TestProbeKeepsItsDeadlineWhateverTheDriverDoes(t *testing.T) {
	for _, op := range []testgpu.Op{testgpu.OpStreamCreate, testgpu.OpMemsetAsync, testgpu.OpEventRecord, testgpu.OpEventQuery} {
		t.Run(string(op), func(t *testing.T) {
			r := simulated(t, testgpu.Config{})
			var blocked atomic.Int32
			unblock := make(chan struct{})
			r.faults.Observe(func(called testgpu.Op) {
				if called == op {
					blocked.Add(1)
					<-unblock
				}
			})
			for range 10 {
				assert.ErrorIs(r, r.dev.Probe(soon(r)), context.DeadlineExceeded)
			}
			assert.LessOrEqual(r, blocked.Load(), int32(2), "one probe, and the poller")
			close(unblock)
			assert.NoError(r, r.dev.Probe(r.ctx))
		})
	}
}

func TestWaitsEndWithoutTheDriversCallbacks(t *testing.T) {
	r := simulated(t, testgpu.Config{Without: []driver.Feature{driver.Callbacks}})
	release := r.hold(r.s)
	go func() {
		r.until("it has asked", func() bool { return r.faults.Calls(testgpu.OpStreamAddCallback) == 1 })
		release()
	}()
	r.sync(r.s)
}
