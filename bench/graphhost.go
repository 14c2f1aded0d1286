package main

import (
	"fmt"
	"runtime"
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/libcuda"
	"github.com/gpusink/gpusink/internal/cu/setup"
)

// replaysAtOnce is few enough that neither our queue nor the driver's fills up.
const replaysAtOnce = 8

// clockedDriver adds up the time inside cuGraphLaunch. Our graphs hold progress words that C's
// do not, so C's time would not tell the driver's share of a Replay.
type clockedDriver struct {
	driver.Driver
	inside time.Duration
}

func (d *clockedDriver) GraphLaunch(exec driver.GraphExec, s driver.Stream) driver.Result {
	start := time.Now()
	r := d.Driver.GraphLaunch(exec, s)
	d.inside += time.Since(start)
	return r
}

// replayCalls times Replay calls alone. It keeps two figures for each batch of them.
type replayCalls struct {
	*rig
	graph  *cuda.Graph
	clock  *clockedDriver
	shares []time.Duration // Each share is a call's time outside cuGraphLaunch.
	allocs []float64
}

func (c *replayCalls) batch(count int) (time.Duration, error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	c.clock.inside = 0
	start := time.Now()
	for range count {
		c.s.Replay(c.graph)
	}
	took := time.Since(start)
	runtime.ReadMemStats(&after)
	c.shares = append(c.shares, (took-c.clock.inside)/time.Duration(count))
	c.allocs = append(c.allocs, float64(after.Mallocs-before.Mallocs)/float64(count))
	return took, c.sync()
}

// share leaves out the batch that warmed up.
func (c *replayCalls) share() figure { return figure{median(c.shares[1:]), median(c.allocs[1:])} }

// checkedReplays is checked for a loop that replays so many launches each time.
func (m *sums) checkedReplays(run loop, pieces int) contender {
	check := m.checked(run).check
	return contender{run, func(count int) error { return check(count * pieces) }}
}

func replayHostCost(t *trial) error {
	drv, err := libcuda.Load()
	if err != nil {
		return err
	}
	clock := &clockedDriver{Driver: drv}
	m, err := t.sums(1, cuda.DeviceOption(setup.WithDriver(clock)))
	if err != nil {
		return err
	}
	sizes := []int{200, 2000}
	var contenders []contender
	var ours []*replayCalls
	for _, pieces := range sizes {
		c, err := t.c.capture(t, m.call(0), m.call(0), pieces)
		if err != nil {
			return err
		}
		g, err := m.capture(pieces, func(s *cuda.Stream) { m.launch(s, 0) })
		if err != nil {
			return err
		}
		calls := &replayCalls{rig: m.rig, graph: g, clock: clock}
		ours = append(ours, calls)
		contenders = append(contenders, m.checkedReplays(c.calls, pieces), m.checkedReplays(calls.batch, pieces))
	}
	f, err := race(t.closeRounds(), replaysAtOnce, contenders...)
	if err != nil {
		return err
	}
	small := replayCost{versus{c: f[0], ours: f[1]}, ours[0].share()}
	large := replayCost{versus{c: f[2], ours: f[3]}, ours[1].share()}
	t.report(small.row(fmt.Sprint(t.name, "/", sizes[0])))
	t.report(large.grownFrom(small, fmt.Sprint(t.name, "/", sizes[1])))
	return nil
}

// replayCost is a graph's whole call beside C's, and the share of ours that is outside cuGraphLaunch.
type replayCost struct {
	whole versus
	share figure
}

func (c replayCost) row(name string) row {
	c.whole.ours.allocs = c.share.allocs // The share's count leaves out the closing sync.
	return c.whole.within(name, 3).withNoAllocs(c.share).noting("%s of ours is outside cuGraphLaunch", duration(c.share.time))
}

// grownFrom also judges the whole call, since what we put in a graph decides the driver's time.
func (c replayCost) grownFrom(small replayCost, name string) row {
	const most = 1.5
	share, whole, native := ratio(c.share, small.share), ratio(c.whole.ours, small.whole.ours), ratio(c.whole.c, small.whole.c)
	r := c.row(name)
	return r.judged(fmt.Sprintf("our share grows %.1f x", most), share <= most).
		judged(fmt.Sprintf("the call %.1f x C's growth", most), whole <= most*native).
		noting("%s; it grew %.2f x, the call %.2f x and C's %.2f x", r.note, share, whole, native)
}
