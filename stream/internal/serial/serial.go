// Package serial takes turns of work in order, on a goroutine that starts on demand and outlives runtime.Goexit.
package serial

import (
	"context"
	"sync"

	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
)

// Queue calls one function for each turn that is added. Turns are numbered from 1.
//
// The owner's lock guards every field, and Queue's methods need it held. So do the owner's
// functions, which may let go of it meanwhile. Always, done <= begun <= added.
type Queue struct {
	// Ended, if set, is called after each turn has been counted as done.
	Ended func()
	// Jobs is the turn that is running, by its number, for waits that must not wait for themselves.
	Jobs wait.Jobs

	mu                 *sync.Mutex
	turn               func()
	added, begun, done uint64
	active             bool   // A goroutine is taking turns, or is about to.
	goroutine          uint64 // The goroutine is in a turn. With none, the field is 0.
	changed            wait.Cond
}

// Init gives the queue its lock and its function. If a turn ends its goroutine, the function is
// called again for the same turn, to do what is left of it.
func (q *Queue) Init(mu *sync.Mutex, turn func()) { q.mu, q.turn = mu, turn }

// Added counts the turns so far.
func (q *Queue) Added() uint64 { return q.added }

// Begun counts the turns that have begun.
func (q *Queue) Begun() uint64 { return q.begun }

// Done counts the turns that have ended.
func (q *Queue) Done() uint64 { return q.done }

// Busy reports whether any turn has yet to end.
func (q *Queue) Busy() bool { return q.done < q.added }

// Inside reports whether the caller is in a turn.
func (q *Queue) Inside() bool { return q.goroutine == rt.Goroutine() }

// Add adds a turn.
func (q *Queue) Add() {
	q.added++
	q.wake()
}

// Again makes sure that a turn has yet to begin, and reports whether it had to add one.
func (q *Queue) Again() (added bool) {
	if added = q.begun == q.added; added {
		q.Add()
	}
	return added
}

func (q *Queue) wake() {
	if !q.active && q.Busy() {
		q.active = true
		go q.run()
	}
}

func (q *Queue) run() {
	q.mu.Lock()
	defer func() {
		q.Jobs.Stop(q.begun)
		q.active, q.goroutine = false, 0
		q.wake()
		q.mu.Unlock()
	}()
	for q.Busy() {
		q.begun, q.goroutine = q.done+1, rt.Goroutine()
		q.Jobs.Start(q.begun, q.goroutine)
		q.turn()
		q.Jobs.Stop(q.begun)
		q.done, q.goroutine = q.begun, 0
		q.changed.Broadcast()
		if q.Ended != nil {
			q.Ended()
		}
	}
}

// Await waits for the turns up to n, unless one of them is the caller or is waiting for it. It lets
// go of the lock meanwhile. also, if not nil, gives whatever else the next turn may be waiting for.
func (q *Queue) Await(ctx context.Context, n uint64, also func() []wait.Target) error {
	for q.done < n {
		var on []wait.Target
		if also != nil {
			on = also()
		}
		if err := q.changed.Wait(ctx, q.mu, append(on, q.Jobs.UpTo(n))...); err == wait.ErrCycle { //nolint:errorlint // It comes straight from the wait.
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}
