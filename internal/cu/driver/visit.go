package driver

// Visitor makes the calls that go around foreign code. They are so short that reaching the driver takes
// most of their time, so a binding makes each group in one go. Every call is made, whatever became of the others.
type Visitor interface {
	// Enter relaxes the thread's capture mode, reads its current context, and pushes c.
	Enter(c Context) Entered
	// Leave records e on s unless e is zero, and asks whether s is capturing unless s is NoStream. Then it
	// pops a context if the thread has one, reads the current context, and sets the capture mode.
	Leave(s Stream, e Event, mode CaptureMode) Left
}

// NoStream is no stream at all, whereas zero is the default one.
const NoStream = ^Stream(0)

// Entered is what Enter found, and the result of each call.
type Entered struct {
	Top                     Context
	Mode                    CaptureMode
	Exchanged, Read, Pushed Result
}

// Left is what Leave found, and the result of each call.
type Left struct {
	Top                                      Context
	Status                                   CaptureStatus
	Recorded, Asked, Popped, Read, Exchanged Result
}

// VisitorOf gives d itself, or else a Visitor that makes d's calls one by one.
func VisitorOf(d Driver) Visitor {
	if v, ok := d.(Visitor); ok {
		return v
	}
	return oneByOne{d}
}

type oneByOne struct{ Driver }

func (d oneByOne) Enter(c Context) (e Entered) {
	e.Mode, e.Exchanged = d.ExchangeCaptureMode(CaptureRelaxed)
	e.Top, e.Read = d.CtxGetCurrent()
	e.Pushed = d.CtxPushCurrent(c)
	return e
}

func (d oneByOne) Leave(s Stream, e Event, mode CaptureMode) (l Left) {
	if e != 0 {
		l.Recorded = d.EventRecord(e, s)
	}
	if s != NoStream {
		l.Status, l.Asked = d.StreamIsCapturing(s)
	}
	if l.Top, l.Read = d.CtxGetCurrent(); l.Top != 0 {
		l.Popped = d.CtxPopCurrent()
		l.Top, l.Read = d.CtxGetCurrent()
	}
	_, l.Exchanged = d.ExchangeCaptureMode(mode)
	return l
}
