package main

import (
	"errors"
	"slices"
	"time"

	"github.com/gpusink/gpusink/cuda"
)

const unmapped = uint64(16)

// noticeFault gives the worst of its rounds. A delay below zero means that gpusink
// asked the driver before C did.
func noticeFault(t *trial) error {
	var delays []time.Duration
	for range t.slowRounds() {
		delay, err := spawn[time.Duration](t.ctx, task{})
		if err != nil {
			return err
		}
		delays = append(delays, delay)
	}
	worst := slices.Max(delays)
	t.report(row{name: t.name + " fault, no sync", ours: duration(worst)}.
		judged("50ms", worst <= 50*time.Millisecond).noting("by round %v", delays))
	return nil
}

// notice is the time from C first seeing a fault to the device's channel closing.
// The launch is alone in flight, which is when the watcher polls least.
func (r *rig) notice() (time.Duration, error) {
	c, err := openNative()
	if err != nil {
		return 0, err
	}
	var handle uintptr // good for as long as r.s is open
	r.s.Run("take the handle", func(n cuda.Native) error {
		handle = n.Stream
		return nil
	})
	if err := r.sync(); err != nil {
		return 0, err
	}
	noticed := make(chan time.Time, 1)
	go func() {
		<-r.dev.Poisoned()
		noticed <- time.Now()
	}()
	r.s.Launch(r.kernels["store"], oneThread, cuda.Value(unmapped))
	reported, err := c.awaitFault(handle, patience/3)
	if err != nil {
		return 0, err
	}
	select {
	case at := <-noticed:
		return at.Sub(reported), nil
	case <-r.ctx.Done():
		return 0, errors.New("the fault was never noticed")
	}
}
