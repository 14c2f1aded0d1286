package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/testkit/hardware"
)

// patience ends a test that hangs. No test depends on how long it is.
const patience = time.Minute

var clFinish = declare("clFinish")

func needOpenCL(t testing.TB) {
	t.Helper()
	_, _, err := findDevice(os.Getenv("OPENCL_PLATFORM"))
	if errors.As(err, new(*AbsentError)) && os.Getenv("CI") == "" {
		hardware.Missing(t, err.Error())
	}
	require.NoError(t, err)
}

// rig is a device with a queue and the kernel scale.
type rig struct {
	testing.TB
	ctx   context.Context
	dev   *Device
	q     *Queue
	scale *Kernel
}

func newRig(t testing.TB) *rig {
	t.Helper()
	needOpenCL(t)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	dev, err := Open()
	require.NoError(t, err)
	t.Cleanup(func() {
		if err := dev.Shutdown(ctx); dev.core.Err() == nil {
			assert.NoError(t, err, "at shutdown")
		}
		if note := Notes(); note != nil {
			t.Logf("the driver said: %v", note)
		}
	})
	r := &rig{TB: t, ctx: ctx, dev: dev}
	r.q, r.scale = r.queue("main"), r.build(scaleSource, "scale")
	return r
}

func (r *rig) queue(label string) *Queue {
	q, err := r.dev.NewQueue(label)
	require.NoError(r, err)
	r.Cleanup(func() { runtime.KeepAlive(q) }) // Some tests keep only its backend.
	return q
}

func (r *rig) build(source, name string) *Kernel {
	k, err := r.dev.Build(source, name)
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, k.Close()) })
	return k
}

// buffer gives a buffer that holds these values by now.
func (r *rig) buffer(label string, values ...float32) *Buffer {
	b, err := r.dev.NewBuffer(label, len(values))
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, b.Close()) })
	r.q.Write(b, values)
	require.NoError(r, r.q.Sync(r.ctx))
	return b
}

// gate gives a gate that opens when the test ends, if not before.
func (r *rig) gate() *Gate {
	g, err := r.dev.NewGate("test")
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, g.Open()) })
	return g
}

func (r *rig) read(q *Queue, b *Buffer) []float32 {
	r.Helper()
	values := make([]float32, b.bytes/floatBytes)
	require.NoError(r, q.Read(r.ctx, b, values))
	return values
}

// soon is a context whose deadline passes during a wait that cannot end.
func (r *rig) soon() context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
	r.Cleanup(cancel)
	return ctx
}

// line gives the caller's line plus delta, as errors print it.
func line(delta int) string {
	_, file, n, _ := runtime.Caller(1)
	return fmt.Sprintf("opencl/%s:%d", filepath.Base(file), n+delta)
}

func code(t testing.TB, err error) int32 {
	t.Helper()
	var e *Error
	require.ErrorAs(t, err, &e)
	return e.Code
}
