package main

import (
	"errors"
	"fmt"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
	"github.com/gpusink/gpusink/stream"
)

func (r *rig) onGPU() bool {
	const deviceType, gpu = 0x1000, 4
	var kind uint64
	require.NoError(r, clGetDeviceInfo.call(r.dev.id, deviceType, 8, uintptr(unsafe.Pointer(&kind)), 0))
	return kind&gpu != 0
}

// strayKernel takes scale's arguments, and stores to an address that is not mapped.
func (r *rig) strayKernel() *Kernel {
	if !r.onGPU() {
		r.Skipf("%s is no GPU, so a bad address would kill the process", r.dev.Name())
	}
	return r.build(`kernel void stray(global const float *x, global float *y, float a) {
		*(volatile global float *)(size_t)(16 * a) = x[0];
	}`, "stray")
}

func TestABadAddressPoisonsTheDevice(t *testing.T) {
	needOpenCL(t)
	hardware.TakeTurn(t)
	isolate.Run(t, func() {
		r := newRig(t)
		stray, other, x, y := r.strayKernel(), r.queue("other"), r.buffer("x", 1), r.buffer("y", 0)
		r.q.Launch(stray, 1, 0, x.In(), y.Out(), Float(1))
		at, synced := line(-1), r.q.Sync(r.ctx)
		read := other.Read(r.ctx, x, []float32{0})
		t.Logf("on %s\nSync: %v\nRead: %v\nShutdown: %v", r.dev.Name(), synced, read, r.dev.Shutdown(r.ctx))
		assert.ErrorContains(t, synced, at)
		assert.ErrorAs(t, synced, new(*stream.PoisonedError))
		assert.ErrorAs(t, read, new(*stream.PoisonedError))
	})
}

// TestWhatTheDriverDoes logs the driver's own statuses around a failed kernel, with package
// stream left out. It checks what the backend rests on: polling alone finds the failure, and
// isFatal accepts that status just if the context is lost.
func TestWhatTheDriverDoes(t *testing.T) {
	needOpenCL(t)
	t.Run("failed gate", func(t *testing.T) {
		isolate.Run(t, func() {
			r := newRig(t)
			observe(r, r.scale, (*Gate).Fail)
		})
	})
	t.Run("bad address", func(t *testing.T) {
		hardware.TakeTurn(t)
		isolate.Run(t, func() {
			r := newRig(t)
			observe(r, r.strayKernel(), (*Gate).Open)
		})
	})
}

// observer makes bare calls, and logs each with its time and status.
type observer struct {
	*rig
	start    time.Time
	commands []*command
}

type command struct {
	name, last string
	event      uintptr
	status     int32
	err        error
}

func (o *observer) log(what string, err error) error {
	o.Helper()
	o.Logf("%9.3f ms  %s: %v", time.Since(o.start).Seconds()*1000, what, err)
	if note := Notes(); note != nil {
		o.Logf("              the context's callback: %v", note)
	}
	return err
}

// follow takes the event of the command that was just enqueued.
func (o *observer) follow(name string, b *backend, err error) *command {
	o.Helper()
	c := &command{name: name, event: b.last, err: o.log("enqueue "+name, err)}
	if b.last = 0; err == nil {
		o.commands = append(o.commands, c)
	}
	return c
}

// poll logs each change of status until all commands have ended, or for five seconds.
func (o *observer) poll() {
	o.Helper()
	for deadline, busy := time.Now().Add(5*time.Second), true; busy && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		busy = false
		for _, c := range o.commands {
			c.status, c.err = commandStatus(c.event)
			if now := fmt.Sprintf("%s has status %d; the query's error", c.name, c.status); now+fmt.Sprint(c.err) != c.last {
				c.last = now + fmt.Sprint(o.log(now, c.err))
			}
			busy = busy || c.err == nil && c.status > complete
		}
	}
}

func (c *command) failure() error {
	if c.err == nil && c.status < complete {
		return &Error{Code: c.status}
	}
	return c.err
}

func observe(r *rig, guilty *Kernel, end func(*Gate) error) {
	r.Logf("on %s; status 3 is queued, 2 submitted, 1 running and 0 complete", r.dev.Name())
	create := func() uintptr {
		handle, err := clCreateBuffer.create(r.dev.context, readWrite, floatBytes, 0)
		require.NoError(r, err)
		return handle
	}
	x, y := create(), create()
	first, other := r.q.backend, r.queue("other").backend
	gate, err := r.dev.NewGate("test")
	require.NoError(r, err)
	o := &observer{rig: r, start: time.Now()}
	launch := func(name string, b *backend, k *Kernel, gates ...Arg) *command {
		r.Helper()
		args := append(gates, Arg{value: uint64(x), size: word}, Arg{value: uint64(y), size: word}, Float(1))
		return o.follow(name, b, k.enqueue(b, 1, 0, args))
	}
	flush := func() {
		r.Helper()
		_ = o.log("flush both queues", errors.Join(clFlush.call(first.queue), clFlush.call(other.queue)))
	}

	launch("the kernel before", first, r.scale)
	failed := launch("the guilty kernel", first, guilty, gate.Wait())
	launch("the kernel behind", first, r.scale)
	o.follow("the marker behind", first, first.enqueue(clEnqueueMarkerWithWaitList, 0))
	flush()
	_ = o.log("end the gate", end(gate))
	o.poll()
	polled := failed.failure()

	launch("a later kernel", first, r.scale)
	o.follow("a later marker", first, first.enqueue(clEnqueueMarkerWithWaitList, 0))
	elsewhere := launch("a kernel on another queue", other, r.scale)
	flush()
	o.poll()
	_ = o.log("finish the first queue", clFinish.call(first.queue))
	finished := o.log("finish the other queue", clFinish.call(other.queue))
	o.poll()
	var value float32
	read := o.log("a blocking read", clEnqueueReadBuffer.call(other.queue, x, 1, 0, floatBytes, uintptr(unsafe.Pointer(&value)), 0, 0, 0))
	_ = o.log("release the buffers", errors.Join(clReleaseMemObject.call(x), clReleaseMemObject.call(y)))
	for _, c := range o.commands {
		_ = o.log("release the event of "+c.name, clReleaseEvent.call(c.event))
	}
	_ = o.log("release the kernels", errors.Join(guilty.Close(), r.scale.Close()))
	fresh, err := Open()
	if o.log("make a new context", err) == nil {
		_ = o.log("release it", fresh.Shutdown(r.ctx))
	}
	_ = o.log("release the queues and the context", r.dev.Shutdown(r.ctx))

	require.Error(r, polled, "polling alone did not find the failure")
	lost := errors.Join(elsewhere.failure(), finished, read)
	assert.Equal(r, lost != nil, isFatal(polled), "isFatal(%v), where the other queue gave: %v", polled, lost)
}
