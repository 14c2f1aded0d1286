// Package streamtest tests libraries that are built on packages stream and finalizer.
//
// [Run] checks a [stream.Backend] against its contract. [Fake] is a device in pure Go
// whose work can be held, failed and faulted, for a library's tests that need no GPU.
//
// A [Rig] makes calls fail on any backend, and fails a test at its end for each error that
// nobody received and each resource that nobody closed. It also serves libraries that
// use package finalizer alone. [Sweep] fails every call of a function in turn.
package streamtest
