// Package wait has the kinds of waiting that the standard library lacks: a condition
// variable that honours a context and refuses a deadlock, and sleeps under a millisecond.
package wait

import (
	"context"
	"sync"

	"github.com/gpusink/gpusink/internal/rt"
)

// Cond is a condition variable. Its methods need the caller's mutex held. The
// zero value is ready, and a Broadcast with no waiter costs one comparison.
type Cond struct {
	waiting []*waiter
	spare   *waiter // The last one is kept, so that a loop of waits does not allocate.
}

type waiter struct {
	edge
	wake  chan struct{} // wake holds one signal.
	index int           // index is the waiter's place in waiting.
}

// Wait unlocks mu until the next Broadcast or the end of ctx. It returns the
// context's error only if that had ended before the call, so that a caller who
// loops sees its condition once more first.
//
// on names the foreign code that the condition depends on. If that is the caller, or is
// waiting for the caller, Wait returns ErrCycle at once.
func (c *Cond) Wait(ctx context.Context, mu *sync.Mutex, on ...Target) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// A channel belongs to the synctest bubble that made it, so none is kept from there.
	reuse := !rt.InBubble()
	w := c.spare
	if reuse && w != nil {
		c.spare = nil
	} else {
		w = &waiter{wake: make(chan struct{}, 1)}
	}
	if reuse {
		defer func() { c.spare = w }()
	}
	if err := w.begin(on); err != nil {
		return err
	}
	w.index, c.waiting = len(c.waiting), append(c.waiting, w)
	var second <-chan struct{}
	if either, ok := ctx.(*Either); ok {
		second = either.Second.Done()
	}
	mu.Unlock()
	select {
	case <-w.wake:
	case <-ctx.Done():
	case <-second:
	}
	w.end()
	mu.Lock()
	c.remove(w)
	return nil
}

// remove leaves w as a new one is, whether or not a Broadcast reached it.
func (c *Cond) remove(w *waiter) {
	if last := len(c.waiting) - 1; w.index <= last && c.waiting[w.index] == w {
		c.waiting[last].index, c.waiting[w.index] = w.index, c.waiting[last]
		c.waiting[last], c.waiting = nil, c.waiting[:last]
	}
	select {
	case <-w.wake:
	default:
	}
}

// Broadcast wakes every waiter.
func (c *Cond) Broadcast() {
	if len(c.waiting) > 0 {
		c.wakeAll()
	}
}

func (c *Cond) wakeAll() {
	for _, w := range c.waiting {
		// The wait stops counting now, or it could close a cycle that has already ended.
		w.over.Store(true)
		w.wake <- struct{}{}
	}
	clear(c.waiting)
	c.waiting = c.waiting[:0]
}
