// Package stream gives any asynchronous queue synchronization points: places
// where failures that had no caller come back as ordinary errors.
//
// It knows nothing of CUDA. A library gives it a [Backend] that can place a
// marker in a queue and poll it, and says in a [Config] which errors are fatal.
// It then has waits that honour a context, callbacks, blame for a fault,
// failure marks that travel with [Data], and resources held until their work ends.
//
// Work goes through [Stream.Submit], which returns no error. [Stream.Sync],
// [Stream.Read], [Device.Sync] and [Device.Shutdown] wait, and then return what
// failed as a [*SyncError].
package stream

// Backend is one queue of work that runs in order, such as a CUDA stream.
//
// Calls that touch the queue (a marker's Place, and the optional methods other
// than Stamped) never overlap each other or an issue function of the same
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
type Marker interface {
	// Place moves the marker behind everything that is in the queue now.
	Place() error
	// Reached reports whether everything before the marker has finished. It must
	// not wait, and may be called from several goroutines at once.
	Reached() (bool, error)
	// Close destroys the marker.
	Close() error
}

// Orderer is a Backend whose queue can wait for another's. Without it, work that
// depends on another stream's waits in Submit.
type Orderer interface {
	// After makes later work wait for the current position of m, a marker from
	// another backend of the same device.
	After(m Marker) error
}

// Idler is a Backend that can tell, without waiting, whether its queue is empty.
// An exclusive stream then needs no marker to be waited for.
type Idler interface {
	Idle() (bool, error)
}

// Stamper is a Backend with a progress word that stays readable after a fault.
// It narrows a stream's suspects to 16 however late the last poll was.
type Stamper interface {
	// Stamp queues a write of n to the word, which starts as 0. An error that
	// matches [errors.ErrUnsupported] turns stamping off and is not reported.
	Stamp(n uint32) error
	// Stamped reads the word. It must not call the driver or wait.
	Stamped() uint32
}

// Notifier is a Backend that can signal from its driver's thread. A long wait on
// an exclusive stream then polls less and still ends promptly.
type Notifier interface {
	// Notify calls signal once everything in the queue has finished or failed.
	// signal never blocks and runs no user code.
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
