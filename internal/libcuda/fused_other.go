//go:build !linux || !amd64

package libcuda

// launchAndTrail is 0 where what trails a launch takes calls of its own.
var launchAndTrail uintptr
