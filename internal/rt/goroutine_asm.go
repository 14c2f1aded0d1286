//go:build amd64 || arm64

package rt

// Goroutine tells the caller from every other goroutine that is alive, and is never 0.
// It is the address of the runtime's record, so a later goroutine may have the same.
func Goroutine() uint64
