// Package wait has the two kinds of waiting that the standard library lacks: a
// condition variable that honours a context, and sleeps under a millisecond.
package wait

import (
	"context"
	"sync"
)

// Cond is a condition variable. Its methods need the caller's mutex held. The
// zero value is ready, and a Broadcast with no waiter costs one comparison.
type Cond struct{ ch chan struct{} }

// Wait unlocks mu until the next Broadcast or the end of ctx. It returns the
// context's error only if that had ended before the call, so that a caller who
// loops sees its condition once more first.
func (c *Cond) Wait(ctx context.Context, mu *sync.Mutex) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if c.ch == nil {
		c.ch = make(chan struct{})
	}
	ch := c.ch
	mu.Unlock()
	select {
	case <-ch:
	case <-ctx.Done():
	}
	mu.Lock()
	return nil
}

// Broadcast wakes every waiter.
func (c *Cond) Broadcast() {
	if c.ch != nil {
		close(c.ch)
		c.ch = nil
	}
}
