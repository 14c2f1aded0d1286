package cucall

import (
	"runtime"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
)

const (
	exchangeCall = "cuThreadExchangeStreamCaptureMode"
	currentCall  = "cuCtxGetCurrent"
	pushCall     = "cuCtxPushCurrent"
	popCall      = "cuCtxPopCurrent"
)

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
	return c.threadFailure(pushCall, c.Driver.CtxPushCurrent(context))
}

func (c *Context) pop() error { return c.threadFailure(popCall, c.Driver.CtxPopCurrent()) }

// Relaxed runs fn on a thread that Relax has prepared.
func (c *Context) Relaxed(fn func() error) error { return prepared(c.Relax, fn) }

// Bound runs fn on a thread that Bind has prepared.
func (c *Context) Bound(fn func() error) error { return prepared(c.Bind, fn) }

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
