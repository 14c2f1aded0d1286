package hardware

import (
	"syscall"
	"testing"
	"unsafe"
)

// CheckSignalHandlers fails the test for each signal whose handler lacks SA_ONSTACK.
// The next such signal would kill a Go process.
func CheckSignalHandlers(t testing.TB, signals ...syscall.Signal) {
	t.Helper()
	const onStack, maskSize = 0x08000000, 8
	for _, sig := range signals {
		var action struct{ handler, flags, restorer, mask uint64 }
		_, _, errno := syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(sig), 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0)
		if errno != 0 {
			t.Fatalf("read the handler of %v: %v", sig, errno)
		}
		if installed := action.handler > 1; installed && action.flags&onStack == 0 { // 0 is the default, 1 ignores
			t.Errorf("the handler of %v lacks SA_ONSTACK", sig)
		}
	}
}
