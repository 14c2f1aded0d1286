package model_test

import (
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

const mostCaptures = 64

// order tells a graph's last kernel which op its replay is.
type order struct {
	id         int
	failsCheck bool
}

// built is what the driver has seen of one graph.
type built struct {
	index                int
	orders               chan order // Each launch adds one, and its last kernel takes it.
	unfinished, destroys atomic.Int32
	closed, dropped      bool // Only the program uses these.
}

// execs is a driver that follows graphs. A graph's arguments are fixed, so its
// kernels could not otherwise tell one replay from another.
type execs struct {
	driver.Driver
	witness *witness
	all     [mostCaptures]*built
	count   int
	next    order    // The program sets it before a replay.
	handles sync.Map // It leads from a driver.GraphExec to what was built.
}

func watchExecs(sim *testgpu.Driver, v *witness) *execs {
	x := &execs{Driver: sim, witness: v}
	sim.Register("last", func(c *testgpu.Call) {
		e := x.all[testgpu.Arg[uint32](c, 1)]
		o := <-e.orders
		if o.failsCheck {
			c.FailCheck(0, check.Ordinary, check.Record{Format: "on purpose"})
		}
		e.unfinished.Add(-1)
		v.runs[o.id].Add(1)
	})
	return x
}

func (x *execs) GraphInstantiate(g driver.Graph) (driver.GraphExec, driver.Result) {
	h, r := x.Driver.GraphInstantiate(g)
	if r == driver.Success {
		x.all[x.count] = &built{index: x.count, orders: make(chan order, mostOps)}
		x.handles.Store(h, x.all[x.count])
		x.count++
	}
	return h, r
}

func (x *execs) of(h driver.GraphExec) *built {
	found, _ := x.handles.Load(h)
	e, _ := found.(*built)
	return e
}

func (x *execs) GraphLaunch(h driver.GraphExec, s driver.Stream) driver.Result {
	e := x.of(h)
	e.unfinished.Add(1)
	e.orders <- x.next
	return x.Driver.GraphLaunch(h, s)
}

func (x *execs) GraphExecDestroy(h driver.GraphExec) driver.Result {
	e := x.of(h)
	if e.destroys.Add(1) > 1 {
		x.witness.complain("graph %d was released twice", e.index)
	}
	if e.unfinished.Load() > 0 {
		x.witness.complain("graph %d was released under a replay", e.index)
	}
	return x.Driver.GraphExecDestroy(h)
}
