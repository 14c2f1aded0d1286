package nccl

import (
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
)

// A handler without SA_ONSTACK makes the next such signal kill a Go process.
func TestNCCLLeavesGosSignalHandlers(t *testing.T) {
	onGPU(t, func(r *rig) {
		c := must(Join(r.ctx, r.dev, must(NewID())(r), 0, 1))(r)
		out := cuda.AllocOn[float32](r.s, 4)
		AllReduce(c, r.s, out, cuda.Upload(r.s, filled(1, 4)), Sum)
		assert.Equal(r, filled(1, 4), r.download(out))
		require.NoError(r, r.dev.Shutdown(r.ctx))

		for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGSEGV, syscall.SIGURG, syscall.SIGPIPE} {
			const onStack, maskSize = 0x08000000, 8
			var action struct{ handler, flags, restorer, mask uint64 }
			_, _, errno := syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(sig), 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0)
			require.Zero(r, errno)
			if action.handler > 1 { // neither default nor ignored
				assert.NotZero(r, action.flags&onStack, sig)
			}
		}
	})
}
