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

// The life of a piece of work is told in docs/design.md, which also has a glossary.
// It passes through these files in turn:
//
//	submit.go   is the only way in. It takes the queue lock, and refuses or skips the work.
//	order.go    makes the queue wait for conflicting work on other streams.
//	issue.go    enters the work in the journal, and calls the backend.
//	markers.go  keeps the markers and stamps that show how far the queue has got.
//	poll.go     finds out that the work has ended, for a waiter (wait.go) or for poller.go.
//	journal.go  retires it, once the work that it follows is retired and source.go has asked.
//	witness.go  asks, just before that, whether it failed.
//	late.go     fails it after all, with everything that was computed from it.
//	failures.go keeps the failures, and tells those who are waiting.
//	sync.go     waits for it, and drains the failures.
//
// What work uses is in use.go, data.go, parts.go and marks.go. After a fault, fault.go
// poisons the device, suspects.go picks the suspects and poisoned.go describes them.
//
// Locks are taken in this order:
//
//  1. A group's lock or a communicator's.
//  2. A stream's queue lock. It is held across backend calls that can block, so a poll only
//     ever tries it, and marks and waits for work never need it. Its holder only ever tries
//     another stream's.
//  3. Device.mu, which guards all state of the device, its streams and its data. Nobody
//     holds two devices' at once. A queue lock is a field that it guards, so a goroutine takes
//     a free one under Device.mu, and lets go of Device.mu to wait for one that is taken.
//  4. Locks that call nothing: those of a finalizer.Queue, the caches and package wait.
//
// A function whose name ends in Locked needs Device.mu and holds it throughout. One whose
// name ends in Unlocks needs it too, but may let go midway, so its caller checks again.
// The methods of plain containers, such as ring and part, rely on their owner's lock.
//
// Under Device.mu the only foreign code is a Resource's and a Piece's methods, Stamped,
// and a context's methods. An error's methods never run there, nor does Config.Fatal.
