package main

import (
	"fmt"
	"runtime"
	"time"

	"github.com/gpusink/gpusink/cuda"
)

// flat is how much slower an operation may be at the large size and still count as flat.
const flat = 1.5

// scaled is the row for a large size. Its ratio is to the small size, not to C.
func scaled(name string, large versus, small figure) row {
	r := large.row(name)
	r.ratio = fmt.Sprintf("%.3f", ratio(large.ours, small))
	return r.judged(fmt.Sprintf("%.2f x the smallest", flat), ratio(large.ours, small) <= flat)
}

func manyLaunches(t *trial) error {
	r, err := t.rig()
	if err != nil {
		return err
	}
	var grown int64
	ours := contender{run: func(count int) (time.Duration, error) {
		before, start := liveHeap(), time.Now()
		r.launchNoops(count)
		grown = heap() - before
		err := r.sync()
		return time.Since(start), err
	}}
	small, err := race(t.slowRounds(), 10_000, ours)
	if err != nil {
		return err
	}
	t.report(versus{ours: small[0]}.row(t.name+" 10k").noting("heap grew %s before the sync", size(grown)))
	large, err := ours.once(1_000_000)
	if err != nil {
		return err
	}
	t.report(scaled(t.name+" 1M", versus{ours: large}, small[0]).noting("heap grew %s before the sync; one round", size(grown)))
	return nil
}

func manyStreams(t *trial) error {
	var one versus
	for _, width := range []int{1, 10, 100, 1000} {
		v, grown, err := spread(t, width)
		if err != nil {
			return err
		}
		if name := fmt.Sprint(t.name, " ", width); width == 1 {
			one = v
			t.report(v.row(name).noting("heap %s", size(grown)))
		} else {
			const limit = 1.15
			ours, c := ratio(v.ours, one.ours), ratio(v.c, one.c)
			t.report(v.row(name).judged(fmt.Sprintf("%.2f x C's growth", limit), ours <= limit*c).
				noting("heap %s; grew %.3f x, C %.3f x", size(grown), ours, c))
		}
	}
	return nil
}

// spread launches on each of many streams in turn, from one goroutine.
func spread(t *trial, width int) (v versus, grown int64, err error) {
	r, err := t.rig()
	if err != nil {
		return v, 0, err
	}
	c, err := t.c.streams(t, width)
	if err != nil {
		return v, 0, err
	}
	before := liveHeap()
	streams, err := r.streams(width)
	if err != nil {
		return v, 0, err
	}
	defer runtime.KeepAlive(streams)
	noop := r.kernels["noop"]
	f, err := race(t.rounds, backToBack, contender{run: c.spread(noopCall)}, contender{run: timed(func(count int) error {
		for i := range count {
			streams[i%width].Launch(noop, oneThread)
		}
		return r.dev.Sync(r.ctx)
	})})
	if err != nil {
		return v, 0, err
	}
	return versus{c: f[0], ours: f[1]}, liveHeap() - before, nil
}

func manyBuffers(t *trial) error {
	r, err := t.rig()
	if err != nil {
		return err
	}
	before := liveHeap()
	h := &herd{rig: r}
	small, note, err := h.measure(t.rounds, 1000, before)
	if err != nil {
		return err
	}
	t.report(versus{ours: small}.row(t.name+" 1k").noting("%s", note))
	large, note, err := h.measure(t.rounds, 1_000_000, before)
	if err != nil {
		return err
	}
	t.report(scaled(t.name+" 1M", versus{ours: large}, small).noting("%s", note))

	closing, err := contender{run: timed(h.close)}.once(len(h.live))
	if err != nil {
		return err
	}
	t.report(versus{ours: closing}.row(t.name+" 1M closed").noting("per Close; heap %s afterwards", size(liveHeap()-before)))
	return nil
}

// herd is many small live buffers.
type herd struct {
	*rig
	live []*cuda.Buffer[byte]
	next int
}

const herdBytes = 256

// measure grows the herd, and times the replacement of its oldest buffer.
func (h *herd) measure(rounds, population int, emptyHeap int64) (f figure, note string, err error) {
	growing, err := contender{run: timed(h.grow)}.once(population - len(h.live))
	if err != nil {
		return f, "", err
	}
	grown := liveHeap() - emptyHeap
	figures, err := race(rounds, 5000, contender{run: timed(h.replace)})
	if err != nil {
		return f, "", err
	}
	return figures[0], fmt.Sprintf("Close + AllocOn; heap %s, %d B each; made at %s each",
		size(grown), grown/int64(population), duration(growing.time)), nil
}

func (h *herd) grow(count int) error {
	giveUp := time.Now().Add(patience / 2)
	for i := range count {
		h.live = append(h.live, cuda.AllocOn[byte](h.s, herdBytes))
		if i%1024 == 0 && time.Now().After(giveUp) {
			return fmt.Errorf("made only %d buffers in %v", i, patience/2)
		}
	}
	return h.sync()
}

func (h *herd) replace(count int) error {
	for range count {
		if err := h.live[h.next].Close(); err != nil {
			return err
		}
		h.live[h.next] = cuda.AllocOn[byte](h.s, herdBytes)
		h.next = (h.next + 1) % len(h.live)
	}
	return h.sync()
}

func (h *herd) close(count int) error {
	for _, b := range h.live[:count] {
		if err := b.Close(); err != nil {
			return err
		}
	}
	h.live = nil
	return h.dev.Sync(h.ctx)
}
