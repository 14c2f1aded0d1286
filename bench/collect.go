package main

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/finalizer"
)

const longKernel = 200 * time.Millisecond

// collectUnderKernel gives the worst launch of all rounds. C frees nothing, and so
// shows the machine's own noise.
func collectUnderKernel(t *trial) error {
	r, err := t.rig()
	if err != nil {
		return err
	}
	busy, err := r.dev.NewStream()
	if err != nil {
		return err
	}
	c, err := t.c.streams(t, 2)
	if err != nil {
		return err
	}
	// A first launch sets things up, which is not the delay in question.
	if _, err := c.worstLaunch(time.Millisecond); err != nil {
		return err
	}
	busy.Launch(r.kernels["spin"], oneThread, cuda.Value(time.Millisecond))
	r.launchNoops(1000)
	if err := r.dev.Sync(r.ctx); err != nil {
		return err
	}

	var floor, worst []time.Duration
	for range t.slowRounds() {
		quiet, err := c.worstLaunch(longKernel)
		if err != nil {
			return err
		}
		delay, err := r.worstLaunch(busy)
		if err != nil {
			return err
		}
		floor, worst = append(floor, quiet), append(worst, delay)
	}
	line := row{name: t.name + " worst launch", c: duration(slices.Max(floor)), ours: duration(slices.Max(worst))}
	t.report(line.judged("under 1ms", slices.Max(worst) < time.Millisecond).noting("by round %v; C frees nothing", worst))
	return nil
}

// worstLaunch is the longest Launch while garbage is collected under a kernel on busy.
func (r *rig) worstLaunch(busy *cuda.Stream) (worst time.Duration, err error) {
	live := r.dev.Stats().Live
	garbage, err := r.litter()
	if err != nil {
		return 0, err
	}
	start := time.Now()
	busy.Launch(r.kernels["spin"], oneThread, cuda.Value(longKernel))
	runtime.KeepAlive(garbage)

	var collectedAfter time.Duration
	collected := make(chan error, 1)
	go func() {
		err := r.collectDownTo(live)
		collectedAfter = time.Since(start)
		collected <- err
	}()
	noop, launches := r.kernels["noop"], 0
	for ; time.Since(start) < longKernel && err == nil; launches++ {
		before := time.Now()
		r.s.Launch(noop, oneThread)
		worst = max(worst, time.Since(before))
		err = r.sync() // or the stream's bound would be what delays it
	}
	if err := errors.Join(err, <-collected, r.dev.Sync(r.ctx)); err != nil {
		return 0, err
	}
	// A good figure means nothing unless the launches and the releases overlapped.
	if worst < time.Millisecond && (collectedAfter > longKernel || launches < 100) {
		return 0, fmt.Errorf("inconclusive: %d launches, and the releases took %v", launches, collectedAfter)
	}
	return worst, nil
}

type garbage struct {
	buffers []*cuda.Buffer[byte]
	pinned  []*cuda.Pinned[byte]
	modules []*cuda.Module
}

// litter makes resources of each kind, and uses them.
func (r *rig) litter() (*garbage, error) {
	const length = 1 << 20
	g := new(garbage)
	for range 16 {
		pinned, err := cuda.AllocPinned[byte](r.ctx, r.dev, length)
		if err != nil {
			return nil, err
		}
		buffer := cuda.AllocOn[byte](r.s, length)
		cuda.Copy(r.s, buffer, pinned)
		g.buffers, g.pinned = append(g.buffers, buffer), append(g.pinned, pinned)
	}
	for range 4 {
		module, err := r.dev.LoadModule(r.ctx, []byte(smallPTX))
		if err != nil {
			return nil, err
		}
		kernel, err := module.Kernel("noop2")
		if err != nil {
			return nil, err
		}
		r.s.Launch(kernel, oneThread)
		g.modules = append(g.modules, module)
	}
	return g, r.sync()
}

func (r *rig) collectDownTo(live int) error {
	for r.dev.Stats().Live > live {
		if err := finalizer.Collect(r.ctx); err != nil {
			return fmt.Errorf("%d resources were not released: %w", r.dev.Stats().Live-live, err)
		}
		time.Sleep(5 * time.Millisecond) // the releases are on a goroutine of their own
	}
	return nil
}
