package nccl

import (
	"github.com/gpusink/gpusink/internal/cu/driver"
)

// captured is the collectives in one graph. NCCL ties them to a CUDA user object, which
// lives until the graph and all that was instantiated from it have been destroyed.
type captured struct {
	calls   []*call
	holders int
}

// capture needs mu.
func (n *simulated) capture(s driver.Stream, k *call) {
	if n.graphs[s] == nil {
		n.graphs[s] = &captured{holders: 1}
	}
	n.graphs[s].calls = append(n.graphs[s].calls, k)
	k.end.graphs++
}

// share gives the collectives of one handle to another too.
func (n *simulated) share(from, to any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if g := n.graphs[from]; g != nil {
		n.graphs[to] = g
		g.holders++
	}
}

func (n *simulated) drop(handle any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	g := n.graphs[handle]
	if g == nil {
		return
	}
	delete(n.graphs, handle)
	if g.holders--; g.holders == 0 {
		for _, k := range g.calls {
			k.end.graphs--
		}
		n.broadcastChange()
	}
}

// awaitGraphs is the loop in NCCL's commDestroySync, which an abort runs too.
func (n *simulated) awaitGraphs(e *end) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for e.graphs > 0 {
		changed := n.changed
		n.mu.Unlock()
		select {
		case <-changed:
			n.mu.Lock()
		case <-n.over:
			n.mu.Lock()
			return
		}
	}
	e.gone = true
}

// gone reports whether the abort or the destroy of rank 0's first communicator has returned.
func (n *simulated) gone() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, e := range n.ends {
		if e.ordinal == 0 {
			return e.gone
		}
	}
	return false
}

// graphDriver tells the simulated library what becomes of graphs.
type graphDriver struct {
	driver.Driver
	lib *simulated
}

func (d graphDriver) StreamEndCapture(s driver.Stream) (driver.Graph, driver.Result) {
	g, r := d.Driver.StreamEndCapture(s)
	if r == driver.Success {
		d.lib.share(s, g)
	}
	d.lib.drop(s)
	return g, r
}

func (d graphDriver) GraphInstantiate(g driver.Graph) (driver.GraphExec, driver.Result) {
	exec, r := d.Driver.GraphInstantiate(g)
	if r == driver.Success {
		d.lib.share(g, exec)
	}
	return exec, r
}

func (d graphDriver) GraphLaunch(exec driver.GraphExec, s driver.Stream) driver.Result {
	d.lib.mu.Lock()
	if g := d.lib.graphs[exec]; g != nil {
		for _, k := range g.calls {
			k.queue()
		}
	}
	d.lib.mu.Unlock()
	return d.Driver.GraphLaunch(exec, s)
}

func (d graphDriver) GraphDestroy(g driver.Graph) driver.Result {
	return d.destroyed(g, d.Driver.GraphDestroy(g))
}

func (d graphDriver) GraphExecDestroy(exec driver.GraphExec) driver.Result {
	return d.destroyed(exec, d.Driver.GraphExecDestroy(exec))
}

func (d graphDriver) destroyed(handle any, r driver.Result) driver.Result {
	if r == driver.Success {
		d.lib.drop(handle)
	}
	return r
}
