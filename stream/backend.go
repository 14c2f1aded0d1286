package stream

import (
	"log/slog"

	"github.com/gpusink/gpusink/internal/report"
)

// Backend is one queue of work that runs in order, such as a CUDA stream. The order holds
// across a failure too: later work may fail with it, but must not overtake earlier work.
// Package streamtest checks a Backend against the rules in this file.
//
// NewMarker, a marker's Place, and the optional methods other
// than Stamped never overlap each other or an issue function of the same
// stream. All calls run under [Config.Bind], but for a fast path: the issue function
// of work whose [Kind] is not [Call], and what is queued with it, run on the caller's
// thread as it is.
//
// A Backend may also be an [Orderer], an [Idler], a [Stamper], a [Notifier] or
// an [Admitter]. If it is an [io.Closer], it is closed once the stream is closed
// and its work has ended.
type Backend interface {
	// NewMarker makes a marker for this queue. The stream reuses its markers.
	NewMarker() (Marker, error)
}

// Marker is a position in a queue, such as a CUDA event.
//
// Unless the device is [Config.Sticky], a marker is placed right behind each
// submission, and answers for its work, even if it failed before Place was called. Every one
// is asked, oldest first. A marker may also be placed with no new work before it.
type Marker interface {
	// Place moves the marker behind everything that is in the queue now. That work must
	// then finish with no further call but Reached, so a queue that holds work back has to
	// be flushed by Place or by Reached. Place does not wait for the work.
	//
	// A marker is placed many times, and forgets its last position each time. It is never
	// placed while a Reached or an After is using it. It may be placed again before it was
	// seen to be reached, and that must not move a wait that After has already queued.
	Place() error

	// Reached reports whether everything before the marker has finished. It is called only
	// after a Place that succeeded, perhaps from several goroutines at once. It must not
	// wait. Of this package it may call only Record, Check, Err, Usable and Stats.
	//
	// With an error, its bool is ignored. The error means one of three things.
	//   - An error made by [Failed] says that the work has ended and failed, and that the
	//     device lives.
	//   - An error that [Config.Fatal] accepts says that the device is dead.
	//   - Any other error says that the poll failed, and the marker is asked again. After
	//     two seconds with no answer, the stream is given up and what its work uses is leaked.
	//
	// Once a marker has given true, or either of the first two errors, it must give that
	// answer until it is placed again. Only a fatal error may replace it. Other markers
	// need not repeat a failure, unless the device is [Config.Sticky].
	Reached() (bool, error)

	// Close destroys the marker. It is called once, when no other call is using it.
	Close() error
}

// Failed makes the error with which [Marker.Reached] says that the work just before the
// marker has ended and failed, on a device that lives. That work is named at the next
// synchronization point. Its outputs are marked, with all that was computed from them on
// any stream. Earlier work and independent later work stay good. Failed(nil) is nil.
func Failed(cause error) error {
	if cause == nil {
		return nil
	}
	return &failedWork{report.Safe(cause)}
}

type failedWork struct{ cause error }

func (e *failedWork) Error() string        { return report.Text(e.cause) }
func (e *failedWork) Unwrap() error        { return e.cause }
func (e *failedWork) LogValue() slog.Value { return report.Log(e) }

// Orderer is a Backend whose queue can wait for another's. Without it, work that
// depends on another stream's waits in Submit.
type Orderer interface {
	// After makes later work wait for the current position of m, a marker from
	// another backend of the same device. It does not wait itself, and flushes m's queue if
	// the driver needs that. If work before m fails, the later work may fail too. Even
	// if the wait itself fails, no later work may overtake the work before m.
	After(m Marker) error
}

// Idler is a Backend that can tell, without waiting, whether its queue is empty.
// An exclusive stream of a [Config.Sticky] device then needs no marker to be waited for. An error
// that matches [errors.ErrUnsupported] makes it use markers instead, and is not reported.
type Idler interface {
	Idle() (bool, error)
}

// Stamper is a Backend with a progress word: memory that the queue writes a number to,
// and that stays readable after a fault. Each such write is called a stamp. It narrows a
// stream's suspects to 16 however late the last poll was.
type Stamper interface {
	// Stamp queues a write of n to the word, which starts as 0. An error that
	// matches [errors.ErrUnsupported] turns stamping off and is not reported.
	Stamp(n uint32) error
	// Stamped reads the word. It must not call the driver or this package, or wait.
	Stamped() uint32
}

// Notifier is a Backend that can signal from its driver's thread. A long wait on
// an exclusive stream then polls less and still ends promptly.
type Notifier interface {
	// Notify calls signal once everything in the queue has finished or failed.
	// signal never blocks and runs no user code. An error that matches
	// [errors.ErrUnsupported] turns signals off and is not reported.
	Notify(signal func()) error
}

// Admitter is a Backend whose queue sometimes must not be touched, as while its
// owner is capturing it into a graph.
type Admitter interface {
	// Admit is asked before anything is put in the queue, and refuses by failing.
	Admit() error
}

// Resource is something that must outlive the work that uses it. A
// *finalizer.Resource is one. Its methods are called with the device's lock
// held: they must not wait or call this package.
type Resource interface {
	// Retain puts off the release, or reports false if the resource is closed.
	Retain() bool
	// Release ends one Retain.
	Release()
}
