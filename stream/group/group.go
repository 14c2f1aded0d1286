// Package group runs numbered steps on a set of streams that fail together.
//
// A group has one stream for each rank, on one device or several. When a rank
// fails, the unfinished work of every rank is marked and their watched sources are
// aborted, whether or not anybody is waiting. From then on each call returns an
// [*Error] with the rank, the step and the cause, until the caller has loaded its
// state again and calls [Group.Reset].
//
// The package knows nothing of CUDA: a rank is a *stream.Stream or a *cuda.Stream.
package group

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/stream"
)

// Member is a rank's stream.
type Member interface {
	Progress() stream.Progress
	Sync(context.Context) error
}

// Group is a set of streams that fail together. It keeps them alive. It is safe
// for concurrent use: Step, Sync and Reset take turns.
type Group[S Member] struct {
	members []S
	limit   time.Duration
	state   *state

	mu   sync.Mutex // mu guards the turn.
	turn wait.Turn
}

// state is what the cleanup of a Group needs, with no path back to it.
type state struct {
	mu     sync.Mutex // mu orders Close and the start of a run.
	closed atomic.Bool
	run    atomic.Pointer[run]
}

var (
	errNilGroup   = report.New("group: the group is nil or was not made by New")
	errNilContext = report.New("group: the context is nil")
	errCycle      = &stream.MisuseError{Reason: "group: it would wait for itself: the caller is a step, or a callback that the group is waiting for"}
	errClosed     = &stream.ClosedError{What: "the group"}
)

// New makes a group in which members[r] is rank r. A stream is in one group at a
// time. A member that cannot be used, or the lack of any, is a [*PlacementError].
// New reads the [Timeout].
func New[S Member](members ...S) (*Group[S], error) {
	limit, err := Timeout()
	if err != nil {
		return nil, err
	}
	if len(members) == 0 {
		return nil, &PlacementError{Err: report.New("the list of streams is empty")}
	}
	g := &Group[S]{members: slices.Clone(members), limit: limit, state: new(state)}
	r, err := start(g.members)
	if err != nil {
		return nil, err
	}
	g.state.run.Store(r)
	runtime.AddCleanup(g, rt.Cleanup((*state).close), g.state)
	return g, nil
}

func (g *Group[S]) valid() bool { return g != nil && g.state != nil }

// enter takes the turn, which leave gives back.
func (g *Group[S]) enter(ctx context.Context) (*run, deadline, error) {
	switch {
	case !g.valid():
		return nil, deadline{}, errNilGroup
	case ctx == nil:
		return nil, deadline{}, errNilContext
	}
	w := newDeadline(ctx, g.limit)
	g.mu.Lock()
	err := g.turn.Take(w, &g.mu)
	g.mu.Unlock()
	if err != nil {
		defer w.cancel()
		if errors.Is(err, wait.ErrCycle) {
			return nil, deadline{}, errCycle
		}
		return nil, deadline{}, w.timeout(g.state.run.Load().busy())
	}
	if g.state.closed.Load() {
		g.leave(w)
		return nil, deadline{}, errClosed
	}
	return g.state.run.Load(), w, nil
}

func (g *Group[S]) leave(w deadline) {
	w.cancel()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.turn.Leave()
}

// Step queues the step with this number, which is the caller's to choose and not
// negative. It calls fn for every rank at once, each on its own goroutine, since
// one rank's call may wait for another's. It returns when they all have, without
// waiting for their work. Its error is the group's failure, if one is known yet.
//
// An error or a panic from fn fails the group. So does the deadline, which is ctx's
// or else the [Timeout], and the end of ctx. Once the group has failed, fn's context
// ends, a wait for room in a full stream ends, and the rest of the step's work is
// skipped. If fn calls Step, Sync or Reset, that call fails with a *stream.MisuseError.
func (g *Group[S]) Step(ctx context.Context, step int, fn func(ctx context.Context, rank int, s S) error) error {
	r, w, err := g.enter(ctx)
	if err != nil {
		return err
	}
	defer g.leave(w)
	switch failure := r.check(); {
	case failure != nil:
		return report.Errorf("step %d refused: %w", step, failure)
	case fn == nil:
		return report.Errorf("group: step %d: its function is nil", step)
	case step < 0:
		return report.Errorf("group: step %d: its number is negative", step)
	case w.Err() != nil:
		return w.timeout(nil)
	}
	return r.step(w, step, func(ctx context.Context, rank int) error { return fn(ctx, rank, g.members[rank]) })
}

// Err returns the group's [*Error], or nil. It neither waits nor drains.
func (g *Group[S]) Err() error {
	if !g.valid() {
		return errNilGroup
	}
	defer runtime.KeepAlive(g)
	if g.state.closed.Load() {
		return errClosed
	}
	if failure := g.state.run.Load().check(); failure != nil {
		return failure
	}
	return nil
}

// Close ends the group without waiting. Its streams stay open, with their work and
// their undelivered failures. Later calls return nil.
func (g *Group[S]) Close() error {
	if !g.valid() {
		return errNilGroup
	}
	g.state.close()
	return nil
}

func (s *state) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed.Store(true)
	s.run.Load().stop()
}
