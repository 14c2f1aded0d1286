package cuda_test

import (
	"syscall"
	"testing"

	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

// NVIDIA's compilers are known to reinstall handlers without SA_ONSTACK.
func TestTheDriverLeavesGosSignalHandlers(t *testing.T) {
	hardware.Driver(t)
	isolate.Run(t, func() {
		saxpy(onGPU(t))
		hardware.CheckSignalHandlers(t, syscall.SIGINT, syscall.SIGTERM, syscall.SIGSEGV, syscall.SIGURG, syscall.SIGXFSZ)
	}, "CUDA_CACHE_DISABLE=1")
}
