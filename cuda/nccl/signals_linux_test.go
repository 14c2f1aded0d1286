package nccl

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
)

func TestNCCLLeavesGosSignalHandlers(t *testing.T) {
	onGPU(t, func(r *rig) {
		c := must(Join(r.ctx, r.dev, must(NewID())(r), 0, 1))(r)
		out := cuda.AllocOn[float32](r.s, 4)
		AllReduce(c, r.s, out, cuda.Upload(r.s, filled(1, 4)), Sum)
		assert.Equal(r, filled(1, 4), r.download(out))
		require.NoError(r, r.dev.Shutdown(r.ctx))

		hardware.CheckSignalHandlers(r, syscall.SIGINT, syscall.SIGTERM, syscall.SIGSEGV, syscall.SIGURG, syscall.SIGPIPE)
	})
}
