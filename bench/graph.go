package main

import (
	"fmt"
	"time"

	"github.com/gpusink/gpusink/cuda"
)

// graphKernels is the size of the graphs whose whole replay is timed.
const graphKernels = 200

// capture makes a graph of so many calls of step.
func (r *rig) capture(steps int, step func(*cuda.Stream)) (*cuda.Graph, error) {
	return r.dev.Capture(r.ctx, func(s *cuda.Stream) error {
		for range steps {
			step(s)
		}
		return nil
	})
}

// replays captures pairs of launches, and gives a loop that replays them.
func (r *rig) replays(pair func(*cuda.Stream)) (loop, error) {
	g, err := r.capture(graphKernels/2, pair)
	return timed(func(count int) error {
		for range count {
			r.s.Replay(g)
		}
		return r.sync()
	}), err
}

// others gives C's replay of a and b in turn, and the peer's launches of as many.
func (t *trial) others(a, b call) (c, peer loop, err error) {
	g, err := t.c.capture(t, a, b, graphKernels)
	if err != nil {
		return nil, nil, err
	}
	launches := t.peer.inTurn(a, b)
	return g.replays(), func(count int) (time.Duration, error) { return launches(count * graphKernels) }, nil
}

func (v versus) perKernel() string {
	return fmt.Sprintf("%d kernels, %s each; %.2f x as fast as gorgonia's launches", graphKernels, duration(v.ours.time/graphKernels), ratio(v.peer, v.ours))
}

func replayShort(t *trial) error {
	const length = 5 * time.Microsecond
	r, err := t.rig()
	if err != nil {
		return err
	}
	word := cuda.Upload(r.s, []int32{0})
	if err := r.sync(); err != nil {
		return err
	}
	ours, err := r.replays(func(s *cuda.Stream) {
		s.Launch(r.kernels["spin"], oneThread, cuda.Value(length))
		s.Launch(r.kernels["late_store"], oneThread, word.Out(), cuda.Value(length))
	})
	if err != nil {
		return err
	}
	c, peer, err := t.others(spinCall(length), call{"late_store", 1, []uint64{uint64(word.Addr()), uint64(length)}})
	if err != nil {
		return err
	}
	stored := r.stored(word)
	f, err := race(t.rounds, 50, contender{c, stored}, contender{peer, stored}, contender{ours, stored})
	if err != nil {
		return err
	}
	v := versus{f[0], f[1], f[2]}
	t.report(v.within(t.name, 1.05).noting("%s", v.perKernel()))
	return nil
}

func replayEmpty(t *trial) error {
	c, peer, err := t.others(noopCall, noop2Call)
	if err != nil {
		return err
	}
	contenders := []contender{{run: c}, {run: peer}}
	for _, options := range [][]cuda.DeviceOption{nil, {cuda.NoBlame()}} {
		r, err := t.rig(options...)
		if err != nil {
			return err
		}
		ours, err := r.replays(func(s *cuda.Stream) {
			s.Launch(r.kernels["noop"], oneThread)
			s.Launch(r.kernels["noop2"], oneThread)
		})
		if err != nil {
			return err
		}
		contenders = append(contenders, contender{run: ours})
	}
	f, err := race(t.rounds, 200, contenders...)
	if err != nil {
		return err
	}
	on, off := versus{f[0], f[1], f[2]}, versus{f[0], f[1], f[3]}
	t.report(on.within(t.name, 1.45).judged("gorgonia / 5", ratio(on.peer, on.ours) >= 5).noting("%s", on.perKernel()))
	t.report(off.within(t.name+" blame off", 1.10).noting("%s", off.perKernel()))
	return nil
}
