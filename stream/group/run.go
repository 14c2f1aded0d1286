package group

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpusink/gpusink/internal/door"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
)

// tick is how often a busy group asks the sources of ranks whose own devices are idle.
const tick = 5 * time.Millisecond

// run is a group from New or Reset up to its first failure. The streams refer to
// it, so it must not refer to their handles.
type run struct {
	// failed ends with the failure as its cause. Each rank looks at it before it takes more
	// work, so state that is loaded after anybody has seen the failure is not marked too.
	failed  context.Context
	cancel  context.CancelCauseFunc
	faulted atomic.Bool // A rank's device is poisoned, and the rank to blame is still to be chosen.

	mu       sync.Mutex
	ranks    []door.Steps // ranks is fixed once start returns.
	failure  *Error       // failure is set once every rank is halted.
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
		var followed door.Steps
		err := report.Call(func() (err error) { // A nil interface panics.
			s := door.OpenStream(member.Progress())
			if s == nil {
				return report.New("the stream is nil or was not made by a device")
			}
			followed, err = s.Follow(r.failed, func(state door.State) { r.rankFailed(rank, state) })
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
	if r.stopped {
		return
	}
	r.stopped = true
	for _, steps := range r.ranks {
		steps.Stop()
	}
}

// rankFailed runs under the lock of the rank's device, so it leaves the other ranks to a goroutine.
func (r *run) rankFailed(rank int, state door.State) {
	if r.faulted.Load() || r.failed.Err() != nil {
		return
	}
	if state.Fatal != nil {
		r.faulted.Store(true)
	} else {
		r.cancel(&Error{Rank: rank, Step: state.Step, Err: state.Err})
	}
	go func() { _ = r.check() }()
}

// fail fails the group, unless it has failed already. What a rank's stream knows
// comes before the given step and cause, which may be only an echo of it.
func (r *run) fail(rank, step int, cause error) {
	if r.check() == nil {
		r.cancel(&Error{Rank: rank, Step: step, Err: cause})
		_ = r.check() // This halts the ranks.
	}
}

// check gives the group's failure, once it has halted every rank.
func (r *run) check() *Error {
	if !r.faulted.Load() && r.failed.Err() == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure != nil || r.stopped {
		return r.failure
	}
	if r.failed.Err() == nil {
		r.cancel(r.blame())
	}
	for _, steps := range r.ranks {
		steps.State() // This halts it.
	}
	r.failure = context.Cause(r.failed).(*Error) //nolint:errorlint // Nothing else cancels it.
	return r.failure
}

// blame chooses among the ranks that share the first dead device.
func (r *run) blame() *Error {
	var e *Error
	for rank, steps := range r.ranks {
		state := steps.State()
		if state.Fatal == nil || state.Err != state.Fatal { //nolint:errorlint // A device has only one.
			continue
		}
		if e == nil {
			e = &Error{Rank: rank, Step: state.Step, Err: state.Fatal, fault: true}
		}
		if state.Suspect && state.Err == e.Err { //nolint:errorlint // A device has only one.
			if len(e.Suspects) == 0 || state.Step < e.Step {
				e.Rank, e.Step = rank, state.Step
			}
			e.Suspects = append(e.Suspects, rank)
		}
	}
	return e
}

func (r *run) busy() (busy []int) {
	for rank, steps := range r.ranks {
		if steps.State().Busy {
			busy = append(busy, rank)
		}
	}
	return busy
}

// poisoned refuses a reset if any rank has a fatal error.
func (r *run) poisoned() error {
	for rank, steps := range r.ranks {
		if fatal := steps.State().Fatal; fatal != nil {
			return report.Errorf("a fatal device error cannot be reset, and rank %d has one: %w", rank, fatal)
		}
	}
	return nil
}

// watch makes sure that failures are looked for until the group is idle.
func (r *run) watch(stepping bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stepping = stepping
	if !r.watching {
		r.watching = true
		time.AfterFunc(tick, r.monitor)
	}
}

// monitor runs on a timer, since a goroutine that slept between looks would outlive a
// testing/synctest bubble whose devices have been shut down.
func (r *run) monitor() {
	for _, steps := range r.ranks {
		steps.AskSources()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watching = r.failure == nil && !r.stopped && (r.stepping || len(r.busy()) > 0); r.watching {
		time.AfterFunc(tick, r.monitor)
	}
}

func (r *run) step(w deadline, step int, fn func(context.Context, int) error) error {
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
	var running wait.Jobs
	waited, _ := wait.Commit(running.All()) // Nothing is running yet, so this closes no cycle.
	defer waited()
	for rank := range r.ranks {
		go report.Guard(func() error {
			defer running.Stop(running.Enter())
			return fn(ctx, rank)
		}, func(err error, _ bool) {
			if err != nil {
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
			if left--; ctx.Err() != nil {
				err = report.Without(err, func(err error) bool { return errors.Is(err, context.Canceled) })
			}
			if err != nil {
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
	if failure == nil { // So fn failed, if at all, on a closed group.
		return found.besides(nil)
	}
	found.dropEchoes(failure)
	return found.besides(failure)
}

// expire fails the group at the rank that is furthest behind, if any is busy.
func (r *run) expire(w deadline, queuing func(rank int) bool) {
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
