//go:build !linux

package rt

// Thread identifies the OS thread of a caller that is locked to it, and is
// never 0. The goroutine stands in for the thread here.
func Thread() uint64 { return Goroutine() }
