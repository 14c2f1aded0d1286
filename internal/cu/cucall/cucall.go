// Package cucall makes checked calls to the CUDA driver. It prepares the calling thread,
// leaves it as it was found, and turns result codes into errors.
package cucall

import (
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
)

// Failure is a call that the driver refused.
type Failure struct {
	Call   string
	Result driver.Result
	Reason string // Reason comes from the driver's log, and may be empty.
	Fatal  bool   // The context is dead for good.
}

// Context makes the calls for one CUDA context. It is safe for concurrent use once
// Handle and Service are set.
type Context struct {
	Driver driver.Driver
	Handle driver.Context
	// Service is a stream of our own, for the calls that have no other. It never runs a kernel.
	Service driver.Stream
	// Leaked counts the handles that could not be freed.
	Leaked atomic.Int64

	visitor      driver.Visitor
	newError     func(Failure) error
	record       func(error)
	restore      restorers
	needsContext atomic.Bool // The driver wants the context current even for calls on a stream.
}

// New gives a Context with no Handle yet. newError makes the errors that its calls return.
// record takes the failures to restore a thread, which have no caller.
func New(drv driver.Driver, newError func(Failure) error, record func(error)) *Context {
	c := &Context{Driver: drv, visitor: driver.VisitorOf(drv), newError: newError, record: record}
	c.prepareRestorers()
	return c
}

// Check turns a result into an error. It poisons nothing: package stream does that
// when the error reaches it, once it knows which work is suspect.
func (c *Context) Check(call string, r driver.Result) error {
	if r == driver.Success {
		return nil
	}
	severity := r.Severity()
	return c.failure(call, r, severity == driver.Fatal || severity == driver.Doubtful && c.FailsAgain())
}

func (c *Context) failure(call string, r driver.Result, fatal bool) error {
	return c.newError(Failure{Call: call, Result: r, Reason: c.loggedReason(call, r), Fatal: fatal})
}

// FailsAgain makes a second, harmless call, which fails only on a dead context.
func (c *Context) FailsAgain() bool {
	if c.Service == 0 {
		return false
	}
	var r driver.Result
	err := c.Bound(func() error { r = c.Driver.StreamQuery(c.Service); return nil })
	return err != nil || r != driver.Success && r != driver.NotReady
}

// OnStream makes a call that names stream s, or one of its events. Such calls work with no
// context current, which saves a fifth of a launch's time. NVIDIA does not promise that, so
// one that is refused for its context is made again with ours bound. A default stream
// always needs the context. "Not ready" is no failure: fn keeps it if it matters.
func (c *Context) OnStream(s driver.Stream, call string, fn func() driver.Result) error {
	if s <= driver.StreamPerThread || c.needsContext.Load() {
		return c.InContext(call, fn)
	}
	if r := fn(); r != driver.Success && r != driver.NotReady {
		return c.retry(call, r, fn)
	}
	return nil
}

// OnEvent is OnStream for a call that names only an event.
func (c *Context) OnEvent(call string, fn func() driver.Result) error {
	return c.OnStream(c.Service, call, fn)
}

// LacksContext reports whether a call that gave r may have failed only because our context was not current.
func LacksContext(r driver.Result) bool {
	return r == driver.InvalidContext || r == driver.InvalidHandle || r == driver.ContextIsDestroyed
}

func (c *Context) retry(call string, r driver.Result, fn func() driver.Result) error {
	if !LacksContext(r) {
		return c.Check(call, r)
	}
	err := c.InContext(call, fn)
	if err == nil {
		c.needsContext.Store(true)
	}
	return err
}

// InContext makes a call with the context bound. "Not ready" is no failure.
func (c *Context) InContext(call string, fn func() driver.Result) error {
	return c.Bound(func() error {
		if r := fn(); r != driver.NotReady {
			return c.Check(call, r)
		}
		return nil
	})
}

// Idle queries a stream of our own. It needs a relaxed thread.
func (c *Context) Idle(s driver.Stream) (bool, error) {
	var r driver.Result
	err := c.OnStream(s, "cuStreamQuery", func() driver.Result { r = c.Driver.StreamQuery(s); return r })
	return err == nil && r == driver.Success, err
}

// Probe fails if the context is dead. It needs a relaxed thread.
func (c *Context) Probe() error {
	_, err := c.Idle(c.Service)
	return err
}

// FreeEach makes every free, whatever became of the others. It needs the context bound.
func FreeEach[H any](c *Context, handles []H, call string, free func(H) driver.Result) error {
	var errs []error
	for _, h := range handles {
		if err := c.Check(call, free(h)); err != nil {
			c.Leaked.Add(1)
			errs = append(errs, err)
		}
	}
	return report.Join(errs)
}
