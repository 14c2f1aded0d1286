package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
)

// bothPaths runs a test whose launches are plain, and again with an argument that
// sends them down the general path.
func bothPaths(t *testing.T, test func(r *rig, scale func(x, y cuda.Arg, a float32, n int32))) {
	for name, general := range map[string]bool{"plain": false, "general": true} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r *rig) {
				var extra []cuda.Arg
				if general {
					extra = append(extra, cuda.Indirect(cuda.Upload(r.s, ramp(1)).In()))
				}
				test(r, func(x, y cuda.Arg, a float32, n int32) {
					r.s.Launch(r.kernel("scale"), cuda.Grid1D(int(n), 32), append([]cuda.Arg{x, y, cuda.Value(a), cuda.Value(n)}, extra...)...)
				})
			})
		})
	}
}

func TestALaunchOnPartsUsesTheirOwnBytesAndMarks(t *testing.T) {
	bothPaths(t, func(r *rig, scale func(x, y cuda.Arg, a float32, n int32)) {
		b := cuda.Upload(r.s, []float32{1, 2, 3, 4, 5, 6})
		parts := must(b.Split(2, 2, 2))(r)
		r.spoil(r.s, parts[0])
		require.Error(r, r.s.Sync(r.ctx))

		scale(parts[1].In(), parts[2].Out(), 10, 2)
		assert.Equal(r, []float32{30, 40}, download(r, r.s, parts[2]))
		scale(parts[0].In(), parts[2].Out(), 10, 2)
		is[*cuda.MarkedError](r, tryDownload(r, r.s, parts[2]))
		assert.Equal(r, []float32{3, 4}, download(r, r.s, parts[1]))
	})
}

func TestUnfinishedWorkDoesNotKeepAClosedBufferUsable(t *testing.T) {
	bothPaths(t, func(r *rig, scale func(x, y cuda.Arg, a float32, n int32)) {
		x, early, late := cuda.Upload(r.s, []float32{1, 2}), cuda.AllocOn[float32](r.s, 2), cuda.AllocOn[float32](r.s, 2)
		view := must(x.Slice(0, 2))(r)
		scale(x.In(), early.Out(), 1, 2) // loads the kernel, which would wait for the hold
		release := r.hold(r.s)
		scale(x.In(), early.Out(), 3, 2)
		require.NoError(r, x.Close())
		scale(view.In(), late.Out(), 3, 2)
		release()
		is[*cuda.ClosedError](r, r.s.Sync(r.ctx))
		assert.Equal(r, []float32{3, 6}, download(r, r.s, early))
		is[*cuda.MarkedError](r, tryDownload(r, r.s, late))
	})
}
