package nvrtc

import (
	"syscall"
	"unsafe"
)

// A sigaction has room for the kernel's struct, which is only ever handed back.
type sigaction [8]uint64

// keepingSignals runs fn, then puts back the signal handlers that NVRTC touches.
func keepingSignals(fn func()) {
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGXFSZ} {
		var saved sigaction
		if swapSigaction(sig, nil, &saved) {
			defer swapSigaction(sig, &saved, nil)
		}
	}
	fn()
}

func swapSigaction(sig syscall.Signal, set, old *sigaction) bool {
	const maskSize = 8
	_, _, errno := syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(old)), maskSize, 0, 0)
	return errno == 0
}
