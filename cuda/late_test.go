package cuda_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
)

var errPeerGone = errors.New("the peer has gone")

func TestALateFailureIsToldBehindTheWorkThatItSpoiltOnOtherStreams(t *testing.T) {
	everywhere(t, func(r *rig) {
		other := r.stream()
		x, y := cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4))
		r.sync(r.s)
		release := r.hold(r.s)
		x.Fill(r.s, 1)
		r.scale(other, x, y, 2)
		told := make(chan error, 1)
		other.Callback(func(_ context.Context, status error) error { told <- status; return nil })
		event := other.RecordEvent()
		r.s.Fail(errPeerGone)
		release()

		require.ErrorIs(r, r.dev.Sync(r.ctx), errPeerGone)
		require.ErrorIs(r, <-told, errPeerGone)
		require.ErrorIs(r, event.Wait(r.ctx), errPeerGone)
	})
}

func TestALateFailureMarksWhatWasUpdatedAfterAClear(t *testing.T) {
	everywhere(t, func(r *rig) {
		x := cuda.Upload(r.s, []int32{0})
		release := r.hold(r.s)
		x.Fill(r.s, 7)
		require.NoError(r, x.ClearMark())
		r.s.Launch(r.kernel("store"), one, x.InOut())
		r.s.Fail(errPeerGone)
		release()

		require.ErrorIs(r, r.s.Sync(r.ctx), errPeerGone)
		require.ErrorIs(r, tryDownload(r, r.s, x), errPeerGone)
	})
}
