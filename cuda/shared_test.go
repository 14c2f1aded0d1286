package cuda_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// needsStreamsApart is for a test of inBothModes that syncs one stream while another is held.
// With blame on, that works under the sanitizer too.
func (r *rig) needsStreamsApart() {
	if strings.Contains(r.Name(), "/noblame/") {
		r.skipIfSanitized(waitsForHeld)
	}
}

func TestSharedWorkWaitsForNoOtherStream(t *testing.T) {
	inBothModes(t, func(r *rig) {
		r.needsStreamsApart()
		other, store := r.stream(), r.kernel("store")
		for _, held := range []func(*cuda.Buffer[int32]) cuda.Arg{(*cuda.Buffer[int32]).Shared, (*cuda.Buffer[int32]).InOut} {
			pool := cuda.Upload(r.s, []int32{0, 0})
			r.sync(r.s)
			release := r.holdUsing(r.s, cuda.Indirect(held(pool)))
			other.Launch(store, one, must(pool.Slice(1, 2))(r).Shared())
			r.sync(other)
			release()
			assert.Equal(r, []int32{0, 1}, download(r, r.s, pool))
		}
	})
}

func TestNoOtherWorkWaitsForSharedWork(t *testing.T) {
	everywhere(t, func(r *rig) {
		other, store, pool := r.stream(), r.kernel("store"), must(cuda.Alloc[int32](r.ctx, r.dev, 1))(r)
		r.holdUsing(r.s, cuda.Indirect(pool.Shared()))
		other.Launch(store, one, pool.Out())
		assert.Equal(r, []int32{1}, download(r, other, pool))
	})
}

func TestSharedWorkLeavesNoMarkAndIsSkippedByOne(t *testing.T) {
	everywhere(t, func(r *rig) {
		pool, y := cuda.Upload(r.s, ramp(1)), cuda.AllocOn[int32](r.s, 1)
		r.s.Launch(r.kernel("store"), cuda.Grid{}, pool.Shared())
		require.Error(r, r.s.Sync(r.ctx))
		assert.Equal(r, ramp(1), download(r, r.s, pool))

		r.spoil(r.s, pool)
		require.Error(r, r.s.Sync(r.ctx))
		r.s.Launch(r.kernel("store"), one, y.Out(), cuda.Indirect(pool.Shared()))
		is[*cuda.MarkedError](r, tryDownload(r, r.s, y))
		is[*cuda.MarkedError](r, tryDownload(r, r.s, pool))
	})
}

func TestSharedWorkFollowsTheAllocation(t *testing.T) {
	everywhere(t, func(r *rig) {
		other, store := r.stream(), r.kernel("store")
		release := r.hold(r.s)
		pool := cuda.AllocOn[int32](r.s, 1)
		other.Launch(store, one, pool.Shared())
		is[*cuda.TimeoutError](r, other.Sync(soon(r)))
		release()
		assert.Equal(r, []int32{1}, download(r, other, pool))
	})
}

func TestSharedWorkNeedsABufferThatExists(t *testing.T) {
	everywhere(t, func(r *rig) {
		closed := cuda.AllocOn[int32](r.s, 2)
		slice := must(closed.Slice(0, 1))(r)
		require.NoError(r, closed.Close())
		r.failNext(testgpu.OpMemAllocAsync)
		failed := cuda.AllocOn[int32](r.s, 1)
		require.Error(r, r.s.Sync(r.ctx))
		for _, b := range []*cuda.Buffer[int32]{closed, slice, failed} {
			check := func(err error) {
				if b == failed {
					is[*cuda.DriverError](r, err)
				} else {
					is[*cuda.ClosedError](r, err)
				}
			}
			r.s.Launch(r.kernel("store"), one, b.Shared())
			check(r.s.Sync(r.ctx))
			_, err := r.dev.Capture(r.ctx, func(s *cuda.Stream) error { s.Launch(r.kernel("store"), one, b.Shared()); return nil })
			check(err)
		}
	})
}

func TestAFreeDoesNotOvertakeSharedWork(t *testing.T) {
	inBothModes(t, func(r *rig) {
		r.needsStreamsApart()
		other, store, pool := r.stream(), r.kernel("store"), must(cuda.Alloc[int32](r.ctx, r.dev, 1))(r)
		first, second := r.hold(r.s), r.hold(other)
		other.Launch(store, one, pool.Shared())
		r.s.Launch(store, one, pool.Out())
		require.NoError(r, pool.Close())
		first()
		r.sync(r.s)
		assert.EqualValues(r, 4, r.dev.Stats().DeviceBytes)
		second()
		require.NoError(r, r.dev.Sync(r.ctx))
		assert.Zero(r, r.dev.Stats().DeviceBytes)
	})
}

func TestGraphsShareABuffer(t *testing.T) {
	everywhere(t, func(r *rig) {
		other, store, pool := r.stream(), r.kernel("store"), cuda.Upload(r.s, []int32{0, 0, 0})
		r.sync(r.s)
		graph := func(places ...int) *cuda.Graph {
			return must(r.dev.Capture(r.ctx, func(s *cuda.Stream) error {
				for _, i := range places {
					s.Launch(store, one, must(pool.Slice(i, i+1))(r).Shared())
				}
				return nil
			}))(r)
		}
		held, free := graph(0), graph(1, 2)
		release := r.hold(r.s)
		r.s.Replay(held)
		other.Replay(free)
		assert.Equal(r, []int32{0, 1, 1}, download(r, other, pool))

		require.NoError(r, pool.Close())
		other.Replay(free)
		is[*cuda.ClosedError](r, other.Sync(r.ctx))
		release()
	})
}
