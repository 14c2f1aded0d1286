package concurrent_test

import (
	"context"
	"errors"
	"runtime"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream"
)

func (o *op) uses() (uses []stream.Use) {
	for _, c := range o.reads {
		uses = append(uses, c.api.In())
	}
	for _, c := range o.writes {
		if o.overwrites(c) {
			uses = append(uses, c.api.Out())
		} else {
			uses = append(uses, c.api.InOut())
		}
	}
	return uses
}

// issue gives the op's issue function. Some yield, so that other calls meet work that is being issued.
func (a *actor) issue(o *op) func() error {
	yields := a.oneIn(3)
	return func() error {
		if a.note(&o.issued); yields {
			runtime.Gosched()
		}
		if o.fate == refused {
			return a.raise(o)
		}
		return o.lane.queue.push(command{work: o})
	}
}

func (a *actor) raise(o *op) error {
	a.do(func() { o.failure.raised = true })
	return o.failure
}

func (a *actor) someFate(d *device) fate {
	switch {
	case a.fatal && a.oneIn(60):
		return faults
	case a.mishap():
		return refused
	case a.mishap() && !d.sticky:
		return failsLate
	}
	return succeeds
}

func (a *actor) someCells(d *device) (cells []*cell) {
	for a.oneIn(2) && len(cells) < 2 {
		cells = append(cells, pick(a, d.cells))
	}
	return cells
}

func (a *actor) someWork(l *lane) *op {
	owner := l.device
	if a.oneIn(100) { // Naming the other device's memory is a mistake, which has to mark it.
		owner = pick(a, a.devices[:])
	}
	return &op{
		kind: launch, lane: l, reads: a.someCells(l.device), writes: []*cell{pick(a, owner.cells)},
		fate: a.someFate(l.device), polls: pick(a, []int{0, 0, 0, 0, 1, 3, 10}),
	}
}

func (a *actor) submit(o *op, more ...stream.Use) {
	a.begin(o)
	o.lane.api.Submit(&stream.Work{Kind: pick(a, []stream.Kind{stream.Kernel, stream.Kernel, stream.Call, stream.Copy}), Name: o.name},
		a.issue(o), append(o.uses(), more...)...)
	a.note(&o.end)
}

func (a *actor) launch(l *lane) { a.submit(a.someWork(l)) }

func (a *actor) burst(l *lane) {
	for range 5 {
		a.launch(l)
	}
}

func (a *actor) callback(l *lane) {
	o := a.begin(&op{kind: callback, lane: l, reads: a.someCells(l.device)})
	inside := a.child(o)
	l.api.Callback(&stream.Work{Name: o.name}, func(_ context.Context, status error) error {
		a.do(func() { o.ran, o.err, o.clean, o.runs = a.tickLocked(), status, status == nil, o.runs+1 })
		defer a.note(&o.answered)
		inside.callBackIn()
		switch {
		case status != nil && inside.oneIn(3):
			return errors.Join(echo{status}, a.raise(o))
		case !inside.mishap():
			return nil
		case inside.oneIn(3):
			panic(a.raise(o))
		}
		return a.raise(o)
	}, o.uses()...)
	a.note(&o.end)
}

// hold closes a resource under the work that holds it. Some are left for Shutdown instead,
// and their release gives it one more callback to wait for.
func (a *actor) hold(l *lane) {
	o, owner := a.begin(&op{kind: release, device: l.device}), new(*int)
	a.do(func() { a.owners = append(a.owners, owner) })
	inside, leftOpen := a.child(o), a.oneIn(3)
	r, err := finalizer.Attach(l.device.releases, owner, 0, func(int) error {
		a.do(func() { o.ran, o.runs = a.tickLocked(), o.runs+1 })
		defer a.note(&o.answered)
		if leftOpen {
			inside.callback(l)
		}
		if inside.callBackIn(); inside.oneIn(3) {
			return a.raise(o)
		}
		return nil
	}, finalizer.Options{Label: o.name})
	if err == nil {
		a.note(&o.issued)
		work := a.someWork(l)
		work.holding = o
		a.submit(work, stream.Hold(r))
		if !leftOpen {
			err = r.Close()
		}
	}
	a.do(func() { o.end, o.err = a.tickLocked(), err })
}

func (a *actor) handler(d *device) func(error) {
	return func(err error) {
		o := a.begin(&op{kind: handle, device: d, err: err})
		a.child(o).callBackIn()
		a.note(&o.end)
	}
}

func (a *actor) record(l *lane) {
	o := a.begin(&op{kind: record, device: l.device})
	l.device.api.Record(a.raise(o))
	a.note(&o.end)
}

func (a *actor) mayClose(l *lane) {
	if a.oneIn(2) {
		a.note(&l.closing)
		_ = l.api.Close() // Nothing in this backend fails to close.
	}
}
