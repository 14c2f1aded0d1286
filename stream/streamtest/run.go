package streamtest

import (
	"errors"
	"testing"
	"time"

	"github.com/gpusink/gpusink/internal/testkit/isolate"
	"github.com/gpusink/gpusink/stream"
)

// Subject is a device whose backends are to be checked. Its functions run under
// Config.Bind, and not on the test's goroutine.
type Subject struct {
	// Config is what the library gives to [stream.NewDevice].
	Config stream.Config
	// NewBackend makes an empty queue. The suite closes it, if it is an [io.Closer].
	NewBackend func() (stream.Backend, error)

	// Hold queues one piece of work on b, just as the library would, and adds no flush.
	// The work does not end until release is called, and then succeeds.
	Hold func(b stream.Backend) (release func() error, err error)
	// Fail is like Hold, but the work then fails on a device that lives. It is optional.
	Fail func(b stream.Backend) (release func() error, err error)
	// Fault is like Hold, but the work then kills the device. It is optional.
	Fault func(b stream.Backend) (release func() error, err error)
}

// Run checks each rule of the contract of [stream.Backend] in a subtest, on a Subject that
// it gets from open. A failure states the rule and what the backend did. A rule is skipped
// if the backend lacks its optional interface, or the Subject its kind of work.
//
// If something has not happened after 10 s, that rule fails and the rest are not tried, since each would wait as long.
//
// The rule about faults runs in a new process, which runs the calling test again.
func Run(t *testing.T, open func(*testing.T) Subject) {
	t.Helper()
	run(t, open, 10*time.Second)
}

func run(t *testing.T, open func(*testing.T) Subject, patience time.Duration) {
	t.Helper()
	var err error
	for _, r := range rules {
		t.Run(r.name, func(t *testing.T) {
			s := open(t)
			check := func() {
				var skipped string
				switch skipped, err = r.check(s, patience); {
				case err != nil:
					t.Errorf("streamtest: %v", err)
				case skipped != "":
					t.Skip(skipped)
				}
			}
			if r.kills && s.Fault != nil {
				isolate.Run(t, check)
			} else {
				check()
			}
		})
		if errors.As(err, new(stuck)) {
			t.Fatal("streamtest: the later rules were not tried")
		}
	}
}
