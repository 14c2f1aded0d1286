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
	either *wait.Either // It also has the stream's context, which a group can replace.
	ended  error        // It is made once, so that it can be compared.
}

func (sc *scope) hasEnded() bool { return sc != nil && sc.ctx.Err() != nil }

// waitContextLocked gives the context that ends a submission's waits.
func (s *streamState) waitContextLocked(sc *scope) context.Context {
	if sc == nil {
		return s.ctx
	}
	if sc.either == nil || sc.either.Second.Done() != s.ctx.Done() {
		sc.either = &wait.Either{Context: sc.ctx, Second: s.ctx}
	}
	return sc.either
}

// userContextLocked gives the context whose values go with a piece of work.
func (s *streamState) userContextLocked(sc *scope) context.Context {
	if sc == nil {
		return s.ctx
	}
	return sc.ctx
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

var errContextEnded = report.New("the stream's context ended")

// contextEnded is why a stream or a handle skips work.
type contextEnded struct {
	stream string
	handle bool
	cause  error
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

// contextEndedLocked says why work is skipped, once its handle's context or its stream's has ended.
func (s *streamState) contextEndedLocked(sc *scope) error {
	ctx, kept, handle := s.ctx, &s.ctxEnded, s.ctx.Err() == nil && sc.hasEnded()
	if handle {
		ctx, kept = sc.ctx, &sc.ended
	}
	if *kept == nil {
		cause := ctx.Err()
		if given := context.Cause(ctx); given != cause { //nolint:errorlint // No method of an error may run under the lock.
			cause = report.Errorf("%w: %w", cause, report.SafeLater(given))
		}
		*kept = &contextEnded{stream: s.name(), handle: handle, cause: cause}
	}
	return *kept
}

// isOthersContextLocked reports whether root is the end of a context that work of this scope does not have.
func (s *streamState) isOthersContextLocked(root error, sc *scope) bool {
	_, ended := root.(*contextEnded)                                      //nolint:errorlint // It is ours, and never wrapped.
	return ended && root != s.ctxEnded && (sc == nil || root != sc.ended) //nolint:errorlint // These are identities.
}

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
