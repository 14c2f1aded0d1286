package cuda_test

import (
	"context"
	"errors"
	"flag"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/sink"
)

var soakFor = flag.Duration("soak", 0, "run TestSoak for this long, and for a million rounds at least")

// tally counts what the soak's callers were really given, to check the counters by.
type tally struct{ rounds, callbacks, failedCallbacks, good, bad, delivered, dropped atomic.Uint64 }

func (n *tally) receive(err error) {
	var drained *cuda.SyncError
	if !errors.As(err, &drained) {
		return
	}
	for _, e := range append(drained.Work, drained.Deferred...) {
		if overflow := (*sink.OverflowError)(nil); errors.As(e, &overflow) {
			n.dropped.Add(overflow.Dropped)
		} else {
			n.delivered.Add(1)
		}
	}
}

func TestSoak(t *testing.T) {
	const goroutines, phases = 64, 4
	rounds := uint64(8_000)
	if *soakFor > 0 {
		rounds = 1_000_000
	}
	everywhere(t, func(r *rig) {
		ctx, cancel := context.WithTimeout(context.Background(), 3**soakFor+4*patience)
		r.Cleanup(cancel)
		defer func() { r.ctx = context.Background() }() // for the shutdown
		r.ctx = ctx
		shared, scale := cuda.Upload(r.s, ramp(256)), r.kernel("scale")
		r.sync(r.s)

		var n tally
		type level struct{ heap, device, threads int64 }
		var levels []level
		for phase := range uint64(phases) {
			calm := r.faults.Add(testgpu.Rule{Chance: 0.001, Seed: phase, Ops: []testgpu.Op{
				testgpu.OpLaunchKernel, testgpu.OpMemAllocAsync, testgpu.OpMemcpyDtoHAsync, testgpu.OpEventRecord,
				testgpu.OpStreamWriteValue32, testgpu.OpStreamAddCallback,
			}})
			end := time.Now().Add(*soakFor / phases)
			more := func() bool { return n.rounds.Load() < rounds*(phase+1)/phases || time.Now().Before(end) }
			var wg sync.WaitGroup
			for range goroutines {
				wg.Go(func() {
					for more() && !r.Failed() {
						soakStream(r, &n, shared, scale)
					}
				})
			}
			wg.Wait()
			calm()
			n.receive(r.dev.Sync(ctx))
			r.collect()
			n.receive(r.dev.Sync(ctx))
			require.NoError(r, r.dev.Trim(ctx))
			r.collect()
			var heap runtime.MemStats
			runtime.ReadMemStats(&heap)
			free, total, err := r.dev.Memory()
			require.NoError(r, err)
			levels = append(levels, level{int64(heap.HeapAlloc), total - free, int64(threads())})
			r.Logf("after %d rounds: %+v", n.rounds.Load(), levels[phase])
		}

		n.receive(r.dev.Sync(ctx))
		st := r.dev.Stats()
		r.Logf("%d callbacks, %d faults injected, %d good and %d bad reads; %+v",
			n.callbacks.Load(), len(r.faults.Injected()), n.good.Load(), n.bad.Load(), st)
		assert.Equal(r, n.rounds.Load(), n.callbacks.Load())
		assert.Equal(r, st.Recorded, st.Delivered+st.Dropped)
		assert.Equal(r, st.Dropped, n.dropped.Load())
		// A bad read delivers its own cause in Result: the failure, and perhaps a skip.
		assert.InDelta(r, st.Delivered, n.delivered.Load()+n.bad.Load(), float64(n.bad.Load()))
		assert.GreaterOrEqual(r, st.Recorded, n.failedCallbacks.Load())
		assert.Equal(r, []int64{3, 0, 1024}, []int64{int64(st.Live), int64(st.Leaked), st.DeviceBytes})
		first, last := levels[0], levels[phases-1]
		assert.Less(r, last.heap-first.heap, int64(4<<20), "heap")
		assert.Less(r, last.device-first.device, int64(64<<20), "device memory")
		assert.Less(r, st.PeakDeviceBytes, int64(64<<20), "dropped buffers that were waiting for their release")
		assert.Less(r, last.threads, int64(2*goroutines+4*runtime.GOMAXPROCS(0)), "threads")
		runtime.KeepAlive(shared)
	})
}

// soakStream drops a buffer and queues a callback each round, and then drops the stream.
func soakStream(r *rig, n *tally, shared *cuda.Buffer[float32], scale *cuda.Kernel) {
	s, err := r.dev.NewStream()
	if !assert.NoError(r, err) {
		return
	}
	got := make([]float32, shared.Len())
	for i := range 50 {
		round := n.rounds.Add(1)
		y := cuda.AllocOn[float32](s, len(got))
		s.Launch(scale, cuda.Grid1D(len(got), 256), shared.In(), y.Out(), cuda.Value(float32(i)), cuda.Value(int32(len(got))))
		s.Callback(func(context.Context, error) error {
			if n.callbacks.Add(1); round%100 == 0 || round%5000 < 400 { // the bursts overflow sinks
				n.failedCallbacks.Add(1)
				return errors.New("planted")
			}
			return nil
		})
		if i != 24 {
			continue
		}
		err := y.Download(r.ctx, s, got)
		if n.receive(err); !cuda.ResultOK(err) {
			n.bad.Add(1)
			is[*cuda.DriverError](r, err)
		} else if n.good.Add(1); got[255] != float32(256*i) {
			r.Errorf("a read looked clean and gave %v", got[255])
		}
	}
	_ = s.RecordEvent().Wait(r.ctx) // keeps the backlog bounded, and drains nothing
}
