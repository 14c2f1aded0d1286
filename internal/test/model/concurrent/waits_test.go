package concurrent_test

import (
	"context"

	"github.com/gpusink/gpusink/stream"
)

// wait makes a call that can wait, and writes down its answer. It calls waiting once the
// call is waiting. Some calls are given up at that moment.
func (a *actor) wait(o *op, waiting func(), call func(context.Context) error) {
	ctx, cancel := context.WithCancel(a.ctx)
	defer cancel()
	impatient := o.kind != shutdown && a.oneIn(10)
	err := call(patient{ctx, func() {
		if a.note(&o.waiting); impatient {
			a.do(func() { o.gaveUp = true })
			cancel()
		}
		waiting()
	}})
	clean := err == nil || !o.is(point, access) && stream.ResultOK(err)
	a.do(func() {
		o.answered, o.err, o.clean = a.tickLocked(), err, clean
		o.end = min(o.end, o.answered)
	})
}

func nothing() {}

func (a *actor) syncStream(l *lane) {
	a.wait(a.begin(&op{kind: streamSync, lane: l}), nothing, l.api.Sync)
}

func (a *actor) syncDevice(l *lane) {
	a.wait(a.begin(&op{kind: deviceSync, device: l.device}), nothing, l.device.api.Sync)
}

func (a *actor) shutDown(d *device) {
	a.wait(a.begin(&op{kind: shutdown, device: d}), nothing, d.api.Shutdown)
}

// mayShutDown is always tried where it has to be refused.
func (a *actor) mayShutDown(l *lane) {
	if a.parent != nil && !a.abrupt {
		a.shutDown(a.parent.device)
	} else if a.abrupt && (a.parent != nil || a.oneIn(2)) {
		a.shutDown(l.device)
	}
}

func (a *actor) read(l *lane) { a.readCell(l, pick(a, l.device.cells)) }

func (a *actor) readCell(l *lane, c *cell) {
	o := a.begin(&op{kind: read, lane: l, reads: []*cell{c}, fate: a.someFate(l.device)})
	issue := a.issue(o)
	a.wait(o, nothing, func(ctx context.Context) error {
		return l.api.Read(ctx, &stream.Work{Name: o.name}, 8,
			func(int64, int64) (stream.Piece, error) { return piece{}, issue() },
			func(int64, int64, stream.Piece) { a.do(func() { o.runs++ }) }, c.api.In())
	})
}

func (a *actor) access(l *lane) {
	c := pick(a, l.device.cells)
	o := a.begin(&op{kind: access, device: l.device, reads: []*cell{c}})
	a.wait(o, nothing, func(ctx context.Context) error {
		return c.api.Access(ctx, 0, 8, func() error {
			a.do(func() {
				o.ran, o.runs = a.tickLocked(), o.runs+1
				o.readCellsLocked()
			})
			return nil
		})
	})
}

func (a *actor) point(l *lane) {
	o := a.begin(&op{kind: point, lane: l, reads: a.someCells(l.device)})
	var issue func() error
	if a.oneIn(2) {
		issue = a.issue(o)
	}
	p := l.api.Point(&stream.Work{Kind: pick(a, []stream.Kind{stream.Bookkeeping, stream.Copy}), Name: o.name}, issue, o.uses()...)
	a.note(&o.end)
	a.wait(o, nothing, p.Wait)
}
