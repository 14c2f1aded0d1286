package cuda

import "github.com/gpusink/gpusink/internal/cu/check"

// borrowing is a module or an allocation that a capture holds until it ends. The driver
// has its address meanwhile, so a Close on another goroutine must not release it.
type borrowing struct {
	held  *releaser
	name  string
	piece int // This is the index of the first piece that named it.
}

// keep has the graph keep what the next piece names. k is the piece's kernel, if it has one.
func (c *capture) keep(args []Arg, k *Kernel) error {
	if k != nil {
		if err := c.keepModule(k.module); err != nil {
			return err
		}
	}
	for _, a := range args {
		if err := c.keepArg(a); err != nil {
			return err
		}
	}
	// This comes after the holds, so that it finds any Close that was too early to see them.
	for _, overwriting := range []bool{false, true} { // A piece reads before it writes.
		for _, a := range args {
			if (a.access == overwrites) != overwriting {
				continue
			}
			if err := c.noteUse(a); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *capture) keepArg(a Arg) error {
	g := c.graph
	switch {
	case a.region.valid():
		m := a.region.memory
		if a.region.onHost() {
			c.notePinned(a.region)
		}
		if !c.isNew(&m.held.releaser) {
			return nil
		}
		if g.memory = append(g.memory, m); m.module != nil {
			return c.keepModule(m.module)
		}
		return c.borrow(&m.held.releaser, a.region.name())
	case a.other != nil && a.other.handle.valid() && c.isNew(a.other.handle.releaser):
		h := a.other.handle
		if h.dev.d != c.queue.dev { // The graph would keep that device from shutting down.
			return misuse("%s belongs to another device", h.name())
		}
		if !h.releaser.resource.Retain() {
			return &ClosedError{What: h.name()}
		}
		g.handles, g.held.retained = append(g.handles, h), append(g.held.retained, h.releaser.resource)
	case a.isCheck && g.held.control == 0:
		var control region
		if err := c.allocate(&control, 0, check.ParamBytes, "checks"); err != nil {
			return err
		}
		g.held.control = control.ptr()
	}
	return nil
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

// noteUse keeps the uses of each temporary apart from those of the other buffers.
func (c *capture) noteUse(a Arg) error {
	if !a.region.valid() {
		return nil
	}
	m, combined := a.region.memory, &c.buffers
	if m.madeBy == c.graph.held {
		combined = c.temporaries[m]
		m.countWrites(a.access, -2) // The piece made one use, and the next line makes another.
	} else if !a.region.owns {
		c.views[a.region.viewed()] = true
	}
	return combined.Add(c.queue.dev.inner, a.region.use(a.access))
}
