package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/gpusink/gpusink/cuda"
)

// patience ends a case that hangs. None should need half of it.
const patience = 30 * time.Second

// benchmark is a case. It may give several rows, whose names start with its own.
type benchmark struct {
	name string
	run  func(*trial) error
}

var benchmarks = []benchmark{
	{"launch/saxpy", launchSaxpy},
	{"launch/empty", launchEmpty},
	{"launch/20us", launchShort},
	{"run/empty", runEmpty},
	{"run/saxpy", runSaxpy},
	{"graph/5us", replayShort},
	{"graph/empty", replayEmpty},
	{"graph/host", replayHostCost},
	{"check/gather", checkedGather},
	{"check/launch", checkedLaunch},
	{"check/million", millionFailures},
	{"sync/launch", launchAndSync},
	{"sync/5ms", syncLateness},
	{"sync/cpu", waitingCPU},
	{"alloc/4MiB", allocate},
	{"copy/4KiB", func(t *trial) error { return copies(t, 4<<10) }},
	{"copy/256MiB", func(t *trial) error { return copies(t, 256<<20) }},
	{"parallel", manyGoroutines},
	{"collect", collectUnderKernel},
	{"notice", noticeFault},
	{"scale/launches", manyLaunches},
	{"scale/streams", manyStreams},
	{"scale/buffers", manyBuffers},
}

// trial is one run of a case.
type trial struct {
	ctx      context.Context
	name     string
	rounds   int
	baseline baseline
	c        *native
	peer     *peer
	report   func(row)
	cleanups []func() error
}

// slowRounds is for cases in which a round takes a large part of a second.
func (t *trial) slowRounds() int { return (t.rounds + 2) / 3 }

// closeRounds is for cases whose targets leave less room than rounds differ by.
func (t *trial) closeRounds() int { return 5 * t.rounds }

func (t *trial) cleanup(fn func() error) { t.cleanups = append(t.cleanups, fn) }

// rig opens a device for this case alone, so that no case inherits another's state.
func (t *trial) rig(options ...cuda.DeviceOption) (*rig, error) {
	r, err := openRig(t.ctx, options...)
	if err == nil {
		t.cleanup(func() error { return r.dev.Shutdown(t.ctx) })
	}
	return r, err
}

// perform runs a case and cleans up. It returns even if the case panics or hangs.
func (t *trial) perform(run func(*trial) error) error {
	var cancel context.CancelFunc
	t.ctx, cancel = context.WithTimeout(context.Background(), patience)
	defer cancel()
	runtime.GC()
	done := make(chan error, 1)
	go func() {
		defer func() {
			if p := recover(); p != nil {
				done <- fmt.Errorf("panic: %v\n%s", p, debug.Stack())
			}
		}()
		errs := []error{run(t)}
		for _, fn := range slices.Backward(t.cleanups) {
			errs = append(errs, fn())
		}
		done <- errors.Join(errs...)
	}()
	select {
	case err := <-done:
		return err
	case <-time.After(patience + 2*time.Second):
		return fmt.Errorf("still running after %v, and may disturb the later cases", patience)
	}
}
