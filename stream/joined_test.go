package stream_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/stream"
)

// joins are the ways to put a failure of one's own beside an error of the device.
var joins = map[string]func(ours error) error{
	"after":   func(ours error) error { return errors.Join(ours, errOther) },
	"before":  func(ours error) error { return errors.Join(errOther, ours) },
	"wrapped": func(ours error) error { return fmt.Errorf("clean up: %w", fmt.Errorf("%w, and %w", ours, errOther)) },
}

func TestAUsersErrorJoinedToAFatalOneIsDelivered(t *testing.T) {
	delivered := func(t *testing.T, h *host) {
		err := h.Shutdown(h.ctx)
		assert.ErrorIs(t, err, errOther)
		assert.ErrorIs(t, as[*stream.PoisonedError](t, err), errFault)
		assert.NotErrorIs(t, h.Err(), errOther, "it is no part of the fatal error")
	}
	for name, join := range joins {
		for kind, fatal := range map[string]func(*host) error{
			"the cause": func(*host) error { return errFault },
			"an echo":   func(h *host) error { return h.Check(errFault) },
		} {
			inEachPlace(t, name+"/"+kind, func(t *testing.T, h *host, place string) {
				if place == "handler" { // It returns no error, so it cannot be the first to report a fault.
					h.Record(errFault)
				}
				h.run(place, func() error { return join(fatal(h)) })
				delivered(t, h)
			})
		}
		for entry, give := range entries {
			if entry != "a context" { // Its cause is only a reason to skip work.
				inOneBubble(t, entry+"/"+name, func(t *testing.T) {
					h := newHost(t, false)
					give(h, join(errFault))
					delivered(t, h)
				})
			}
		}
	}
}

func TestAUsersErrorJoinedToItsStatusIsDelivered(t *testing.T) {
	for name, join := range joins {
		inOneBubble(t, name, func(t *testing.T) {
			s := newRig(t, complete, stream.Config{}).lane("s")
			s.refused()
			s.then(func(_ context.Context, status error) error { return join(status) })
			err := s.sync()
			assert.ErrorIs(t, err, errBoom)
			assert.ErrorIs(t, err, errOther)
		})
	}
}
