package cuda_test

import (
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

func TestCachesAreBounded(t *testing.T) {
	const keep, size = 64 << 20, 32 << 20
	// A real pool grows by 32 MiB at a time.
	test := func(r *rig) {
		used := func() int64 {
			free, total, err := r.dev.Memory()
			require.NoError(r, err)
			return total - free
		}
		r.hold(r.s)()
		r.sync(r.s)
		before := used()
		for _, inOrder := range []bool{false, true} {
			var all []interface{ Close() error }
			for range 6 {
				all = append(all, cuda.AllocOn[byte](r.s, size))
			}
			r.sync(r.s)
			release := func() {}
			if inOrder {
				release = r.hold(r.s)
				for _, b := range all {
					b.(*cuda.Buffer[byte]).Fill(r.s, 1)
				}
			}
			for _, b := range all {
				require.NoError(r, b.Close())
			}
			release()
			require.NoError(r, r.dev.Sync(r.ctx))
			assert.InDelta(r, keep, used()-before, size/2, "freed in order: %v", inOrder)
			require.NoError(r, r.dev.Trim(r.ctx))
			assert.InDelta(r, 0, used()-before, size/2, "freed in order: %v", inOrder)
		}
		for _, p := range []*cuda.Pinned[byte]{
			must(cuda.AllocPinned[byte](r.ctx, r.dev, 6<<20))(r), must(cuda.AllocPinned[byte](r.ctx, r.dev, 6<<20))(r),
		} {
			require.NoError(r, p.Close())
		}
		for range 64 {
			require.NoError(r, must(r.dev.LoadModule(r.ctx, tinyPTX))(r).Close())
		}
		require.NoError(r, r.dev.Sync(r.ctx))
		assert.LessOrEqual(r, r.dev.Stats().CachedBytes, int64(8<<20))
		assert.Equal(r, 64, r.faults.Calls(testgpu.OpModuleUnload))
	}
	options := []cuda.DeviceOption{cuda.KeepDeviceMemory(keep), cuda.KeepPinnedMemory(8 << 20)}
	everywhere(t, test, options...)
	t.Run("no pools", func(t *testing.T) {
		test(simulated(t, testgpu.Config{Without: []driver.Feature{driver.Pools}}, options...))
	})
}

func TestCachesAreEmptiedOfFreesInAStreamsOrder(t *testing.T) {
	const size = 64 << 20
	everywhere(t, func(r *rig) {
		free := func() int64 {
			bytes, _, err := r.dev.Memory()
			require.NoError(r, err)
			return bytes
		}
		for _, closes := range []bool{false, true} {
			s := r.stream()
			before, synchronizes := free(), r.faults.Calls(testgpu.OpStreamSynchronize)
			for range 3 {
				require.NoError(r, cuda.AllocOn[byte](s, size).Close())
				r.sync(s)
			}
			assert.Equal(r, synchronizes, r.faults.Calls(testgpu.OpStreamSynchronize), "under the limit, a Sync only queries")
			assert.InDelta(r, size, before-free(), size/4)
			if closes {
				require.NoError(r, s.Close())
			}
			require.NoError(r, r.dev.Trim(r.ctx))
			assert.InDelta(r, before, free(), size/4, "the stream was closed: %v", closes)
		}
	}, cuda.Guard(cuda.GuardOff))
}

func TestWhatATrimLeavesStillCountsTowardsTheLimit(t *testing.T) {
	const keep = 64 << 20
	r := simulated(t, testgpu.Config{}, cuda.KeepDeviceMemory(keep))
	before, _, err := r.dev.Memory()
	require.NoError(t, err)
	later := must(cuda.Alloc[byte](r.ctx, r.dev, keep))(r)
	var handle driver.Stream
	r.s.Run("peek", func(n cuda.Native) error { handle = driver.Stream(n.Stream); return nil })
	require.NoError(t, cuda.AllocOn[byte](r.s, keep).Close())
	r.sync(r.s)

	release := r.sim.Hold(handle)
	r.s.Launch(r.kernel("noop"), one)
	require.NoError(t, r.dev.Trim(r.ctx))
	release()
	r.sync(r.s)
	require.NoError(t, later.Close())
	require.NoError(t, r.dev.Sync(r.ctx))
	after, _, err := r.dev.Memory()
	require.NoError(t, err)
	assert.EqualValues(t, keep, before-after)
}

func TestDroppingTenTimesTheDeviceSucceeds(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	test := func(r *rig) {
		_, total, err := r.dev.Memory()
		require.NoError(r, err)
		for i := range 80 {
			if i%2 == 0 {
				must(cuda.Alloc[byte](r.ctx, r.dev, int(total/8)))(r)
			} else {
				must(cuda.AllocOn[byte](r.s, int(total/8)).Slice(0, 16))(r).Fill(r.s, 1)
			}
		}
		r.sync(r.s)
	}
	patient := cuda.RecoveryTime(patience)
	everywhere(t, test, patient)
	t.Run("no pools", func(t *testing.T) {
		test(simulated(t, testgpu.Config{Memory: 8 << 20, Without: []driver.Feature{driver.Pools}}, patient))
	})
}

func TestAnAllocationWaitsForClosedBuffersWork(t *testing.T) {
	for _, without := range [][]driver.Feature{nil, {driver.Pools}} {
		r := simulated(t, testgpu.Config{Memory: 8 << 20, Without: without}, cuda.RecoveryTime(patience))
		big := cuda.AllocOn[byte](r.s, 6<<20)
		release := r.holdUsing(r.s, cuda.Indirect(big.Out()))
		require.NoError(t, big.Close())
		is[*cuda.TimeoutError](t, second(cuda.Alloc[byte](soon(r), r.dev, 6<<20)))
		tries := func() int { return r.faults.Calls(testgpu.OpMemAllocAsync, testgpu.OpMemAlloc) }
		before, done := tries(), make(chan error)
		go func() { done <- second(cuda.Alloc[byte](r.ctx, r.dev, 6<<20)) }()
		r.until("it has tried", func() bool { return tries() > before })
		release()
		assert.NoError(t, <-done)
	}
}

func TestOutOfMemoryNamesTheLargestAllocations(t *testing.T) {
	everywhere(t, func(r *rig) {
		free, total, err := r.dev.Memory()
		require.NoError(r, err)
		var kept []*cuda.Buffer[byte]
		for range 3 {
			kept = append(kept, must(cuda.Alloc[byte](r.ctx, r.dev, int(free/5), cuda.Label("kv")))(r))
		}
		made := line(-2)
		kept = append(kept, cuda.AllocOn[byte](r.s, 100))
		_, now := cuda.Alloc[byte](r.ctx, r.dev, int(free/2))
		cuda.AllocOn[byte](r.s, int(free/2))
		for _, err := range []error{now, r.s.Sync(r.ctx)} {
			oom := as[*cuda.OutOfMemoryError](r, err)
			assert.Equal(r, []int64{free / 2, total}, []int64{oom.Bytes, oom.Total})
			assert.Less(r, oom.Free, free/2)
			require.Len(r, oom.Largest, 2)
			assert.Equal(r, cuda.Usage{Site: made, Label: "kv", Buffers: 3, Bytes: free / 5 * 3}, oom.Largest[0])
			assert.ErrorContains(r, err, `in 3 buffers such as "kv", made at `+made)
			assert.ErrorIs(r, err, code(driver.OutOfMemory))
		}
		require.NoError(r, r.dev.Err())

		before := r.faults.Calls(testgpu.OpMemAllocAsync, testgpu.OpMemPoolTrimTo)
		is[*cuda.OutOfMemoryError](r, second(cuda.Alloc[byte](r.ctx, r.dev, int(total+1))))
		assert.Equal(r, before, r.faults.Calls(testgpu.OpMemAllocAsync, testgpu.OpMemPoolTrimTo), "larger than the device: no attempt")
		runtime.KeepAlive(kept)
	})
}
