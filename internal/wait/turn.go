package wait

import (
	"container/list"
	"context"
	"sync"

	"github.com/gpusink/gpusink/internal/rt"
)

// Turn is a lock that is held across foreign code. It goes to the goroutines in the order that they asked,
// and a wait for it honours a context and refuses a deadlock. Its methods need the owner's mutex held.
// The zero value is free.
type Turn struct {
	holder uint64 // The holder is the goroutine that has the turn. With none, holder is 0.
	holds  uint64 // The turn has been taken so many times.
	// The holder is published in jobs only once somebody waits for it, so that a free turn is cheap.
	// That is always so while the line is not empty.
	published bool
	line      list.List // The line has a *contender for each goroutine that waits.
	jobs      Jobs
}

type contender struct {
	goroutine uint64
	granted   bool
	wake      Cond
}

// Taken reports whether anybody has the turn.
func (t *Turn) Taken() bool { return t.holder != 0 }

// TryTake takes the turn if it is free.
func (t *Turn) TryTake() bool {
	if t.Taken() {
		return false
	}
	t.give(rt.Goroutine())
	return true
}

func (t *Turn) give(goroutine uint64) {
	t.holder = goroutine
	t.holds++
}

// Take waits for the turn, and unlocks mu meanwhile. Its errors are those of a [Cond].
func (t *Turn) Take(ctx context.Context, mu *sync.Mutex) error {
	if t.TryTake() {
		return nil
	}
	me := &contender{goroutine: rt.Goroutine()}
	place := t.line.PushBack(me)
	t.Holder()
	for !me.granted {
		if err := me.wake.Wait(ctx, mu, t.jobs.All()); err != nil {
			t.line.Remove(place)
			return err
		}
	}
	return nil
}

// Holder is the target of a wait that depends on the present holder, if there is one.
func (t *Turn) Holder() Target {
	if t.Taken() && !t.published {
		t.published = true
		t.jobs.Start(t.holds, t.holder)
	}
	return t.jobs.UpTo(t.holds)
}

// Leave passes the turn to the first in line, or frees it.
func (t *Turn) Leave() {
	t.holder = 0
	if t.published {
		t.passOn()
	}
}

func (t *Turn) passOn() {
	t.published = false
	t.jobs.Stop(t.holds)
	if t.line.Len() > 0 {
		next := t.line.Remove(t.line.Front()).(*contender)
		next.granted = true
		next.wake.Broadcast()
		t.give(next.goroutine)
		t.Holder() // The rest of the line now depends on this one.
	}
}
