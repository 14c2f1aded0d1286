// Package cuda runs work on NVIDIA GPUs and returns its failures as ordinary
// errors, with the kernel and the Go line that caused them. It loads the driver
// when a device is opened, and needs neither cgo nor the CUDA toolkit.
//
// There are two kinds of call. One that does its work now returns its error. One
// that puts work on a [Stream] returns none: its failure waits for the next
// synchronization point, which is [Stream.Sync], [Buffer.Download], [Device.Sync]
// or [Device.Shutdown]. Those return a [*SyncError], and [ResultOK] tells whether
// the call's own result is good.
//
// Failure travels with the data. Work that fails marks its outputs, work that
// reads a mark is skipped, and a download of marked data fails. A fault poisons
// the device for good: see [PoisonedError].
//
// Everything is safe for concurrent use from any goroutine. Every handle can be
// closed by hand or left to the garbage collector, even while work is using it.
package cuda
