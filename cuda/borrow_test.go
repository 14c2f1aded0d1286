package cuda_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

// mapPieces does as a caching allocator would: it reserves four pieces of address
// space, and maps all but the third. They are left for the process's end.
func mapPieces(r *rig, library string, piece uintptr) (base uintptr) {
	lib, f := must(dl.Open(library))(r), dl.NewFrame()
	defer f.Release()
	call := func(name string, args ...uintptr) {
		require.Zero(r, f.Call(lib.Symbol(name), args...), name)
	}
	const pinned, onDevice, readWrite = 1, 1, 3
	props, access := &[8]int32{0: pinned, 2: onDevice}, &[3]int32{0: onDevice, 2: readWrite}
	require.NoError(r, r.dev.Do(func(cuda.Native) error {
		call("cuMemAddressReserve", f.Out(0), 4*piece, 0, 0, 0)
		base = uintptr(f.Word(0))
		for _, at := range []uintptr{base, base + piece, base + 3*piece} {
			call("cuMemCreate", f.Out(0), piece, dl.Ref(f, props), 0)
			call("cuMemMap", at, piece, 0, uintptr(f.Word(0)), 0)
			call("cuMemSetAccess", at, piece, dl.Ref(f, access), 1)
		}
		return nil
	}))
	return base
}

func TestBorrowTakesOnlyWhatIsMapped(t *testing.T) {
	test := func(t *testing.T, library string) {
		const piece = 2 << 20
		r := unwrapped(t)
		base := mapPieces(r, library, piece)
		borrow := func(from uintptr, bytes int) error { return second(cuda.Borrow[byte](r.dev, base+from, bytes, nil)) }
		assert.NoError(t, borrow(8, 2*piece-8), "adjacent pieces")
		assert.NoError(t, borrow(3*piece, piece))
		is[*cuda.MisuseError](t, borrow(2*piece, 1))
		for _, bytes := range []int{2*piece + 1, 4 * piece} {
			assert.ErrorContains(t, borrow(0, bytes), "which has 4194304 from there")
		}

		host, pooled := must(cuda.AllocPinned[byte](r.ctx, r.dev, 64))(r), cuda.AllocOn[byte](r.s, 3*piece)
		r.sync(r.s)
		assert.NoError(t, second(cuda.Borrow[byte](r.dev, host.Addr(), host.Len(), nil)), "pinned memory")
		assert.NoError(t, second(cuda.Borrow[byte](r.dev, pooled.Addr(), pooled.Len(), nil)), "a pool's memory")
		assert.NoError(t, errors.Join(host.Close(), pooled.Close(), r.dev.Close()))
	}
	t.Run("fake", func(t *testing.T) {
		withLibrary(t, func() string { return fakecuda.Build(t, fakecuda.Options{}) }, func(path string) { test(t, path) })
	})
	t.Run("gpu", func(t *testing.T) {
		path := hardware.Driver(t).Info().Path
		isolate.Run(t, func() { test(t, path) })
	})
}
