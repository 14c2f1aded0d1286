package cuda_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
)

func TestALargeDownloadHoldsUpNoLaunch(t *testing.T) {
	everywhere(t, func(r *rig) {
		want := ramp(6 << 20) // This is 24 MiB.
		large, small := cuda.Upload(r.s, want), cuda.Upload(r.s, []int32{0})
		store := r.kernel("store")
		r.sync(r.s)
		release := r.hold(r.s)
		got, done := make([]float32, len(want)), make(chan error, 2)
		go func() { done <- large.Download(r.ctx, r.s, got) }()
		r.until("the download waits for its first piece", func() bool { return r.dev.Stats().Unfinished == 6 })

		r.s.Launch(store, one, small.Out())
		assert.NoError(r, r.ctx.Err(), "the launch waited for the kernel before the download")
		go func() { large.Fill(r.s, 0); done <- nil }()
		release()
		require.NoError(r, errors.Join(<-done, <-done))
		assert.True(r, sameBytes(want, got), "the fill overtook the download")
	})
}
