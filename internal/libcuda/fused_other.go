//go:build !linux || !amd64

package libcuda

// launchAndRecord is 0 where the launch and the record are two calls.
var launchAndRecord uintptr
