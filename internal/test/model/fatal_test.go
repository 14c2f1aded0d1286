package model_test

import (
	"context"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

// fault hides a faulting launch among others, and checks that the device dies of it.
func (w *world) fault() {
	s := w.stream()
	if s.cancelled {
		s = w.newStream()
		w.streams = append(w.streams, s)
	}
	// The report is put off so that the model knows how each call is answered.
	report := w.sim.HoldReport(0)
	defer report()
	if w.oneIn(2) {
		w.holdStream(s)
	}
	w.ticks(s, w.dice.IntN(36), oneThread)
	guilty := w.newOp(transfer, s.queue)
	w.Logf("%s: fault on %s", guilty.label(), s.name)
	w.witness.faulting.Store(true)
	s.as(guilty).Launch(w.kernels["fault"], oneThread)
	w.queued(guilty, false)
	w.ticks(s, w.dice.IntN(20), oneThread)
	behind := w.bystander(s)

	w.release(w.held)
	select {
	case <-w.sim.Faulted(0):
	case <-w.ctx.Done():
		w.Fatalf("the faulting launch never ran")
	}
	report()
	require.ErrorAs(w, w.drained(streamSync, s.queue, s.real.Sync(w.ctx)).Result, &w.poison)
	require.ErrorIs(w, w.poison, &cuda.DriverError{Code: int(driver.IllegalAddress)})
	require.ErrorIs(w, w.witness.status(behind.id), w.poison, "the callback behind the fault")
	w.checkSuspects(s, guilty)
	w.checkDead()
}

// bystander queues a callback that only notes its status.
func (w *world) bystander(s *stream) *op {
	o, v := w.newOp(callback, s.queue), w.witness
	id := o.id
	s.as(o).Callback(func(_ context.Context, status error) error {
		v.tell(id, status)
		v.runs[id].Add(1)
		return nil
	})
	o.verdict = bad
	w.add(o)
	return o
}

func (w *world) checkSuspects(s *stream, guilty *op) {
	if !w.blame {
		require.Empty(w, w.poison.Suspects)
		w.reach(poisonedWithoutBlame)
		return
	}
	var labels []string
	for _, e := range w.poison.Suspects {
		if e.Stream == s.name {
			labels = append(labels, e.Label)
		}
	}
	require.Contains(w, labels, guilty.label(), "the guilty launch is not a suspect")
	require.LessOrEqual(w, len(labels), 16)
	w.reach(guiltySuspected)
}

// checkDead makes each kind of call on a poisoned device. The ledger is owed nothing
// for them, so it rejects any echo of the fault.
func (w *world) checkDead() {
	require.Same(w, w.poison, w.dev.Err())
	_, err := cuda.Alloc[uint32](w.ctx, w.dev, cells)
	require.ErrorIs(w, err, w.poison)
	_, err = w.dev.NewStream()
	require.ErrorIs(w, err, w.poison)
	for _, e := range w.events {
		require.ErrorIs(w, e.real.Wait(w.ctx), w.poison)
	}
	for _, s := range w.streams {
		s.real.Launch(w.kernels["fault"], oneThread)
		for _, g := range w.graphs {
			s.real.Replay(g.real)
		}
		late := w.bystander(s)
		require.Same(w, w.poison, w.drained(streamSync, s.queue, s.real.Sync(w.ctx)).Result)
		require.ErrorIs(w, w.witness.status(late.id), w.poison)
	}
	for _, b := range w.buffers {
		if s := pick(w, w.streams); openOnDevice(b) {
			err := b.device.Download(w.ctx, s.real, make([]uint32, cells))
			require.Same(w, w.poison, w.drained(streamSync, s.queue, err).Result)
		}
	}
	if w.buffers, w.events, w.graphs = nil, nil, nil; w.oneIn(4) {
		w.collect()
	}
	require.Same(w, w.poison, w.drained(deviceSync, nil, w.dev.Sync(w.ctx)).Result)
}
