package main

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
)

const incrementSource = `kernel void increment(global float *x, float by) { x[0] += by; }`

// BenchmarkLaunch times launches of a tiny kernel, with a wait after every so many. One
// iteration gives each side a round in turn, so that a busy machine slows them alike. The
// figures are the median time of a launch, and the median of the rounds' ratios to bare.
func BenchmarkLaunch(b *testing.B) {
	for _, every := range []int{1000, 100, 1} {
		b.Run(fmt.Sprint("wait=", every), func(b *testing.B) {
			r := newRig(b)
			k := r.build(incrementSource, "increment")
			sides := []*side{newSide(r, k, "bare", bare), newSide(r, k, "events", withEvents), newSide(r, k, "gpusink", followed)}
			for b.Loop() {
				for _, s := range sides {
					s.times = append(s.times, s.round(every))
				}
			}
			b.ReportMetric(0, "ns/op")
			for _, s := range sides {
				ratios := slices.Clone(s.times)
				for i := range ratios {
					ratios[i] /= sides[0].times[i]
				}
				b.ReportMetric(median(s.times), s.name+"-ns/launch")
				if s != sides[0] {
					b.ReportMetric(median(ratios), s.name+"/bare")
				}
			}
		})
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

type side struct {
	*rig
	name         string
	count        *Buffer
	launch, wait func() error
	times        []float64
}

func newSide(r *rig, k *Kernel, name string, prepare launcher) *side {
	s := &side{rig: r, name: name, count: r.buffer(name, 0)}
	s.launch, s.wait = prepare(r, k, s.count)
	s.round(launchesPerRound) // The driver compiles at the first launch.
	return s
}

const launchesPerRound = 1000

// round gives the nanoseconds of one launch, and checks that every launch ran.
func (s *side) round(every int) float64 {
	s.q.Write(s.count, []float32{0})
	require.NoError(s, s.q.Sync(s.ctx))
	start := time.Now()
	for i := 1; i <= launchesPerRound; i++ {
		err := s.launch()
		if err == nil && i%every == 0 {
			err = s.wait()
		}
		if err != nil {
			s.Fatal(err)
		}
	}
	took := time.Since(start)
	require.Equal(s, []float32{launchesPerRound}, s.read(s.q, s.count))
	return float64(took.Nanoseconds()) / launchesPerRound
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

// bare uses the same binding, asks for no event, and waits in clFinish.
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
