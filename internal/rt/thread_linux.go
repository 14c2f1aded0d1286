package rt

import "syscall"

// Thread identifies the caller's OS thread, and is never 0.
func Thread() uint64 { return uint64(syscall.Gettid()) }
