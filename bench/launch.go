package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/gpusink/gpusink/cuda"
)

const backToBack = 10_000

func launchSaxpy(t *trial) error {
	off, err := t.sums(1, cuda.NoBlame())
	if err != nil {
		return err
	}
	on, err := t.sums(1)
	if err != nil {
		return err
	}
	ours := func(m *sums) contender {
		return m.checked(timed(func(count int) error {
			for range count {
				m.launch(m.s, 0)
			}
			return m.sync()
		}))
	}
	saxpy := off.call(0)
	bare, err := t.bareInTurn(off.kernels, saxpy, saxpy)
	if err != nil {
		return err
	}
	f, err := race(t.closeRounds(), backToBack,
		off.checked(t.c.inTurn(saxpy, saxpy)), off.checked(t.peer.inTurn(saxpy, saxpy)), ours(off), ours(on), off.checked(bare))
	if err != nil {
		return err
	}
	t.report(versus{f[0], f[1], f[3]}.against(t.baseline, t.name, 0.70).withNoAllocs(f[3]))
	t.report(versus{f[0], f[1], f[2]}.row(t.name + " blame off").withNoAllocs(f[2]))
	t.report(versus{f[0], f[1], f[4]}.row(t.name + " bare purego"))
	return nil
}

func (t *trial) sums(outputs int, options ...cuda.DeviceOption) (*sums, error) {
	r, err := t.rig(options...)
	if err != nil {
		return nil, err
	}
	return r.sums(outputs)
}

// launchNoops launches two empty kernels in turn, from two lines.
func (r *rig) launchNoops(count int) {
	a, b := r.kernels["noop"], r.kernels["noop2"]
	for range count / 2 {
		r.s.Launch(a, oneThread)
		r.s.Launch(b, oneThread)
	}
}

func launchEmpty(t *trial) error {
	off, err := t.rig(cuda.NoBlame())
	if err != nil {
		return err
	}
	on, err := t.rig()
	if err != nil {
		return err
	}
	ours := func(r *rig) contender {
		return contender{run: timed(func(count int) error {
			r.launchNoops(count)
			return r.sync()
		})}
	}
	bare, err := t.bareInTurn(off.kernels, noopCall, noop2Call)
	if err != nil {
		return err
	}
	f, err := race(t.closeRounds(), backToBack, contender{run: t.c.inTurn(noopCall, noop2Call)},
		contender{run: t.peer.inTurn(noopCall, noop2Call)}, ours(off), ours(on), contender{run: bare})
	if err != nil {
		return err
	}
	t.report(versus{f[0], f[1], f[3]}.against(t.baseline, t.name, 0.70).withNoAllocs(f[3]))
	t.report(versus{f[0], f[1], f[2]}.row(t.name + " blame off").withNoAllocs(f[2]))
	t.report(versus{f[0], f[1], f[4]}.row(t.name + " bare purego"))
	return nil
}

// stored checks that late_store has set a word, and clears it.
func (r *rig) stored(word *cuda.Buffer[int32]) func(int) error {
	return func(int) error {
		got := []int32{0}
		if err := word.Download(r.ctx, r.s, got); err != nil {
			return err
		}
		if got[0] != 1 {
			return errors.New("late_store stored nothing")
		}
		word.Fill(r.s, 0)
		return r.sync()
	}
}

func launchShort(t *trial) error {
	const length = 20 * time.Microsecond
	r, err := t.rig()
	if err != nil {
		return err
	}
	word := cuda.Upload(r.s, []int32{0})
	stored := r.stored(word)
	if err := r.sync(); err != nil {
		return err
	}
	spin, lateStore := r.kernels["spin"], r.kernels["late_store"]
	ours := timed(func(count int) error {
		for range count / 2 {
			r.s.Launch(spin, oneThread, cuda.Value(length))
			r.s.Launch(lateStore, oneThread, word.Out(), cuda.Value(length))
		}
		return r.sync()
	})
	a, b := spinCall(length), call{"late_store", 1, []uint64{uint64(word.Addr()), uint64(length)}}
	f, err := race(t.rounds, 2000, contender{t.c.inTurn(a, b), stored}, contender{t.peer.inTurn(a, b), stored}, contender{ours, stored})
	if err != nil {
		return err
	}
	t.report(versus{f[0], f[1], f[2]}.within(t.name, 1.01))
	return nil
}

func manyGoroutines(t *trial) error {
	const growth = 1.15
	var alone float64
	for _, width := range []int{1, 4, 16, 64} {
		v, err := parallel(t, width)
		if err != nil {
			return err
		}
		r, toC := v.row(fmt.Sprint(t.name, "/", width)), ratio(v.ours, v.c)
		switch width {
		case 1:
			alone = toC
		case 64:
			r = r.judged(fmt.Sprintf("%.2f x the ratio at 1", growth), toC <= growth*alone).noting("%.3f x", toC/alone)
		}
		t.report(r)
	}
	return nil
}

// parallel gives the time per launch over all goroutines, so the inverse of throughput.
func parallel(t *trial, width int) (v versus, err error) {
	const launches = 6400 // Every width divides it.
	m, err := t.sums(width)
	if err != nil {
		return v, err
	}
	calls := make([]call, width)
	for i := range calls {
		calls[i] = m.call(i)
	}
	c, err := t.c.streams(t, width)
	if err != nil {
		return v, err
	}
	peer, err := t.peer.goroutines(t, calls)
	if err != nil {
		return v, err
	}
	streams, err := m.streams(width)
	if err != nil {
		return v, err
	}
	ours := together(width, func(i, count int) error {
		for range count {
			m.launch(streams[i], i)
		}
		return streams[i].Sync(m.ctx)
	})
	f, err := race(t.rounds, launches, m.checked(c.threads(calls)), m.checked(peer), m.checked(ours))
	if err != nil {
		return v, err
	}
	return versus{f[0], f[1], f[2]}, nil
}
