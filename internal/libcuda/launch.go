package libcuda

import (
	"runtime"

	"github.com/gpusink/gpusink/internal/dl"
	"github.com/gpusink/gpusink/internal/driver"
)

func (l *library) LaunchKernel(k *driver.Launch) driver.Result {
	call := (*Launcher)(l).Prepare(k, Trail{})
	r, _ := call.Results(call.Make())
	runtime.KeepAlive(k)
	return r
}

// Launcher is LaunchKernel in pieces, so that the foreign call is made from the
// caller's own frame.
type Launcher library

// LauncherOf gives nil for a driver that is not the binding itself.
func LauncherOf(d driver.Driver) *Launcher {
	l, _ := d.(*library)
	return (*Launcher)(l)
}

// LaunchCall is a launch that is ready to be made. Its driver.Launch must outlive it.
type LaunchCall struct {
	fn   uintptr
	args []uintptr
}

// Trail is what follows a launch that succeeds: a write of Stamp to Word, unless that
// is 0, and then a record of Event. With no Event it is nothing.
type Trail struct {
	Event driver.Event
	Word  driver.Ptr // needs driver.WriteValue
	Stamp uint32
}

// Prepare builds the call. Where it can, that also queues the trail: another crossing
// into C would cost as much as the record.
func (l *Launcher) Prepare(k *driver.Launch, t Trail) LaunchCall {
	// The kernel's arguments go as one buffer, which spares a pointer to each.
	args, extra := &k.Frame.Args, &k.Frame.Extra
	size := dl.Address(&extra[5])
	params := size // any good address will do for no bytes
	if len(k.Params) > 0 {
		params = dl.Address(&k.Params[0])
	}
	extra[0], extra[1], extra[2], extra[3] = launchParamPointer, params, launchParamSize, size
	extra[4], extra[5] = launchParamEnd, uintptr(len(k.Params))
	args[0], args[1], args[2], args[3] = uintptr(k.Function), uintptr(k.Grid[0]), uintptr(k.Grid[1]), uintptr(k.Grid[2])
	args[4], args[5], args[6] = uintptr(k.Block[0]), uintptr(k.Block[1]), uintptr(k.Block[2])
	args[7], args[8], args[9], args[10] = uintptr(k.Shared), uintptr(k.Stream), 0, dl.Address(&extra[0])
	if t.Event == 0 || launchAndTrail == 0 {
		return LaunchCall{l.launchKernel, args[:]}
	}
	trail := &k.Frame.Trail
	trail[0], trail[1], trail[2], trail[3] = l.launchKernel, dl.Address(args), l.eventRecord, uintptr(t.Event)
	trail[4], trail[5], trail[6] = l.streamWriteValue32, uintptr(t.Word), uintptr(t.Stamp)
	trail[7] = dl.Address(trail) // the call's one argument
	return LaunchCall{launchAndTrail, trail[7:]}
}

// Make gives a word for Results. It must stay small enough to be inlined.
func (c LaunchCall) Make() uintptr { return dl.CallWith(c.fn, c.args) }

// Trails reports whether the call queues a trail.
func (c LaunchCall) Trails() bool { return c.fn == launchAndTrail }

// Results gives the launch's result, and that of the first call of its trail to fail.
func (c LaunchCall) Results(word uintptr) (launch, trail driver.Result) {
	if c.Trails() {
		trail = driver.Result(uint64(word) >> 32)
	}
	return driver.Result(word), trail
}

// Unqueued gives what is left of k's trail, from the call that failed.
func Unqueued(k *driver.Launch) Trail {
	trail := &k.Frame.Trail
	return Trail{Event: driver.Event(trail[3]), Word: driver.Ptr(trail[5]), Stamp: uint32(trail[6])}
}
