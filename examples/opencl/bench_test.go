package main

import (
	"errors"
	"fmt"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

const incrementSource = `kernel void increment(global float *x, float by) { x[0] += by; }`

// BenchmarkLaunch times a launch of a tiny kernel, with a wait after every so many. The bare
// side makes the same calls through the same binding, asks for no event, and waits in clFinish.
func BenchmarkLaunch(b *testing.B) {
	for _, every := range []int{1000, 100, 1} {
		b.Run(fmt.Sprintf("wait=%d/bare", every), func(b *testing.B) { timeLaunches(b, every, bare) })
		b.Run(fmt.Sprintf("wait=%d/events", every), func(b *testing.B) { timeLaunches(b, every, withEvents) })
		b.Run(fmt.Sprintf("wait=%d/gpusink", every), func(b *testing.B) { timeLaunches(b, every, followed) })
	}
}

type launcher func(r *rig, k *Kernel, x *Buffer) (launch, wait func() error)

// bareLaunch takes the place for the launch's event, or nil.
func bareLaunch(r *rig, k *Kernel, x *Buffer) func(event *uintptr) error {
	queue, items, by := r.q.backend.queue, uintptr(1), float32(1)
	return func(event *uintptr) error {
		if err := clSetKernelArg.call(k.handle, 0, word, uintptr(unsafe.Pointer(&x.handle))); err != nil {
			return err
		}
		if err := clSetKernelArg.call(k.handle, 1, floatBytes, uintptr(unsafe.Pointer(&by))); err != nil {
			return err
		}
		return clEnqueueNDRangeKernel.call(queue, k.handle, 1, 0, uintptr(unsafe.Pointer(&items)), 0, 0, 0, uintptr(unsafe.Pointer(event)))
	}
}

func bare(r *rig, k *Kernel, x *Buffer) (launch, wait func() error) {
	enqueue := bareLaunch(r, k, x)
	return func() error { return enqueue(nil) }, func() error { return clFinish.call(r.q.backend.queue) }
}

// withEvents does the least that tells which launch failed.
func withEvents(r *rig, k *Kernel, x *Buffer) (launch, wait func() error) {
	enqueue := bareLaunch(r, k, x)
	var events []uintptr
	launch = func() error {
		events = append(events, 0)
		return enqueue(&events[len(events)-1])
	}
	return launch, func() error {
		err := clFinish.call(r.q.backend.queue)
		for _, event := range events {
			c := command{event: event}
			c.status, c.err = commandStatus(event)
			err = errors.Join(err, c.failure(), clReleaseEvent.call(event))
		}
		events = events[:0]
		return err
	}
}

func followed(r *rig, k *Kernel, x *Buffer) (launch, wait func() error) {
	return func() error {
		r.q.Launch(k, 1, 0, x.InOut(), Float(1))
		return nil // The wait has its error.
	}, func() error { return r.q.Sync(r.ctx) }
}

func timeLaunches(b *testing.B, every int, prepare launcher) {
	r := newRig(b)
	x := r.buffer("count", 0)
	launch, wait := prepare(r, r.build(incrementSource, "increment"), x)
	run := func(n int) {
		for i := 1; i <= n; i++ {
			err := launch()
			if err == nil && (i%every == 0 || i == n) {
				err = wait()
			}
			if err != nil {
				b.Fatal(err)
			}
		}
	}
	const warmUp = 1000
	run(warmUp)
	b.ReportAllocs()
	b.ResetTimer()
	run(b.N)
	b.StopTimer()
	const mostCounted = 1 << 24 // A float32 counts no further.
	require.Equal(b, []float32{float32(min(warmUp+b.N, mostCounted))}, r.read(r.q, x), "launches that ran")
}
