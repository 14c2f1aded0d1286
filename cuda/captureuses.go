package cuda

import (
	"cmp"

	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/stream"
)

// borrowing is a module or an allocation that a capture holds until it ends. The driver
// has its address meanwhile, so a Close on another goroutine must not release it.
type borrowing struct {
	held  *releaser
	name  string
	piece int // piece is the index of the first piece that named it.
}

// keep has the graph keep what the next piece names. k is the piece's kernel, if it has one.
func (c *capture) keep(args []Arg, k *Kernel) error {
	if k != nil {
		if err := c.keepModule(k.module); err != nil {
			return err
		}
	}
	if k != nil && k.guard != nil && k.guard.twin != nil {
		if err := c.needSlot(); err != nil {
			return err
		}
	}
	for _, a := range args {
		if err := c.keepArg(a); err != nil {
			return err
		}
	}
	// This comes after the holds, so that it finds any Close that was too early to see them.
	var buffers, temporaries []stream.Use
	for _, a := range args {
		if a.region.valid() && c.temporaries[a.region.memory] {
			temporaries = append(temporaries, a.region.use(a.access))
		} else if a.region.valid() {
			buffers = append(buffers, a.region.use(a.access))
		}
	}
	return cmp.Or(c.buffers.Add(c.queue.dev.inner, buffers...), c.own.Add(c.queue.dev.inner, temporaries...))
}

func (c *capture) keepArg(a Arg) error {
	g := c.graph
	if p, found := a.pact(); found {
		g.addPact(p)
	}
	switch {
	case a.region.valid():
		m := a.region.memory
		if a.region.onHost() {
			c.notePinned(a.region)
		}
		if !a.region.owns && !c.temporaries[m] {
			c.views[a.region.viewed()] = true
		}
		if !c.isNew(&m.held.releaser) {
			return nil
		}
		if g.memory = append(g.memory, m); m.module != nil {
			return c.keepModule(m.module)
		}
		return c.borrow(&m.held.releaser, a.region.name())
	case a.other != nil && a.other.handle != nil && a.other.handle.check(c.queue.dev) == nil && c.isNew(a.other.handle.releaser):
		h := a.other.handle
		if !h.releaser.resource.Retain() {
			return &ClosedError{What: h.name()}
		}
		g.handles, g.held.retained = append(g.handles, h), append(g.held.retained, h.releaser.resource)
	case a.kind == aCheck:
		g.held.hasCheck = true
		return c.needSlot()
	}
	return nil
}

// needSlot has each replay take a slot, for a piece that may fail by itself.
func (c *capture) needSlot() error {
	if c.graph.held.control != 0 {
		return nil
	}
	var control region
	err := c.allocate(&control, 0, check.ParamBytes, "checks")
	c.graph.held.control = control.ptr()
	return err
}

func (c *capture) keepModule(m *Module) error {
	if !c.isNew(&m.held.releaser) {
		return nil
	}
	c.graph.modules = append(c.graph.modules, m)
	return c.borrow(&m.held.releaser, m.name())
}

func (c *capture) isNew(r *releaser) bool {
	was := c.seen[r]
	c.seen[r] = true
	return !was
}

func (c *capture) borrow(held *releaser, name string) error {
	if !held.resource.Retain() {
		return &ClosedError{What: name}
	}
	held.captures.Add(1)
	c.borrowed = append(c.borrowed, borrowing{held, name, len(c.graph.held.pieces)})
	return nil
}

// closedMeanwhile names the first piece that uses something which has been closed since.
func (c *capture) closedMeanwhile() error {
	for _, b := range c.borrowed {
		if b.held.closed.Load() {
			return c.fail(&c.graph.held.pieces[b.piece], &ClosedError{What: b.name})
		}
	}
	return nil
}

func (c *capture) returnBorrowed() {
	for _, b := range c.borrowed {
		b.held.captures.Add(-1)
		b.held.resource.Release()
	}
}
