package cucall

import (
	"cmp"
	"runtime"
	"slices"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// Visit is what a thread had before foreign code, which may push, pop or replace contexts and change
// the capture mode. The depth of a thread's stack cannot be read, so the whole stack is taken off
// first, and put back in place of whatever that code leaves.
type Visit struct {
	mode  driver.CaptureMode
	found []driver.Context // The contexts are listed from the top down.
}

// Enter is Bind for code that is not ours. Unless it fails, Leave must follow on the same locked thread.
func (c *Context) Enter(v *Visit) error {
	e := c.visitor.Enter(c.Handle)
	if e.Exchanged|e.Read|e.Pushed != driver.Success {
		return c.undoEnter(e)
	}
	if v.mode = e.Mode; e.Top == 0 {
		return nil
	}
	err := c.pop()
	if err == nil {
		v.found, err = c.popAll()
	}
	if err == nil {
		err = c.push(c.Handle)
	}
	if err != nil {
		c.putBack(v.found)
		c.restoreMode(v.mode)
	}
	return err
}

func (c *Context) undoEnter(e driver.Entered) error {
	err := cmp.Or(c.threadFailure(exchangeCall, e.Exchanged), c.threadFailure(currentCall, e.Read), c.threadFailure(pushCall, e.Pushed))
	if e.Pushed == driver.Success {
		c.restored(c.pop())
	}
	if e.Exchanged == driver.Success {
		c.restoreMode(e.Mode)
	}
	return err
}

// Leave puts the thread back as Enter found it. What became of s and e is left to the caller.
func (c *Context) Leave(v *Visit, s driver.Stream, e driver.Event) driver.Left {
	l := c.visitor.Leave(s, e, v.mode)
	if l.Popped|l.Read|l.Exchanged != driver.Success || l.Top != 0 {
		c.restored(cmp.Or(c.threadFailure(popCall, l.Popped), c.threadFailure(currentCall, l.Read), c.threadFailure(exchangeCall, l.Exchanged)))
		c.clearStack()
	}
	c.putBack(v.found)
	return l
}

func (c *Context) putBack(found []driver.Context) {
	for _, context := range slices.Backward(found) {
		c.restored(c.push(context))
	}
}

// BindForeign is Enter in the form of Bind.
func (c *Context) BindForeign() (restore func(), err error) {
	v := new(Visit)
	if err := c.Enter(v); err != nil {
		return nil, err
	}
	return func() { c.Leave(v, driver.NoStream, 0) }, nil
}

// Foreign runs fn on a thread that BindForeign has prepared.
func (c *Context) Foreign(fn func() error) error { return prepared(c.BindForeign, fn) }

// popAll gives the contexts that it took off the thread's stack, from the top down.
func (c *Context) popAll() (popped []driver.Context, err error) {
	for {
		top, r := c.Driver.CtxGetCurrent()
		if r != driver.Success || top == 0 {
			return popped, c.threadFailure(currentCall, r)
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
		c.restored(c.threadFailure(currentCall, r))
	} else if top == 0 {
		defer c.clearStack()
	}
	fn()
}
