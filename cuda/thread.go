package cuda

import (
	"runtime"

	"github.com/gpusink/gpusink/internal/driver"
	"github.com/gpusink/gpusink/internal/report"
)

// restorers holds the functions that relax and bind return, so that those do not
// allocate. Each array is indexed by the capture mode to go back to.
type restorers struct{ mode, both [3]func() }

func (d *device) prepareRestorers() {
	for i := range d.restore.mode {
		mode := driver.CaptureMode(i)
		d.restore.mode[i] = func() {
			if mode != driver.CaptureRelaxed {
				_, r := d.drv.ExchangeCaptureMode(mode)
				d.restored("cuThreadExchangeStreamCaptureMode", r)
			}
		}
		d.restore.both[i] = func() {
			d.restore.mode[mode]()
			d.restored("cuCtxPopCurrent", d.drv.CtxPopCurrent())
		}
	}
}

func (d *device) restored(call string, r driver.Result) {
	if r != driver.Success {
		d.core.Record(report.Errorf("restore a thread: %w", d.threadFailure(call, r)))
	}
}

// threadFailure has no second call to tell a doubtful code by.
func (d *device) threadFailure(call string, r driver.Result) error {
	return d.failure(call, r, r.Severity() == driver.Fatal)
}

// relax sets a locked thread's capture mode. In the default mode, a query, an
// allocation or a free here would ruin a graph capture on any other thread.
func (d *device) relax() (restore func(), err error) { return d.exchangeMode(&d.restore.mode) }

func (d *device) exchangeMode(restore *[3]func()) (func(), error) {
	mode, r := d.drv.ExchangeCaptureMode(driver.CaptureRelaxed)
	if r != driver.Success {
		return nil, d.threadFailure("cuThreadExchangeStreamCaptureMode", r)
	}
	return restore[mode], nil
}

// bind is relax, with the context made current too.
func (d *device) bind() (restore func(), err error) {
	if r := d.drv.CtxPushCurrent(d.context); r != driver.Success {
		return nil, d.threadFailure("cuCtxPushCurrent", r)
	}
	if restore, err = d.exchangeMode(&d.restore.both); err != nil {
		d.restored("cuCtxPopCurrent", d.drv.CtxPopCurrent())
	}
	return restore, err
}

func (d *device) bound(fn func() error) error { return prepared(d.bind, fn) }

func (d *device) relaxed(fn func() error) error { return prepared(d.relax, fn) }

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

// anyContext makes a driver call that names a stream or an event. Such calls work
// with no context current, which saves a fifth of a launch's time. NVIDIA does not
// promise that, so one that is refused for its context is made again with ours bound.
// "Not ready" is no failure: fn keeps it if it matters.
func (d *device) anyContext(call string, fn func() driver.Result) error {
	if d.needsContext.Load() {
		return d.inContext(call, fn)
	}
	return d.retry(call, fn(), fn)
}

// retry takes the result of a call that was made in any context.
func (d *device) retry(call string, r driver.Result, fn func() driver.Result) error {
	switch r {
	case driver.Success, driver.NotReady:
		return nil
	case driver.InvalidContext, driver.InvalidHandle, driver.ContextIsDestroyed:
		err := d.inContext(call, fn)
		if err == nil {
			d.needsContext.Store(true)
		}
		return err
	default:
		return d.check(call, r)
	}
}

// onStream is anyContext for a stream that may be a default one, which only a
// current context gives a meaning.
func (d *device) onStream(s driver.Stream, call string, fn func() driver.Result) error {
	if s <= driver.StreamPerThread {
		return d.inContext(call, fn)
	}
	return d.anyContext(call, fn)
}

func (d *device) inContext(call string, fn func() driver.Result) error {
	return d.bound(func() error {
		if r := fn(); r != driver.NotReady {
			return d.check(call, r)
		}
		return nil
	})
}

// idle queries a stream of our own, on a relaxed thread.
func (d *device) idle(s driver.Stream) (bool, error) {
	var r driver.Result
	err := d.anyContext("cuStreamQuery", func() driver.Result { r = d.drv.StreamQuery(s); return r })
	return err == nil && r == driver.Success, err
}
