package cuda_test

import (
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/test/expect"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/stream"
)

// mistakes each put the label on one thing, and give an error that names that thing.
var mistakes = map[string]func(r *rig, label string) error{
	"work": func(r *rig, label string) error {
		r.s.With(cuda.Label(label)).Launch(r.kernel("noop"), cuda.Grid{})
		return r.s.Sync(r.ctx)
	},
	"call": func(r *rig, label string) error { r.s.Run(label, nil); return r.s.Sync(r.ctx) },
	"stream": func(r *rig, label string) error {
		s := r.stream(cuda.Label(label))
		s.Refuse("r", errPeerGone)
		return s.Sync(r.ctx)
	},
	"new stream": func(r *rig, label string) error {
		r.failNext(testgpu.OpStreamCreate)
		_, err := r.dev.NewStream(cuda.Label(label))
		return err
	},
	"source": func(r *rig, label string) error {
		must(r.s.Watch(stream.Source{Name: label, Poll: func() error { return errPeerGone }}))(r)
		return r.s.Sync(r.ctx)
	},
	"download": func(r *rig, label string) error {
		return cuda.Upload(r.s, ramp(4), cuda.Label(label)).Download(r.ctx, r.s, nil)
	},
	"slice": func(r *rig, label string) error {
		_, err := cuda.Upload(r.s, ramp(4), cuda.Label(label)).Slice(0, 5)
		return err
	},
	"allocation": func(r *rig, label string) error {
		_, err := cuda.Alloc[byte](r.ctx, r.dev, -1, cuda.Label(label))
		return err
	},
	"memory in use": func(r *rig, label string) error {
		defer runtime.KeepAlive(must(cuda.Alloc[byte](r.ctx, r.dev, 8, cuda.Label(label)))(r))
		_, err := cuda.Alloc[byte](r.ctx, r.dev, 1<<50)
		return err
	},
	"pinned memory": func(r *rig, label string) error {
		p := must(cuda.AllocPinned[byte](r.ctx, r.dev, 8, cuda.Label(label)))(r)
		return errors.Join(p.Close(), p.Access(r.ctx, func([]byte) error { return nil }))
	},
	"module": func(r *rig, label string) error {
		_, err := must(r.dev.LoadModule(r.ctx, tinyPTX, cuda.Label(label)))(r).Kernel("absent")
		return err
	},
	"kernel": func(r *rig, label string) error { _, err := r.mod.Kernel(label); return err },
	"global": func(r *rig, label string) error { _, err := cuda.Global[int32](r.mod, label); return err },
	"release": func(r *rig, label string) error {
		return must(r.dev.Attach(func() error { return errPeerGone }, cuda.Label(label)))(r).Close()
	},
	"closed handle": func(r *rig, label string) error {
		h := must(r.dev.Attach(func() error { return nil }, cuda.Label(label)))(r)
		require.NoError(r, h.Close())
		r.s.Run("use", func(cuda.Native) error { return nil }, h.Use())
		return r.s.Sync(r.ctx)
	},
	"closed handle in a launch": func(r *rig, label string) error {
		h := must(r.dev.Attach(func() error { return nil }, cuda.Label(label)))(r)
		require.NoError(r, h.Close())
		r.s.Launch(r.kernel("noop"), one, h.Use())
		return r.s.Sync(r.ctx)
	},
	"event": func(r *rig, label string) error {
		s := r.stream(cuda.Label(label))
		defer r.hold(s)()
		return s.RecordEvent().Wait(soon(r))
	},
}

func TestEveryLabelIsQuotedAndNoneMakesAnErrorLarge(t *testing.T) {
	everywhere(t, func(r *rig) {
		for name, mistake := range mistakes {
			r.Run(name, func(t *testing.T) {
				sub := *r
				sub.T = t
				expect.Quoted(t, mistake(&sub, expect.Forged))
				expect.Bounded(t, mistake(&sub, expect.Huge))
			})
		}
	})
}

func TestALongChainOfCopiesGivesOneSmallReport(t *testing.T) {
	everywhere(t, func(r *rig) {
		other := r.stream(cuda.Label(expect.Huge))
		x, y := cuda.Upload(r.s, ramp(1), cuda.Label(expect.Huge)), cuda.Upload(r.s, ramp(1))
		r.sync(r.s)
		release := r.holdUsing(r.s, cuda.Indirect(x.Out()))
		for range 250 {
			cuda.Copy[float32](other, y, x)
			x, y = y, x
		}
		r.s.Fail(errPeerGone)
		release()

		err := tryDownload(r, other, x)
		require.ErrorIs(r, err, errPeerGone)
		expect.Bounded(r.T, err)
		assert.Empty(r, as[*cuda.SyncError](r, err).Work, "its result is the one report")
		assert.Len(r, as[*cuda.SyncError](r, r.dev.Sync(r.ctx)).Work, 1)
	})
}
