package stream_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/stream"
)

// refusal runs call in a place, checks that it is refused, and that nothing has been drained or closed.
func (h *host) refusal(place string, call func() error) {
	witness := h.lane("witness")
	witness.Record(errOther)
	result := make(chan error, 1)
	h.run(place, func() error { result <- call(); return nil })
	assert.ErrorContains(h.t, as[*stream.MisuseError](h.t, receive(h.rig, result)), "would wait for itself")
	assert.NoError(h.t, h.Usable())
	assert.ErrorIs(h.t, witness.sync(), errOther)
	h.works()
}

func TestShutdownFromCodeThatItWaitsForIsRefused(t *testing.T) {
	inEachPlace(t, "Shutdown", func(_ *testing.T, h *host, place string) {
		h.refusal(place, func() error { return h.Shutdown(h.ctx) })
	})
}

func TestAWaitForItselfIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		place string
		call  func(*host) error
	}{
		"a source syncs its stream": {"poll", func(h *host) error { return h.s.sync() }},
		"a source syncs its device": {"poll", func(h *host) error { return h.Sync(h.ctx) }},
		"a source reads":            {"poll", func(h *host) error { _, err := h.s.read(h.cell("x")); return err }},
		"a source waits on a point": {"poll", func(h *host) error { return h.s.Point(nil, nil).Wait(h.ctx) }},
		"a source syncs another stream": {"poll", func(h *host) error {
			s := h.lane("other")
			s.block()
			return s.sync()
		}},
		"a release syncs": {"release", func(h *host) error { return h.Sync(h.ctx) }},
		"an Access shuts down": {"callback", func(h *host) error {
			other := newHost(h.t, false)
			return other.cell("x").Access(h.ctx, 0, 8, func() error { return other.Shutdown(h.ctx) })
		}},
	} {
		inOneBubble(t, name, func(t *testing.T) {
			h := newHost(t, false)
			h.refusal(c.place, func() error { return c.call(h) })
		})
	}
}

// The second call closes the cycle, so it is refused, and the first then goes through.
func TestTwoDevicesCannotShutEachOtherDown(t *testing.T) {
	for second := range places {
		inEachPlace(t, second, func(t *testing.T, a *host, first string) {
			b := newHost(t, second == "handler")
			pass, open := b.gate()
			fromA, fromB := make(chan error, 1), make(chan error, 1)
			b.run(second, func() error { pass(); fromB <- a.Shutdown(a.ctx); return nil })
			a.run(first, func() error { fromA <- b.Shutdown(b.ctx); return nil })
			open()
			assert.ErrorAs(t, receive(a.rig, fromB), new(*stream.MisuseError))
			assert.NotErrorIs(t, receive(a.rig, fromA), context.DeadlineExceeded)
			assert.ErrorAs(t, b.Usable(), new(*stream.ClosedError))
			a.works()
		})
	}
}

// A Sync leaves out a callback or a handler that is waiting for it, and is refused for anything else.
func TestTwoDevicesThatSyncEachOtherDoNotHang(t *testing.T) {
	for second := range places {
		inEachPlace(t, second, func(t *testing.T, a *host, first string) {
			b := newHost(t, second == "handler")
			pass, open := b.gate()
			results := make(chan error, 2)
			b.run(second, func() error { pass(); results <- a.Sync(a.ctx); return nil })
			a.run(first, func() error { results <- b.Sync(b.ctx); return nil })
			open()
			closing := receive(a.rig, results)
			if second != "abort" { // No Sync waits for an abort, so that makes no cycle.
				assert.Equal(t, first == "poll" || first == "release", errors.As(closing, new(*stream.MisuseError)), closing)
			}
			assert.NotErrorIs(t, errors.Join(closing, receive(a.rig, results)), context.DeadlineExceeded)
			a.works()
			b.works()
		})
	}
}

// The callback first waits for other work, and only then for the Call.
func TestASyncInACallLeavesOutACallbackThatFollowsTheCall(t *testing.T) {
	inBubbles(t, ordered, func(t *testing.T, r *rig) {
		a, b, c, x, y := r.lane("a"), r.lane("b"), r.lane("c"), r.cell("x"), r.cell("y")
		open := c.block(x.Out())
		var status func() error
		a.Submit(nil, func() error {
			status = b.status(x.In(), y.In())
			return b.sync()
		}, y.Out())
		open()
		assert.NoError(t, a.sync())
		assert.NoError(t, status())
	})
}

// Shutdown will wait for the callback, but lets go of the queue lock before it does.
func TestAShutdownThatPollsAStreamMakesNoCycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, mode{full: true, exclusive: true, sticky: true}, stream.Config{})
		a, b := r.lane("a"), r.lane("b")
		polling, endPoll := r.gate()
		pass, open := r.gate()
		synced := make(chan error, 1)
		b.then(func(context.Context, error) error { pass(); synced <- a.sync(); return nil })
		endWork := a.block()
		r.on(func() error { polling(); return nil }, "Idle")
		shut := background(func() error { return r.Shutdown(r.ctx) })
		synctest.Wait()
		open()
		synctest.Wait()
		endPoll()
		endWork()
		assert.NotErrorAs(t, receive(r, synced), new(*stream.MisuseError))
		assert.NoError(t, receive(r, shut))
	})
}
