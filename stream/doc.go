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

// docs/contributing/design.md follows a launch, a late failure and a shutdown, and has a glossary.
// Each job has a type that owns its fields:
//
//	job       is a submission: submit.go takes or refuses it, and issue.go calls the backend.
//	queue     is the right to use a backend, and its order after other streams.
//	journal   is the unretired work. late.go fails it after all, with what was computed from it.
//	polls     finds out how far a queue has got, for a waiter or for the device's poller.
//	Data      is memory, with its marks and the host's claims on it.
//	failures  keeps what has failed for the synchronization points, and tells each waiter.
//	barrier   is the waiter of a synchronization point.
//
// Locks are taken in this order:
//
//  1. A group's lock or a communicator's.
//  2. A stream's queue lock. It is held across backend calls that can block, so a poll only
//     ever tries it, and marks and waits for work never need it. Its holder only ever tries
//     another stream's.
//  3. Device.mu, which guards all state of the device, its streams and its data. Nobody
//     holds two devices' at once. A queue lock is a wait.Turn that it guards, so a goroutine takes
//     a free one under Device.mu, and lets go of Device.mu to wait for one that is taken.
//  4. Locks that call nothing: those of a finalizer.Queue, the caches and package wait.
//
// A function whose name ends in Locked needs Device.mu and holds it throughout. One whose
// name ends in Unlocks needs it too, but may let go midway, so its caller checks again.
// The methods of plain containers, such as those in stream/internal, rely on their owner's lock.
//
// Under Device.mu the only foreign code is the methods of a Resource, a Witness, staging memory
// and a context, and Stamped. An error's methods never run there, nor does Config.Fatal.
