//go:build !amd64 && !arm64

package rt

import "runtime"

// Goroutine tells the caller from every other goroutine that is alive, and is never 0.
// Here it costs microseconds.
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
