package model_test

import (
	"context"
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

const mostStreams = 3

type stream struct {
	*queue
	name   string
	real   *cuda.Stream
	cancel context.CancelFunc
}

// as gives a handle whose work carries the label of o, by which its failure is known.
func (s *stream) as(o *op) *cuda.Stream { return s.real.With(cuda.Label(o.label())) }

// stream picks one, and replaces any that have gone.
func (w *world) stream() *stream {
	for len(w.streams) < mostStreams {
		w.streams = append(w.streams, w.newStream())
	}
	return pick(w, w.streams)
}

func (w *world) newStream() *stream {
	ctx, cancel := context.WithCancel(w.ctx)
	s := &stream{queue: new(queue), name: fmt.Sprint("s", len(w.queues)), cancel: cancel}
	var err error
	s.real, err = w.dev.NewStream(cuda.Label(s.name), cuda.Context(ctx))
	require.NoError(w, err)
	w.queues = append(w.queues, s.queue)
	return s
}

func (w *world) hold() { w.holdStream(w.stream()) }

func (w *world) holdStream(s *stream) {
	if s.cancelled || len(w.releases) == 64 {
		return
	}
	o, bit := w.newOp(transfer, s.queue), holds(1)<<len(w.releases)
	w.Logf("%s: hold %s as %b", o.label(), s.name, bit)
	var release func()
	s.as(o).Run("hold", func(n cuda.Native) error {
		release = w.sim.Hold(driver.Stream(n.Stream))
		return nil
	})
	require.NotNil(w, release, "Run did not call its function")
	w.releases = append(w.releases, release)
	w.held |= bit
	s.work.add(delay{bit, bit})
	w.queued(o, false)
}

func (w *world) releaseSome() { w.release(holds(w.dice.Uint64())) }

func (w *world) release(which holds) {
	if which &= w.held; which == 0 {
		return
	}
	w.Logf("release %b", which)
	w.held &^= which
	for i, release := range w.releases {
		if which&(1<<i) != 0 {
			release()
		}
	}
}

func (w *world) cancelStream() {
	if s := w.stream(); !w.calm {
		w.Logf("cancel %s", s.name)
		s.cancel()
		s.cancelled = true
	}
}

// failStream prefers a stream whose work is certain to be unfinished.
func (w *world) failStream() {
	s := w.stream()
	for range 3 {
		if !w.blocked(s.work.must) {
			s = w.stream()
		}
	}
	w.made++
	cause := planted(fmt.Sprint("late failure ", w.made))
	w.Logf("fail %s with %s", s.name, cause)
	s.real.Fail(cause)

	wasGood := slices.DeleteFunc(w.unseen(), func(o *op) bool { return o.verdict != good })
	w.failLate(s.queue)
	for _, o := range wasGood {
		if o.verdict == bad && o.writes() {
			w.reachEither(o.on == s.queue, markedLate, markedLateDownstream)
		}
	}
	for _, o := range w.unseen() {
		if o.on != s.queue && o.verdict != good {
			w.owe(o.label()+" after "+string(cause), debt{owner: o.on, optional: true})
		}
	}
	w.owe(string(cause), debt{owner: s.queue})
	s.trouble = bad
}

// retire takes a stream out of the program, a cancelled one first.
func (w *world) retire() *stream {
	s := w.stream()
	if i := slices.IndexFunc(w.streams, func(s *stream) bool { return s.cancelled }); i >= 0 {
		s = w.streams[i]
	}
	w.streams = slices.DeleteFunc(w.streams, func(other *stream) bool { return other == s })
	w.reachIf(w.blocked(s.work.must), streamLeftUnderWork)
	return s
}

func (w *world) closeStream() {
	s := w.retire()
	w.Logf("close %s", s.name)
	require.NoError(w, s.real.Close())
	s.closed = true
	var closed *cuda.ClosedError
	require.ErrorAs(w, s.real.Sync(w.ctx), &closed)
}

func (w *world) dropStream() {
	s := w.retire()
	w.Logf("drop %s", s.name)
	s.dropped = true
}
