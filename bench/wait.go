package main

import (
	"fmt"
	"syscall"
	"time"

	"github.com/gpusink/gpusink/cuda"
)

// eachSynced queues something and waits for it, over and over.
func (r *rig) eachSynced(queue func()) loop {
	return timed(func(count int) error {
		for range count {
			queue()
			if err := r.sync(); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *rig) spinAndSync(length time.Duration) loop {
	spin := r.kernels["spin"]
	return r.eachSynced(func() { r.s.Launch(spin, oneThread, cuda.Value(length)) })
}

func launchAndSync(t *trial) error {
	m, err := t.sums(1)
	if err != nil {
		return err
	}
	saxpy := m.call(0)
	f, err := race(t.closeRounds(), 2000, m.checked(t.c.launchAndSync(saxpy)), m.checked(t.peer.launchAndSync(saxpy)),
		m.checked(m.eachSynced(func() { m.launch(m.s, 0) })))
	if err != nil {
		return err
	}
	t.report(versus{f[0], f[1], f[2]}.against(t.baseline, t.name, 1))
	return nil
}

// syncLateness times single waits, since the target is for the median wait.
func syncLateness(t *trial) error {
	const length, limit = 5 * time.Millisecond, 150 * time.Microsecond
	r, err := t.rig()
	if err != nil {
		return err
	}
	spin := spinCall(length)
	f, err := race(5*t.rounds, 1, contender{run: t.c.launchAndSync(spin)}, contender{run: t.peer.launchAndSync(spin)},
		contender{run: r.spinAndSync(length)})
	if err != nil {
		return err
	}
	late := f[2].time - f[0].time
	t.report(versus{f[0], f[1], f[2]}.row(t.name).judged("C + 150us", late <= limit).noting("%s after C", duration(late)))
	return nil
}

func waitingCPU(t *trial) error {
	const length, limit = 500 * time.Millisecond, 0.15
	r, err := t.rig()
	if err != nil {
		return err
	}
	if _, err := r.spinAndSync(0)(1); err != nil {
		return err
	}
	f, err := interleave(t.slowRounds(), 1,
		contender{run: cpuPerSecond(t.c.launchAndSync(spinCall(length)))}, contender{run: cpuPerSecond(r.spinAndSync(length))})
	if err != nil {
		return err
	}
	line := versus{c: f[0], ours: f[1]}.row(t.name)
	line.c, line.ours = fmt.Sprintf("%.1f%%", 100*f[0].time.Seconds()), fmt.Sprintf("%.1f%%", 100*f[1].time.Seconds())
	t.report(line.judged("15% of a core", f[1].time.Seconds() < limit).noting("whole process, behind a 500 ms kernel"))
	return nil
}

// cpuPerSecond makes a loop's cost the CPU time that the process uses in each second of it.
func cpuPerSecond(run loop) loop {
	return func(count int) (time.Duration, error) {
		before, err := cpuTime()
		if err != nil {
			return 0, err
		}
		took, err := run(count)
		if err != nil {
			return 0, err
		}
		after, err := cpuTime()
		return time.Duration(float64(after-before) / took.Seconds()), err
	}
}

func cpuTime() (time.Duration, error) {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), err
}
