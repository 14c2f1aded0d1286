package cuda_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/test/expect"
	"github.com/gpusink/gpusink/stream"
)

// places run a user's function, and give what the call that ran it returned.
var places = map[string]func(r *rig, fn func() error) error{
	"Callback": func(r *rig, fn func() error) error {
		r.s.Callback(func(context.Context, error) error { return fn() })
		return nil
	},
	"Run": func(r *rig, fn func() error) error {
		r.s.Run("run", func(cuda.Native) error { return fn() })
		return nil
	},
	"Do": func(r *rig, fn func() error) error { return r.dev.Do(func(cuda.Native) error { return fn() }) },
	"Access": func(r *rig, fn func() error) error {
		return must(cuda.AllocPinned[byte](r.ctx, r.dev, 1))(r).Access(r.ctx, func([]byte) error { return fn() })
	},
	"Close":   func(r *rig, fn func() error) error { return must(r.dev.Attach(fn))(r).Close() },
	"collect": func(r *rig, fn func() error) error { must(r.dev.Attach(fn))(r); return finalizer.Collect(r.ctx) },
	"Watch":   func(r *rig, fn func() error) error { _, err := r.s.Watch(stream.Source{Poll: fn}); return err },
}

func TestEveryMisdeedOfUsersCodeIsAnErrorAndHarmsNothing(t *testing.T) {
	for place, run := range places {
		t.Run(place, func(t *testing.T) {
			everywhere(t, func(r *rig) {
				for name, misdeed := range expect.Misdeeds {
					var returned error
					var exited bool
					var wg sync.WaitGroup
					wg.Go(func() { exited = true; returned = run(r, misdeed.Do); exited = false })
					wg.Wait()
					// A call that does its work now has nobody to tell once its caller has exited.
					if err := errors.Join(returned, r.dev.Sync(r.ctx)); !exited || place != "Do" && place != "Access" {
						assert.ErrorContains(r, err, misdeed.Text, name)
						assert.NotErrorIs(r, err, errPeerGone, "%s can be inspected", name)
					}
					assert.Equal(r, ramp(4), download(r, r.s, cuda.Upload(r.s, ramp(4))), name)
				}
			})
		})
	}
}

func TestShutdownFromUsersCodeIsRefusedAndChangesNothing(t *testing.T) {
	for place, run := range places {
		t.Run(place, func(t *testing.T) {
			everywhere(t, func(r *rig) {
				returned := run(r, func() error { return r.dev.Shutdown(r.ctx) })
				is[*cuda.MisuseError](r, errors.Join(returned, r.dev.Sync(r.ctx)))
				assert.Equal(r, ramp(4), download(r, r.s, cuda.Upload(r.s, ramp(4))))
			})
		})
	}
}
