package main

import (
	"sync/atomic"
	"testing"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

// count counts the calls of functions of up to two arguments, for the rest of the process.
func count(functions ...*function) *atomic.Int32 {
	calls := new(atomic.Int32)
	for _, f := range functions {
		address := f.address
		f.address = purego.NewCallback(func(a, b uintptr) uintptr {
			calls.Add(1)
			result, _, _ := purego.SyscallN(address, a, b)
			return result
		})
	}
	return calls
}

func TestWorkEndsAtASynchronizationPoint(t *testing.T) {
	needOpenCL(t)
	isolate.Run(t, func() {
		needOpenCL(t)
		waits := count(clWaitForEvents)
		r := newRig(t)
		x := r.buffer("x", 1)
		before := waits.Load()
		assert.Equal(t, []float32{1}, r.read(r.q, x))
		assert.Greater(t, waits.Load(), before)
	})
}

func TestOnlyEventsAreReleasedWhileACommandWaitsAtAGate(t *testing.T) {
	needOpenCL(t)
	isolate.Run(t, func() {
		needOpenCL(t)
		released := count(clReleaseMemObject, clReleaseKernel, clReleaseProgram, clReleaseCommandQueue, clReleaseContext)
		r := newRig(t)
		x, y, idle := r.buffer("x", 1), r.buffer("y", 0), r.buffer("idle", 0)
		queue, err := r.dev.newBackend()
		require.NoError(t, err)
		first, second, _ := r.gate(), r.gate(), r.gate()
		r.q.Launch(r.scale, 1, 0, x.In(), y.Out(), Float(2), first.Wait())
		r.q.Launch(r.scale, 1, 0, x.In(), y.Out(), Float(3), second.Wait())
		before := released.Load()

		bad, err := r.dev.Adopt("bad", 0, 1)
		at := line(-1)
		require.NoError(t, err)
		require.NoError(t, bad.Close())
		require.NoError(t, idle.Close())
		require.NoError(t, r.build(scaleSource, "scale").Close())
		require.NoError(t, queue.Close())
		require.NoError(t, first.Open())
		assert.Equal(t, before, released.Load())

		require.NoError(t, second.Open())
		assert.Equal(t, before+5, released.Load(), "two buffers, a kernel, its program and a queue")
		assert.ErrorContains(t, r.dev.Sync(r.ctx), at)
	})
}
