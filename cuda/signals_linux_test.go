package cuda_test

import (
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/hardware"
	"github.com/gpusink/gpusink/internal/isolate"
)

// A handler without SA_ONSTACK makes the next such signal kill a Go process, and
// NVIDIA's compilers are known to reinstall handlers without it.
func TestTheDriverLeavesGosSignalHandlers(t *testing.T) {
	hardware.Driver(t)
	isolate.Run(t, func() {
		saxpy(onGPU(t))
		for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGSEGV, syscall.SIGURG, syscall.SIGXFSZ} {
			const onStack, maskSize = 0x08000000, 8
			var action struct{ handler, flags, restorer, mask uint64 }
			_, _, errno := syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(sig), 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0)
			require.Zero(t, errno)
			if action.handler > 1 { // neither default nor ignored
				assert.NotZero(t, action.flags&onStack, sig)
			}
		}
	}, "CUDA_CACHE_DISABLE=1")
}
