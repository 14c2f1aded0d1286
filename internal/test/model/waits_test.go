package model_test

import (
	"context"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

// abandoned is the destination of a read that was given up, and what it held then.
type abandoned struct{ dst, was []uint32 }

// await makes a wait. One that cannot end is either left to time out or set free
// first; other holds stay, so waiting for more than d allows is a hang.
func (w *world) await(d delay, timedOut outcome, wait func(context.Context) error) (ended bool, err error) {
	if !w.blocked(d.must) || w.oneIn(3) {
		w.release(d.may)
		w.reachIf(w.held != 0, endedBesideHold)
		return true, wait(w.ctx)
	}
	ctx, cancel := context.WithTimeout(w.ctx, time.Millisecond)
	defer cancel()
	err = wait(ctx)
	var timeout *cuda.TimeoutError
	require.ErrorAs(w, err, &timeout, "the wait ended, though its work is behind a hold")
	require.ErrorIs(w, err, context.DeadlineExceeded)
	require.False(w, cuda.ResultOK(err))
	w.Logf("  timed out")
	w.reach(timedOut)
	return false, err
}

// result keeps an error only if it says that the call's own result is bad.
func result(err error) error {
	if cuda.ResultOK(err) {
		return nil
	}
	return err
}

func (w *world) syncStream() {
	s := w.stream()
	w.Logf("sync %s", s.name)
	if ended, err := w.await(s.everything(), syncTimedOut, s.real.Sync); ended {
		want := max(s.trouble, badIf(s.callbackFails))
		require.NoError(w, w.drained(streamSync, s.queue, err).Result)
		w.agree(want, result(err), "the stream's work")
		w.reachIf(err == nil, syncClean)
		w.checkRuns()
	}
}

func (w *world) everything() (d delay) {
	for _, q := range w.queues {
		d.add(q.everything())
	}
	return d
}

func (w *world) syncDevice() {
	w.Logf("sync the device")
	if ended, err := w.await(w.everything(), deviceSyncTimedOut, w.dev.Sync); ended {
		require.NoError(w, w.drained(deviceSync, nil, err).Result)
		w.checkGraphs(deviceSync)
		w.checkRuns()
	}
}

func (w *world) download() {
	b := w.buffer(onDevice)
	w.downloadFrom(w.stream(), b, w.span(b))
}

func (w *world) downloadFrom(s *stream, b *buffer, from span) {
	u, dst := b.use(from, in), make([]uint32, from.len())
	o := w.newOp(transfer, s.queue, u)
	w.Logf("%s: download %s%v on %s", o.label(), b.name, from, s.name)
	want := max(o.input(), o.blank(), badIf(b.closed || s.cancelled))
	d, data := s.everything(), w.dependencies(o)
	if want != good {
		data.must = 0
	}
	d.add(data)
	// A read that the driver refuses need not wait for its data.
	faulty := w.mishap() && !w.blocked(d.must)
	ended, err := w.await(d, readTimedOut, func(ctx context.Context) (err error) {
		read := func() { err = w.deviceView(b, from).Download(ctx, s.as(o), dst) }
		want = max(want, badIf(w.inject(faulty, driver.InvalidValue, read, copyCalls...)))
		return err
	})
	o.ran = max(want, unsure) // if it timed out, it may never have been queued
	w.add(o)
	if !ended {
		w.abandoned = append(w.abandoned, abandoned{dst, slices.Clone(dst)})
		return
	}
	w.agree(want, w.drained(streamSync, s.queue, err).Result, "the read")
	w.agree(want, result(err), "by ResultOK, the read")
	if cuda.ResultOK(err) {
		w.compare(u, dst)
		w.reachIf(err != nil, readGoodWithNews)
	}
	w.reachIf(want == bad, readBad)
	w.checkRuns()
}

func (w *world) compare(u use, got []uint32) {
	for i, c := range u.values() {
		if c.known {
			require.Equal(w, c.value, got[i], "element %d of a read that looks clean", u.lo+i)
			w.reach(valueCompared)
		}
	}
}

func (w *world) access() {
	openPinned := func(b *buffer) bool { return b.pinned != nil && isOpen(b) }
	if !slices.ContainsFunc(w.buffers, openPinned) {
		w.allocPinned()
	}
	b := w.buffer(openPinned)
	w.Logf("access %s", b.name)
	u, i, value := b.use(whole, inOut), w.dice.IntN(cells), w.dice.Uint32()
	var got []uint32
	ended, err := w.await(w.dependencies(w.newOp(host, nil, u)), accessTimedOut, func(ctx context.Context) error {
		return b.pinned.Access(ctx, func(words []uint32) error {
			got, words[i] = slices.Clone(words), value
			return nil
		})
	})
	require.Equal(w, err == nil, got != nil, "Access calls its function just when it succeeds")
	if !ended {
		return
	}
	require.NoError(w, w.ctx.Err(), "the wait hung")
	w.agree(u.mark(), err, "the pinned memory")
	if w.reachEither(err == nil, accessGood, accessBad); err == nil {
		w.compare(u, got)
		b.values[i] = cell{value, true}
	}
}
