package main

import (
	"fmt"
	"time"
	"unsafe"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/libcuda"
)

// mostRunCost is what a Run may add to the same call made bare.
const mostRunCost = 1500 * time.Nanosecond

func (r *rig) runs(fn func(cuda.Native) error, uses ...cuda.Arg) loop {
	return timed(func(count int) error {
		for range count {
			r.s.Run("library", fn, uses...)
		}
		return r.sync()
	})
}

// bareCalls calls fn on C's stream, from a thread that keeps the context current.
func (t *trial) bareCalls(drv driver.Driver, fn func(cuda.Native) error) loop {
	n := cuda.Native{Context: uintptr(unsafe.Pointer(t.c.c.context)), Stream: uintptr(unsafe.Pointer(t.c.c.stream))}
	calls := timed(func(count int) error {
		for range count {
			if err := fn(n); err != nil {
				return err
			}
		}
		return bareError("cuStreamSynchronize", drv.StreamSynchronize(driver.Stream(n.Stream)))
	})
	return func(count int) (took time.Duration, err error) {
		err = t.c.bound(func() (err error) { took, err = calls(count); return err })
		return took, err
	}
}

func aboveBare(name string, bare, ours figure) row {
	return versus{ours: ours}.row(name).judged("bare + "+duration(mostRunCost), ours.time-bare.time <= mostRunCost).withNoAllocs(ours).
		noting("%s above the bare call's %s", duration(ours.time-bare.time), duration(bare.time))
}

func runEmpty(t *trial) error {
	drv, err := libcuda.Load()
	if err != nil {
		return err
	}
	r, err := t.rig()
	if err != nil {
		return err
	}
	calls := 0
	fn := func(cuda.Native) error { calls++; return nil }
	counted := func(count int) error {
		defer func() { calls = 0 }()
		if calls != count {
			return fmt.Errorf("%d of %d calls were made", calls, count)
		}
		return nil
	}
	f, err := race(t.closeRounds(), backToBack, contender{t.bareCalls(drv, fn), counted}, contender{r.runs(fn), counted})
	if err != nil {
		return err
	}
	t.report(aboveBare(t.name, f[0], f[1]))
	return nil
}

// runSaxpy stands for a library that launches one kernel.
func runSaxpy(t *trial) error {
	drv, err := libcuda.Load()
	if err != nil {
		return err
	}
	m, err := t.sums(1)
	if err != nil {
		return err
	}
	l := t.bareLaunch(m.kernels, m.call(0))
	fn := func(n cuda.Native) error {
		l.Stream = driver.Stream(n.Stream)
		return bareError("cuLaunchKernel", drv.LaunchKernel(l))
	}
	f, err := race(t.closeRounds(), backToBack, m.checked(t.bareCalls(drv, fn)), m.checked(m.runs(fn, m.x.In(), m.ys[0].InOut())))
	if err != nil {
		return err
	}
	t.report(aboveBare(t.name, f[0], f[1]))
	return nil
}
