// Package whoami identifies the calling goroutine and thread, so that code
// about to wait can tell when it would be waiting for itself.
package whoami

import "runtime"

// Goroutine returns the caller's goroutine number, never 0. It costs
// microseconds: keep it off hot paths.
func Goroutine() uint64 {
	var buf [40]byte
	var id uint64
	for _, c := range buf[len("goroutine "):runtime.Stack(buf[:], false)] {
		if c < '0' || c > '9' {
			break
		}
		id = id*10 + uint64(c-'0')
	}
	return id
}
