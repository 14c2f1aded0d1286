package libcuda

import (
	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

var _ driver.Visitor = (*library)(nil)

func (l *library) Enter(c driver.Context) driver.Entered {
	f := dl.NewFrame()
	calls := f.Series(3)
	calls[0].Set(l.threadExchangeStreamCaptureMode, f.In(0, uint64(driver.CaptureRelaxed)), 0)
	calls[1].Set(l.ctxGetCurrent, f.Out(1), 0)
	calls[2].Set(l.ctxPushCurrent, uintptr(c), 0)
	dl.CallSeries(calls)
	e := driver.Entered{
		Mode: driver.CaptureMode(f.Int32(0)), Top: driver.Context(f.Word(1)),
		Exchanged: driver.Result(calls[0].Result), Read: driver.Result(calls[1].Result), Pushed: driver.Result(calls[2].Result),
	}
	f.Release()
	return e
}

func (l *library) Leave(s driver.Stream, e driver.Event, mode driver.CaptureMode) driver.Left {
	f := dl.NewFrame()
	calls := f.Series(5)
	calls[0].Set(l.eventRecord, uintptr(e), uintptr(s))
	calls[1].Set(l.streamIsCapturing, uintptr(s), f.Out(0))
	calls[2].Set(l.ctxPopCurrent, f.Out(1), 0)
	calls[3].Set(l.ctxGetCurrent, f.Out(2), 0)
	calls[4].Set(l.threadExchangeStreamCaptureMode, f.In(3, uint64(mode)), 0)
	first := 0
	if s == driver.NoStream {
		first = 2
	} else if e == 0 {
		first = 1
	}
	dl.CallSeries(calls[first:])
	left := driver.Left{
		Status: driver.CaptureStatus(f.Int32(0)), Top: driver.Context(f.Word(2)),
		Recorded: driver.Result(calls[0].Result), Asked: driver.Result(calls[1].Result),
		Popped: driver.Result(calls[2].Result), Read: driver.Result(calls[3].Result), Exchanged: driver.Result(calls[4].Result),
	}
	f.Release()
	if left.Popped == driver.InvalidContext { // The thread had none.
		left.Popped = driver.Success
	}
	return left
}
