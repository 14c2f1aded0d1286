package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
)

// Fail comes after each step in turn. Whether x is marked depends on the moment, but its copies must agree.
func TestACopyOfMarkedDataNeverReadsClean(t *testing.T) {
	const steps = 6
	inBothModes(t, func(r *rig) {
		a, b, c := r.s, r.stream(), r.stream()
		x, y, z := cuda.Upload(a, ramp(4)), cuda.Upload(b, ramp(4)), cuda.Upload(c, ramp(4))
		require.NoError(r, r.dev.Sync(r.ctx))
		for round := range 10 * steps {
			var early error
			got := make([]float32, 4)
			for i, step := range [steps]func(){
				func() { x.Fill(a, float32(round)) },
				func() { cuda.Copy[float32](b, y, x) },
				func() { r.scale(c, y, z, 2) },
				func() { _ = b.Sync(r.ctx) },
				func() { early = z.Download(r.ctx, c, got) },
				func() { _ = a.Sync(r.ctx) },
			} {
				if step(); i == round%steps {
					a.Fail(errPeerGone)
				}
			}
			good := cuda.ResultOK(tryDownload(r, a, x))
			require.Equal(r, good, cuda.ResultOK(tryDownload(r, b, y)), "the copy, in round %d", round)
			require.Equal(r, good, cuda.ResultOK(tryDownload(r, c, z)), "what was computed from it, in round %d", round)
			require.Equal(r, good, cuda.ResultOK(early), "the earlier download, in round %d", round)
			require.True(r, !good || got[3] == float32(2*round))
			require.NoError(r, r.dev.Sync(r.ctx))
		}
	})
}

func TestFailMarksEveryKindOfCopyAndNothingElse(t *testing.T) {
	inBothModes(t, func(r *rig) {
		other := r.stream()
		x, y, z, apart := cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4))
		host := must(cuda.AllocPinned[float32](r.ctx, r.dev, 4))(r)
		r.sync(r.s)
		release := r.holdUsing(r.s, cuda.Indirect(x.Out()))
		cuda.Copy[float32](other, y, x)
		cuda.Copy[float32](other, host, y)
		cuda.Copy[float32](other, z, host)
		apart.Fill(other, 5)
		r.s.Fail(errPeerGone)
		release()

		require.ErrorIs(r, r.dev.Sync(r.ctx), errPeerGone)
		for _, b := range []*cuda.Buffer[float32]{x, y, z} {
			is[*cuda.MarkedError](r, tryDownload(r, other, b))
		}
		is[*cuda.MarkedError](r, host.Access(r.ctx, func([]float32) error { return nil }))
		assert.Equal(r, []float32{5, 5, 5, 5}, download(r, other, apart))
	})
}
