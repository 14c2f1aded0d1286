package group

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpusink/gpusink/internal/inside"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/steps"
)

// tick is how often a busy group looks at the ranks whose own devices are idle,
// and so are not being watched.
const tick = 5 * time.Millisecond

// run is a group from New or Reset up to its first failure. The streams refer to
// it, so it must not refer to their handles.
type run struct {
	failed context.Context // ends with the failure as its cause
	cancel context.CancelCauseFunc

	// mu is held while the failure spreads, so whoever sees it set finds every rank
	// halted, and can load its state without having that marked too.
	mu       sync.Mutex
	ranks    []steps.Steps // fixed once start returns
	failure  *Error
	stopped  bool
	watching bool
	stepping bool
}

func start[S Member](members []S) (*run, error) {
	r := new(run)
	r.failed, r.cancel = context.WithCancelCause(context.Background())
	r.mu.Lock()
	defer r.mu.Unlock()
	for rank, member := range members {
		var followed steps.Steps
		err := report.Call(func() (err error) { // a nil interface panics
			s := inside.Of(member.Progress())
			if s == nil {
				return report.New("the stream is nil or was not made by a device")
			}
			followed, err = s.Follow(r.failed, func() { r.fail(rank, -1, nil) })
			return err
		})
		if err != nil {
			r.stopLocked()
			return nil, &PlacementError{Rank: rank, Err: err}
		}
		r.ranks = append(r.ranks, followed)
	}
	return r, nil
}

func (r *run) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopLocked()
}

func (r *run) stopLocked() {
	r.stopped = true
	for _, steps := range r.ranks {
		steps.Stop()
	}
}

// fail fails the group, unless it has failed already. What the rank's stream knows
// comes before the given step and cause, which may be only an echo of it.
func (r *run) fail(rank, step int, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure != nil || r.stopped {
		return
	}
	r.failure = &Error{Rank: rank, Step: step, Err: cause}
	if state := r.ranks[rank].State(); state.Err != nil {
		r.failure.Step, r.failure.Err = state.Step, state.Err
		if state.Err == state.Fatal { //nolint:errorlint // identity
			r.blame(state.Fatal)
		}
	}
	r.cancel(r.failure)
	for _, steps := range r.ranks {
		steps.State() // halts it
	}
}

// blame chooses among the ranks that share a dead device.
func (r *run) blame(fault error) {
	e := r.failure
	e.fault = true
	for rank, steps := range r.ranks {
		if state := steps.State(); state.Suspect && state.Err == fault { //nolint:errorlint // identity
			if len(e.Suspects) == 0 || state.Step < e.Step {
				e.Rank, e.Step = rank, state.Step
			}
			e.Suspects = append(e.Suspects, rank)
		}
	}
}

// check looks at every rank, and gives the group's failure.
func (r *run) check() *Error {
	for rank, steps := range r.ranks {
		if steps.State().Err != nil {
			r.fail(rank, -1, nil)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failure
}

func (r *run) busy() (busy []int) {
	for rank, steps := range r.ranks {
		if steps.State().Busy {
			busy = append(busy, rank)
		}
	}
	return busy
}

// poisoned gives the fatal error of the first rank that has one.
func (r *run) poisoned() (rank int, fatal error) {
	for rank, steps := range r.ranks {
		if fatal := steps.State().Fatal; fatal != nil {
			return rank, fatal
		}
	}
	return 0, nil
}

// watch makes sure that failures are looked for until the group is idle.
func (r *run) watch(stepping bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stepping = stepping
	if !r.watching {
		r.watching = true
		go r.monitor()
	}
}

func (r *run) monitor() {
	for again := true; again; {
		time.Sleep(tick)
		for _, steps := range r.ranks {
			steps.Poll()
		}
		r.mu.Lock()
		again = r.failure == nil && !r.stopped && (r.stepping || len(r.busy()) > 0)
		r.watching = again
		r.mu.Unlock()
		_ = r.check() // kept for the next call
	}
}

func (r *run) step(w wait, step int, fn func(context.Context, int) error) error {
	for _, steps := range r.ranks {
		steps.Begin(step)
	}
	r.watch(true)
	defer r.watch(false)

	// fn's context ends only after the group has failed, so that the cause is the
	// timeout or the other rank, and not fn's answer to it.
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(w))
	defer cancel(nil)
	returned := make([]atomic.Bool, len(r.ranks))
	done := make(chan error, len(r.ranks))
	for rank := range r.ranks {
		go report.Guard(func() error { return fn(ctx, rank) }, func(err error, _ bool) {
			if err != nil || r.ranks[rank].State().Err != nil {
				r.fail(rank, step, err)
			}
			returned[rank].Store(true)
			done <- err
		})
	}
	var found drained
	for left, expired, failed := len(r.ranks), w.Done(), r.failed.Done(); left > 0; {
		select {
		case err := <-done:
			// An answer to the end of fn's context is no news.
			if left--; err != nil && (ctx.Err() == nil || !errors.Is(err, context.Canceled)) {
				found.work = append(found.work, err)
			}
		case <-failed:
			expired, failed = nil, nil
			cancel(context.Cause(r.failed))
		case <-expired:
			expired = nil
			r.expire(w, func(rank int) bool { return !returned[rank].Load() })
		}
	}
	failure := r.check()
	for _, steps := range r.ranks {
		steps.End()
	}
	if failure == nil { // so fn failed, if at all, on a closed group
		return found.besides(nil)
	}
	found.dropEchoes(failure)
	return found.besides(failure)
}

// expire fails the group at the rank that is furthest behind, if any is busy.
func (r *run) expire(w wait, queuing func(rank int) bool) {
	if r.check() != nil {
		return
	}
	var busy []int
	var last, lastStep int
	for rank, steps := range r.ranks {
		if state := steps.State(); state.Busy || queuing(rank) {
			if len(busy) == 0 || state.Step < lastStep {
				last, lastStep = rank, state.Step
			}
			busy = append(busy, rank)
		}
	}
	if len(busy) > 0 {
		r.fail(last, lastStep, w.timeout(busy))
	}
}
