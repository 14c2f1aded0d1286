package stream_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/test/expect"
	"github.com/gpusink/gpusink/stream"
)

// host is a device with a stream and a queue of releases, for users' code to run on.
type host struct {
	*rig
	s       lane
	frees   *finalizer.Queue
	handler func(error)
}

func newHost(t *testing.T, handles bool) *host {
	h, c := new(host), stream.Config{}
	if handles {
		c.Handler = func(err error) { h.handler(err) }
	}
	h.rig = newRig(t, complete, c)
	h.s, h.frees = h.lane("s"), finalizer.NewQueue(h.Device, finalizer.QueueOptions{})
	h.Manage(h.frees)
	return h
}

func (h *host) watch(src stream.Source) {
	_, err := h.s.Watch(src)
	require.NoError(h.t, err)
}

// places are where users' code runs with no caller. Each sees to it that fn runs once, soon.
var places = map[string]func(h *host, fn func() error){
	"callback": func(h *host, fn func() error) { h.s.then(func(context.Context, error) error { return fn() }) },
	"release": func(h *host, fn func() error) {
		owner := new([64]byte)
		held, err := finalizer.Attach(h.frees, owner, 0, func(int) error { return fn() }, finalizer.Options{})
		require.NoError(h.t, err)
		open := h.s.block(stream.Hold(held))
		require.NoError(h.t, held.Close())
		runtime.KeepAlive(owner)
		open()
	},
	"poll": func(h *host, fn func() error) {
		h.watch(stream.Source{Poll: once(fn)})
		h.s.launch("k", nothing)
	},
	"abort": func(h *host, fn func() error) {
		h.watch(stream.Source{Poll: fails, Abort: func(error) error { return fn() }})
		h.s.launch("k", nothing)
	},
	"handler": func(h *host, fn func() error) {
		h.handler = func(error) {
			if err := fn(); err != nil {
				panic(err) // It has no other way to fail.
			}
		}
		h.Record(errBoom)
	},
}

// run starts fn in a place, and returns once it has begun and has got as far as it can.
func (h *host) run(place string, fn func() error) {
	began := make(chan struct{})
	places[place](h, func() error { close(began); return fn() })
	receive(h.rig, began)
	synctest.Wait()
}

func inEachPlace(t *testing.T, name string, test func(t *testing.T, h *host, place string)) {
	for place := range places {
		inOneBubble(t, place+"/"+name, func(t *testing.T) { test(t, newHost(t, place == "handler"), place) })
	}
}

// works checks that a new stream can compute, read and call back.
func (r *rig) works() {
	r.t.Helper()
	s, x := r.lane("fresh"), r.cell("x")
	s.launch("set", func() { x.value = 7 }, x.Out())
	assert.NoError(r.t, s.status(x.In())())
	value, err := s.read(x)
	assert.True(r.t, stream.ResultOK(err), err)
	assert.Equal(r.t, 7, value)
}

func TestEveryMisdeedOfUsersCodeIsAnError(t *testing.T) {
	for name, misdeed := range expect.Misdeeds {
		inEachPlace(t, name, func(t *testing.T, h *host, place string) {
			for range 2 { // The second time shows that the place has survived.
				h.run(place, misdeed.Do)
				err := h.Sync(h.ctx)
				if place == "handler" {
					assert.ErrorContains(t, err, "error handler")
					assert.ErrorIs(t, err, errBoom, "what it was handling")
				} else {
					assert.ErrorContains(t, err, misdeed.Text)
				}
				assert.NotErrorIs(t, err, errOther, "it can be inspected")
				expect.Bounded(t, err)
				assert.NoError(t, h.Sync(h.ctx))
			}
			h.works()
		})
	}
}

func TestUsersCodeThatBlocksHoldsUpOnlyThoseWhoWaitForIt(t *testing.T) {
	inEachPlace(t, "blocks", func(t *testing.T, h *host, place string) {
		pass, open := h.gate()
		h.run(place, func() error { pass(); return nil })
		h.works()
		assert.ErrorIs(t, h.Shutdown(brief(t)), context.DeadlineExceeded)
		open()
		assert.NotErrorIs(t, h.Shutdown(h.ctx), context.DeadlineExceeded)
	})
}

func TestUsersCodeMayCallBackIn(t *testing.T) {
	calls := map[string]func(h, other *host){
		"another stream": func(h, _ *host) { h.works() },
		"another device": func(_, other *host) { other.works(); assert.NoError(other.t, other.Shutdown(other.ctx)) },
		"its own stream": func(h, _ *host) { h.s.launch("k", nothing); h.s.Fail(errOther); assert.NoError(h.t, h.Err()) },
		"Close":          func(h, _ *host) { assert.NoError(h.t, h.s.Close()) },
	}
	for name, call := range calls {
		inEachPlace(t, name, func(t *testing.T, h *host, place string) {
			call := call
			if place == "poll" && name == "another stream" { // A poll may not wait for any work of its own device.
				call = func(h, _ *host) { h.lane("other").launch("k", nothing) }
			}
			other, done := newHost(t, false), make(chan struct{})
			h.run(place, once(func() error { defer close(done); call(h, other); return nil }))
			receive(h.rig, done)
			assert.NotErrorIs(t, h.Shutdown(h.ctx), context.DeadlineExceeded)
		})
	}
}

// entries are the other ways in for a user's error.
var entries = map[string]func(h *host, err error){
	"Fail":          func(h *host, err error) { open := h.s.block(); h.s.Fail(err); open() },
	"Record":        func(h *host, err error) { h.s.Record(err) },
	"device Record": func(h *host, err error) { h.Record(err) },
	"Submit":        func(h *host, err error) { h.s.Submit(nil, func() error { return err }) },
	"a marker":      func(h *host, err error) { h.s.doomed(stream.Failed(err), nothing) },
	"a context": func(h *host, err error) {
		ctx, cancel := context.WithCancelCause(h.ctx)
		cancel(err)
		h.s = h.laneWith(stream.Options{Context: ctx})
		h.s.launch("skipped", nothing)
	},
}

func TestAnyErrorOfAUserIsDelivered(t *testing.T) {
	for entry, give := range entries {
		for name, odd := range map[string]func(*host) (string, error){
			"typed nil":     func(*host) (string, error) { return "nil", (*expect.Meddler)(nil) },
			"methods panic": func(*host) (string, error) { return "oops", &expect.Meddler{Call: func() { panic("oops") }} },
			"methods call back in": func(h *host) (string, error) {
				return "meddled", &expect.Meddler{Call: func() { h.Stats() }} // This hangs under the device's lock.
			},
			"a WorkError of its own": func(*host) (string, error) {
				return "mine", &stream.WorkError{Skipped: true, Err: expect.List{"mine"}}
			},
		} {
			inOneBubble(t, entry+"/"+name, func(t *testing.T) {
				h := newHost(t, false)
				text, err := odd(h)
				give(h, err)
				err = h.Sync(h.ctx)
				assert.ErrorContains(t, err, text)
				assert.NotErrorIs(t, err, errOther, "it can be inspected")
				h.works()
			})
		}
	}
}
