package cudatest_test

import (
	"errors"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// viewAt converts an address by arithmetic, so that the race detector checks it as
// it would a plain conversion, which vet does not allow.
func viewAt(addr uintptr, n int) []int32 {
	var origin unsafe.Pointer
	return unsafe.Slice((*int32)(unsafe.Pointer(uintptr(origin)+addr)), n)
}

func TestPinnedMemoryHasOneAddressOnHostAndDevice(t *testing.T) {
	everywhere(t, func(t *testing.T, c cudatest.Config) {
		dev := cudatest.New(t, c).Device
		mod, err := dev.LoadModule(t.Context(), kernels.PTX)
		require.NoError(t, err)
		store, err := mod.Kernel("store")
		require.NoError(t, err)
		s, err := dev.NewStream()
		require.NoError(t, err)
		p, err := cuda.AllocPinned[int32](t.Context(), dev, 3)
		require.NoError(t, err)

		view := viewAt(p.Addr(), p.Len())
		view[0] = 7
		s.Launch(store, one, cuda.Value(uint64(p.Addr()+8)), cuda.Indirect(p.InOut()))
		require.NoError(t, p.Access(t.Context(), func(values []int32) error {
			assert.Same(t, &view[0], &values[0])
			assert.Equal(t, []int32{7, 0, 1}, view)
			return nil
		}))
		require.NoError(t, errors.Join(p.Close(), s.Close(), mod.Close()))
	})
}
