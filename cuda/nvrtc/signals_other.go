//go:build !linux

package nvrtc

// keepingSignals runs fn. On Windows, Go does not use C's signal handlers.
func keepingSignals(fn func()) { fn() }
