package concurrent_test

import (
	"errors"
	"sync"

	"github.com/gpusink/gpusink/stream"
)

// slow is enough polls for a waiter to stop polling for itself.
const slow = 40

func (a *actor) fail(l *lane) {
	o := a.begin(&op{kind: fail, lane: l})
	l.api.Fail(a.raise(o))
	a.note(&o.end)
}

func (a *actor) watch(l *lane) {
	if o, stop := a.watchSource(l); stop != nil && a.oneIn(4) {
		a.do(func() { o.stopped = o.ran == never })
		if o.stopped {
			stop()
		}
	}
}

// watchSource gives a nil stop if the stream refused the source.
func (a *actor) watchSource(l *lane) (o *op, stop func()) {
	o = a.begin(&op{kind: watch, lane: l})
	stop, err := l.api.Watch(stream.Source{
		Name: o.name,
		Poll: func() (err error) {
			a.do(func() {
				if o.ran != never {
					o.answered, err = min(o.answered, a.tickLocked()), o.failure
				}
			})
			return err
		},
		// A source that is aborted for another cause is no longer listened to.
		Abort: func(cause error) error {
			own := errors.Is(cause, o.failure)
			a.do(func() { o.failure.raised, o.waiting = own, a.tickLocked() })
			return nil
		},
	})
	a.do(func() { o.end, o.stopped = a.tickLocked(), err != nil })
	return o, stop
}

// failLate breaks one of the stream's sources, or else calls Fail.
func (a *actor) failLate(l *lane) {
	bySource, broke := a.oneIn(2), false
	a.do(func() {
		for _, o := range a.history {
			if bySource && !broke && o.kind == watch && o.lane == l && o.end != never && o.ran == never && o.waiting == never && !o.stopped {
				o.ran, broke = a.tickLocked(), true
			}
		}
	})
	if !broke {
		a.fail(l)
	}
}

func (a *actor) mayFailLate(l *lane) {
	if !a.calm || a.oneIn(3) {
		a.failLate(l)
	}
}

// failUnderWaiters fails slow work once several goroutines are waiting for it.
func (a *actor) failUnderWaiters(l *lane) {
	if a.parent != nil { // The library cannot know that foreign code waits for these goroutines.
		return
	}
	a.watchSource(l)
	a.submit(&op{kind: launch, lane: l, writes: []*cell{pick(a, l.device.cells)}, polls: 3 * slow})
	var waiting, ended sync.WaitGroup
	for range 3 {
		waiter, o, call := a.child(nil), &op{kind: streamSync, lane: l}, l.api.Sync
		if a.oneIn(3) {
			o, call = &op{kind: deviceSync, device: l.device}, l.device.api.Sync
		}
		waiting.Add(1)
		ready := sync.OnceFunc(waiting.Done)
		ended.Go(func() {
			defer ready()
			waiter.wait(waiter.begin(o), ready, call)
		})
	}
	waiting.Wait()
	a.failLate(l)
	ended.Wait()
}

// failAfterCopy fails a stream whose output has been copied on another, and reads both.
func (a *actor) failAfterCopy(l *lane) {
	x, y, other := pick(a, l.device.cells), pick(a, l.device.cells), pick(a, l.device.lanes)
	a.submit(&op{kind: launch, lane: l, writes: []*cell{x}, polls: pick(a, []int{0, 0, slow})})
	a.submit(&op{kind: launch, lane: other, reads: []*cell{x}, writes: []*cell{y}})
	if a.oneIn(2) {
		a.syncStream(other)
	}
	a.failLate(l)
	a.readCell(other, x)
	a.readCell(other, y)
}
