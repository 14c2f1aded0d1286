package nccl

import (
	"context"

	"github.com/gpusink/gpusink/cuda"
)

// issue returns only when NCCL has put the kernel in the stream or never will, so
// that the stream's marker comes after it. The stream keeps it on one thread.
func (c *comm) issue(s *cuda.Stream, k collective, n cuda.Native) error {
	if err := c.failure.Err(); err != nil {
		return err
	}
	what := k.what()
	op := c.op(what)
	if err := c.awaitRoom(s, op); err != nil {
		return c.giveUp(err)
	}

	ctx, cancel := context.WithTimeoutCause(context.Background(), c.limit, stalled(c.limit))
	defer cancel()
	select {
	case c.issuing <- struct{}{}:
	case <-ctx.Done():
		c.abandon(&Error{Op: op, Err: ended(ctx)}) // The call in progress may be waiting for this one.
		return c.failure.Err()
	}
	// These are deferred, since the call and the owner's abort may end the goroutine.
	var aborted error
	defer func() {
		<-c.issuing
		c.dev.Record(aborted)
	}()
	defer func() {
		if c.failure.Err() != nil {
			aborted = c.abortIssuing()
		}
	}()

	c.prune()
	l, err := c.start(s, op, k, n)
	if err == nil {
		err = c.await(ctx, op, inProgress)
	}
	if err != nil {
		return c.fail(err)
	}
	l.add(what)
	return nil
}

func (c *comm) giveUp(err error) error {
	err = c.fail(err)
	c.dev.Record(c.abort())
	return err
}

// awaitRoom has no deadline, since the collectives ahead have their own.
func (c *comm) awaitRoom(s *cuda.Stream, op string) error {
	l, err := c.watch(s, false)
	if err != nil {
		return &Error{Op: op, Err: err}
	}
	return c.until(context.Background(), op, func() (bool, error) {
		_, _, count := l.oldest()
		return count < mostUnfinished, nil
	})
}

func (c *comm) start(s *cuda.Stream, op string, k collective, n cuda.Native) (*lane, error) {
	c.calls.Lock()
	defer c.calls.Unlock()
	if err := c.failure.Err(); err != nil {
		return nil, err
	}
	if c.handle == 0 { // A poisoned device releases it without waiting.
		return nil, &Error{Op: op, Err: &cuda.ClosedError{What: c.name}}
	}
	l, err := c.watch(s, true)
	if err != nil {
		return nil, &Error{Op: op, Err: err}
	}
	c.callCollective(op, k, n)
	return l, c.failure.Err()
}
