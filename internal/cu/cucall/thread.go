package cucall

import (
	"runtime"
	"slices"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
)

const exchangeCall = "cuThreadExchangeStreamCaptureMode"

// restorers holds the functions that Relax and Bind return, so that those do not
// allocate. Each array is indexed by the capture mode to go back to.
type restorers struct{ mode, both [3]func() }

func (c *Context) prepareRestorers() {
	for i := range c.restore.mode {
		mode := driver.CaptureMode(i)
		c.restore.mode[i] = func() {
			if mode != driver.CaptureRelaxed {
				c.restoreMode(mode)
			}
		}
		c.restore.both[i] = func() {
			c.restore.mode[mode]()
			c.restored(c.pop())
		}
	}
}

func (c *Context) restoreMode(mode driver.CaptureMode) {
	_, r := c.Driver.ExchangeCaptureMode(mode)
	c.restored(c.threadFailure(exchangeCall, r))
}

func (c *Context) restored(err error) {
	if err != nil {
		c.record(report.Errorf("restore a thread: %w", err))
	}
}

// threadFailure is Check with no second call, since that would need the thread prepared too.
func (c *Context) threadFailure(call string, r driver.Result) error {
	if r == driver.Success {
		return nil
	}
	return c.failure(call, r, r.Severity() == driver.Fatal)
}

// Relax sets a locked thread's capture mode. In the default mode, a query, an
// allocation or a free here would ruin a graph capture on any other thread.
func (c *Context) Relax() (restore func(), err error) { return c.exchangeMode(&c.restore.mode) }

func (c *Context) exchangeMode(restore *[3]func()) (func(), error) {
	mode, r := c.Driver.ExchangeCaptureMode(driver.CaptureRelaxed)
	if r != driver.Success {
		return nil, c.threadFailure(exchangeCall, r)
	}
	return restore[mode], nil
}

// Bind is Relax, with the context made current too.
func (c *Context) Bind() (restore func(), err error) {
	if err := c.push(c.Handle); err != nil {
		return nil, err
	}
	if restore, err = c.exchangeMode(&c.restore.both); err != nil {
		c.restored(c.pop())
	}
	return restore, err
}

func (c *Context) push(context driver.Context) error {
	return c.threadFailure("cuCtxPushCurrent", c.Driver.CtxPushCurrent(context))
}

func (c *Context) pop() error { return c.threadFailure("cuCtxPopCurrent", c.Driver.CtxPopCurrent()) }

// BindForeign is Bind for code that is not ours, which may push, pop or replace contexts and
// change the capture mode. The depth of a thread's stack cannot be read, so the whole stack
// is taken off first, and put back in place of whatever that code leaves.
func (c *Context) BindForeign() (restore func(), err error) {
	mode, r := c.Driver.ExchangeCaptureMode(driver.CaptureRelaxed)
	if r != driver.Success {
		return nil, c.threadFailure(exchangeCall, r)
	}
	found, err := c.popAll()
	putBack := func() {
		for _, context := range slices.Backward(found) {
			c.restored(c.push(context))
		}
		c.restoreMode(mode)
	}
	if err == nil {
		err = c.push(c.Handle)
	}
	if err != nil {
		putBack()
		return nil, err
	}
	return func() {
		c.clearStack()
		putBack()
	}, nil
}

// popAll gives the contexts that it took off the thread's stack, from the top down.
func (c *Context) popAll() (popped []driver.Context, err error) {
	for {
		top, r := c.Driver.CtxGetCurrent()
		if r != driver.Success || top == 0 {
			return popped, c.threadFailure("cuCtxGetCurrent", r)
		}
		if err := c.pop(); err != nil {
			return popped, err
		}
		popped = append(popped, top)
	}
}

// clearStack tries a second time after a failure, since a thread that keeps a context passes it on.
func (c *Context) clearStack() {
	if _, err := c.popAll(); err != nil {
		c.restored(err)
		_, _ = c.popAll() // The first failure has been reported.
	}
}

// AfterRelease runs foreign code once the context is no longer ours to bind. That code may
// destroy the context, so a stack that the thread already had is not touched.
func (c *Context) AfterRelease(fn func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if mode, r := c.Driver.ExchangeCaptureMode(driver.CaptureRelaxed); r == driver.Success {
		defer c.restoreMode(mode)
	} else {
		c.restored(c.threadFailure(exchangeCall, r))
	}
	if top, r := c.Driver.CtxGetCurrent(); r != driver.Success {
		c.restored(c.threadFailure("cuCtxGetCurrent", r))
	} else if top == 0 {
		defer c.clearStack()
	}
	fn()
}

// Relaxed runs fn on a thread that Relax has prepared.
func (c *Context) Relaxed(fn func() error) error { return prepared(c.Relax, fn) }

// Bound runs fn on a thread that Bind has prepared.
func (c *Context) Bound(fn func() error) error { return prepared(c.Bind, fn) }

// Foreign runs fn on a thread that BindForeign has prepared.
func (c *Context) Foreign(fn func() error) error { return prepared(c.BindForeign, fn) }

func prepared(prepare func() (func(), error), fn func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	restore, err := prepare()
	if err != nil {
		return err
	}
	defer restore()
	return fn()
}
