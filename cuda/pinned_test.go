package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

func TestPartsOfPinnedMemoryAreIndependent(t *testing.T) {
	everywhere(t, func(r *rig) {
		other, store, whole := r.stream(), r.kernel("store"), must(cuda.AllocPinned[int32](r.ctx, r.dev, 3))(r)
		parts, look := must(whole.Split(1, 1, 1))(r), func([]int32) error { return nil }
		release := r.holdUsing(r.s, cuda.Indirect(parts[0].Shared()))
		other.Launch(store, cuda.Grid{}, parts[1].Out())
		require.Error(r, other.Sync(r.ctx))

		is[*cuda.TimeoutError](r, parts[0].Access(soon(r), look))
		is[*cuda.MarkedError](r, parts[1].Access(r.ctx, look))
		require.NoError(r, parts[2].Access(r.ctx, func(v []int32) error {
			other.Launch(store, one, parts[2].Out())
			assert.ErrorContains(r, other.Sync(r.ctx), "is being accessed by the host")
			other.Launch(store, one, parts[1].Out())
			v[0] = 7
			return other.Sync(r.ctx)
		}))
		release()
		require.NoError(r, parts[2].ClearMark())
		require.NoError(r, whole.Access(r.ctx, func(v []int32) error { assert.Equal(r, []int32{0, 1, 7}, v); return nil }))

		_, err := whole.Split(2, 2)
		assert.ErrorContains(r, err, "part 1 has length 2, with 1 element of pinned memory left")
	})
}

func TestPinnedMemoryCanBeSplitDuringAnAccess(t *testing.T) {
	everywhere(t, func(r *rig) {
		whole := must(cuda.AllocPinned[int32](r.ctx, r.dev, 2))(r)
		var parts []*cuda.Pinned[int32]
		require.NoError(r, must(whole.Slice(0, 1))(r).Access(r.ctx, func([]int32) (err error) { parts, err = whole.Split(1, 1); return err }))
		require.NoError(r, parts[0].Access(r.ctx, func([]int32) error {
			r.s.Launch(r.kernel("store"), one, parts[1].Out())
			return r.s.Sync(r.ctx)
		}))
	})
}

func TestPinnedMemoryIsSalvagedAfterAFault(t *testing.T) {
	everywhereFatal(t, func(r *rig) {
		log := must(cuda.AllocPinned[int32](r.ctx, r.dev, 2, cuda.Label("log")))(r)
		first, second := must(log.Slice(0, 1))(r), must(log.Slice(1, 2))(r)
		got, err := log.Salvage()
		assert.Nil(r, got)
		assert.ErrorContains(r, err, "the device is not poisoned, so use Access")

		r.s.Launch(r.kernel("store"), one, first.InOut())
		r.fault(r.s)
		r.s.Launch(r.kernel("store"), one, second.InOut())
		is[*cuda.PoisonedError](r, log.Access(r.ctx, func([]int32) error { return nil }))
		got, err = log.Salvage()
		assert.Equal(r, []int32{1, 0}, got)
		assert.ErrorIs(r, err, code(driver.IllegalAddress))
		assert.ErrorContains(r, err, `pinned memory "log" was salvaged, and is not to be trusted`)
		assert.False(r, cuda.ResultOK(err))

		require.NoError(r, log.Close())
		got, err = first.Salvage()
		assert.Nil(r, got)
		is[*cuda.ClosedError](r, err)
	})
}
