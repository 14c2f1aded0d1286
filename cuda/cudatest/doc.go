// Package cudatest tests code that uses package cuda, with or without a GPU.
//
// [New] gives a test a device: a simulated one in pure Go, which the race detector
// sees through, or the real one. The simulated device runs kernels written in Go,
// bound by name to the entries of real PTX or of a module from [Declare].
//
// On either device a test can make calls fail with [Rig.Inject], stop a stream with
// [Rig.Hold] and force collection with [Rig.Collect]. When it ends, it fails for
// each error that nobody received and each resource that nobody closed.
//
// [Sweep] fails every driver call of a function in turn. [Isolate] gives a test that
// kills a real GPU a process of its own.
package cudatest
