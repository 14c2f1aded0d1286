package stream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
)

// WithContext returns another handle on the same stream, so that a pooled stream can follow a
// request. Once ctx ends, work queued through the handle is skipped and stops waiting for room.
// Its callbacks and the [Trace] get ctx. The stream's own context still applies. With a nil ctx
// the handle has none. Closing either handle closes the stream.
func (s *Stream) WithContext(ctx context.Context) *Stream {
	if !s.valid() {
		return s
	}
	with := &Stream{state: s.state, cleanup: s.cleanup, first: s.first}
	if with.first == nil {
		with.first = s
	}
	if ctx != nil {
		with.scope = &scope{ctx: ctx}
	}
	return with
}

// scope is a handle's context. Work points to it, and so does not keep the handle alive.
// Work from a handle with no context has a nil scope.
type scope struct {
	ctx    context.Context
	either *wait.Either // either also ends with the stream's context, or its group's.
}

func (sc *scope) hasEnded() bool { return sc != nil && sc.ctx.Err() != nil }

// contextLocked gives the context of the stream's work, which a group's failure ends too.
func (s *streamState) contextLocked() context.Context {
	if r := s.rank; r != nil && (!r.halted || r.open) {
		return r.ctx
	}
	return s.ctx
}

// contextLocked gives the context that ends the job's waits.
func (j *job) contextLocked() context.Context {
	if j.ctx != nil {
		return j.ctx
	}
	j.ctx, j.rank = j.stream.contextLocked(), j.stream.rank
	if sc := j.scope; sc != nil {
		if sc.either == nil || sc.either.Second.Done() != j.ctx.Done() {
			sc.either = &wait.Either{Context: sc.ctx, Second: j.ctx}
		}
		j.ctx = sc.either
	}
	return j.ctx
}

// cancelledLocked says why the job is skipped, once vital work has failed, its group has halted the step, or one of its contexts has ended.
func (j *job) cancelledLocked() error {
	switch s := j.stream; {
	case j.fence:
	case s.broken != nil && j.waiter == nil && !j.observes:
		return halted{s.broken}
	case s.rank != nil && s.rank.halted && s.rank.open:
		return halted{context.Cause(s.rank.until)}
	case s.mayEnd && s.ctx.Err() != nil:
		return newContextEnded(s.ctx, s, false)
	case j.scope.hasEnded():
		return newContextEnded(j.scope.ctx, s, true)
	}
	return nil
}

// run calls the callback without the lock. streamCtx is its stream's context.
func (cb *callback) run(streamCtx context.Context, status error) error {
	ctx := streamCtx
	if cb.scope != nil {
		ctx = cb.scope.ctx
	}
	if cb.scope != nil && streamCtx.Done() != nil {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		follow := func() { cancel(context.Cause(streamCtx)) }
		defer context.AfterFunc(streamCtx, follow)()
		if streamCtx.Err() != nil { // AfterFunc would get to it too late.
			follow()
		}
	}
	return cb.fn(context.WithValue(ctx, callbackKey{}, cb), status)
}

// contextEnded is why a stream or a handle skips work.
type contextEnded struct {
	stream string
	handle bool
	cause  error
	given  error           // The context was given this cause, whose methods must not run under the lock.
	done   <-chan struct{} // done stands for the context, and keeps none of its values alive.
}

func newContextEnded(ctx context.Context, s *streamState, handle bool) error {
	e := &contextEnded{stream: s.name(), handle: handle, cause: ctx.Err(), given: context.Cause(ctx), done: ctx.Done()}
	if e.given != e.cause { //nolint:errorlint // These are identities.
		e.cause = report.Errorf("%w: %w", e.cause, report.SafeLater(e.given))
	}
	return e
}

// repeats reports whether root is the end of the same context, or of one with the same cause, as its children have.
func (e *contextEnded) repeats(root error) bool {
	other, ok := root.(*contextEnded) //nolint:errorlint // It is ours, and never wrapped.
	return ok && (e.done == other.done || same(e.given, other.given))
}

// isOf reports whether the context that ended is one of the job's own.
func (e *contextEnded) isOf(j *job) bool {
	return e.done == j.stream.ctx.Done() || j.scope != nil && e.done == j.scope.ctx.Done()
}

func (e *contextEnded) Error() string {
	if e.handle {
		return report.Fit(e, "the handle's context ended: "+report.Text(e.cause))
	}
	return report.Fit(e, "the stream's context ended: "+report.Text(e.cause))
}

// through gives the text for work whose own context lives, and that was skipped because
// this context's end left the named data marked.
func (e *contextEnded) through(data string) string {
	whose := e.stream
	if e.handle {
		whose = "a handle on " + whose
	}
	return fmt.Sprintf("%s was left with no good data when the context of %s ended: %s", data, whose, report.Text(e.cause))
}

func (e *contextEnded) Unwrap() error        { return e.cause }
func (e *contextEnded) LogValue() slog.Value { return report.Log(e, slog.String("stream", e.stream)) }

// ContextEnded reports whether ctx has ended and err holds nothing worse: only skipped work and
// waits that gave up. [errors.Is] cannot tell that, since it also finds the end of somebody
// else's context, which reaches other work through marked data.
func ContextEnded(ctx context.Context, err error) bool {
	return ctx != nil && ctx.Err() != nil && onlyContexts(ctx, report.Safe(err))
}

func onlyContexts(ctx context.Context, err error) bool {
	switch err.(type) { //nolint:errorlint // Every branch of the tree is judged.
	case nil, *PoisonedError:
		return false
	case *contextEnded, *TimeoutError:
		return true
	}
	if causes := report.Causes(err); len(causes) > 0 {
		return !slices.ContainsFunc(causes, func(cause error) bool { return !onlyContexts(ctx, cause) })
	}
	return errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))
}
