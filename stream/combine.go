package stream

import (
	"reflect"
	"slices"

	"github.com/gpusink/gpusink/stream/internal/track"
)

// Combined is the uses of several pieces that will be submitted as one, such as a
// captured graph. The zero value is empty. Add must not overlap with itself or with Uses.
//
// The whole is skipped if any piece would read marked bytes that no earlier piece has overwritten.
// If the whole fails, everything that any piece writes is marked.
type Combined struct {
	data    []*Data // The data is in the order first named.
	effects map[*Data]*effects
	needs   []Use // No earlier piece wrote what these uses read, and nor had anything else.
	holds   []Use
	held    map[Resource]bool
	witness Resource
}

type effects = track.Effects[streamState, WorkError]

// Add takes the uses of the next piece. It fails, and adds nothing, if device d would refuse them
// for good: if one is closed, is on another device, or is data whose allocation failed. It also
// refuses an allocation, a [Recycle] and a second [Witness], which the whole could not stand for. It keeps
// nothing from being released.
func (c *Combined) Add(d *Device, uses ...Use) error {
	switch {
	case c == nil:
		return misuse("the Combined is nil")
	case !d.valid():
		return errNilDevice
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	witness := c.witness
	for i := range uses {
		switch u := &uses[i]; {
		case u.isMistakeLocked(d):
			return u.mistakeLocked(d)
		case u.data != nil && u.data.ranges.Ruined != nil:
			return u.markedLocked()
		case u.of.Has(track.Allocates):
			return misuse("the allocation of %s cannot be combined with other work", u.data.name())
		case u.kind == recycled:
			return misuse("combined work is submitted many times, so it cannot recycle anything")
		case u.kind == witnessed: // Only the last that a piece names is asked.
			witness = u.resource
		}
	}
	if c.witness != nil && slices.ContainsFunc(uses, func(u Use) bool { return u.kind == witnessed }) && !same(c.witness, witness) {
		return misuse("combined work can have only one witness")
	}
	if err := retainLocked(uses); err != nil {
		return err
	}
	releaseLocked(uses)
	if c.effects == nil {
		c.effects, c.held = map[*Data]*effects{}, map[Resource]bool{}
	}
	c.witness = witness
	for _, u := range uses { // A piece reads before it writes, whatever the order of its uses.
		if x := u.data; x != nil {
			c.effectsOn(x).Read(&x.ranges, u.of, func(of track.Use) { c.needs = append(c.needs, Use{data: x, of: of}) })
		} else if u.resource != nil {
			c.hold(u)
		}
	}
	for _, u := range uses {
		if x := u.data; x != nil {
			c.effects[x].Write(&x.ranges, u.of)
		}
	}
	return nil
}

// same is ==, which would panic on a type that cannot be compared.
func same[T comparable](a, b T) bool { return reflect.ValueOf(a).Comparable() && a == b }

func (c *Combined) effectsOn(x *Data) *effects {
	if c.effects[x] == nil {
		c.data, c.effects[x] = append(c.data, x), new(effects)
	}
	return c.effects[x]
}

func (c *Combined) hold(u Use) {
	if same(u.resource, u.resource) { // Otherwise it cannot be a key.
		if c.held[u.resource] {
			return
		}
		c.held[u.resource] = true
	}
	if u.kind == witnessed {
		u.kind = ordinary
	}
	c.holds = append(c.holds, u)
}

// Unseen fails if one of uses reads what the pieces write. Work with such a use that is
// submitted now would not see their results.
func (c *Combined) Unseen(d *Device, uses ...Use) error {
	if c == nil || !d.valid() {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, u := range uses {
		if e := c.effects[u.data]; e != nil && u.of.Has(track.Reads) && e.Filled.Overlaps(u.of.Span) {
			return misuse("it reads %s, whose writer has only been recorded; do it before the capture or after a replay", u.data.name())
		}
	}
	return nil
}

// Uses gives the uses of the whole. There is at most one for each part of each [Data], however
// many pieces named it, and one more if some of them shared it.
func (c *Combined) Uses() (uses []Use) {
	if c == nil {
		return nil
	}
	print := &footprint{needs: slices.Clone(c.needs)}
	for _, x := range c.data {
		for _, of := range c.effects[x].Uses(&x.ranges) {
			uses = append(uses, Use{data: x, of: of})
		}
		for _, s := range c.effects[x].Filled {
			if x.options.Unwritten {
				print.fills = append(print.fills, x.Out().Range(s.Start, s.End-s.Start))
			}
		}
	}
	uses = append(uses, c.holds...)
	if len(print.needs)+len(print.fills) > 0 {
		uses = append(uses, Use{resource: print, kind: combined})
	}
	if c.witness != nil {
		uses = append(slices.DeleteFunc(uses, func(u Use) bool { return u.resource != nil && same(u.resource, c.witness) }), Use{resource: c.witness, kind: witnessed})
	}
	return uses
}

// footprint is the exact bytes that combined work needs to have been written, and those that it
// writes. Bytes stay written, so its first submission empties it. Device.mu guards it.
type footprint struct{ needs, fills []Use }

func (*footprint) Retain() bool { return true }
func (*footprint) Release()     {}

func (f *footprint) checkLocked() error {
	for _, u := range f.needs {
		if u.data.ranges.Blank(u.of) {
			return u.data.unwritten(u.of)
		}
	}
	return nil
}

func (f *footprint) applyLocked() {
	for _, u := range f.fills {
		u.data.ranges.Fill(u.of.Span)
	}
	*f = footprint{}
}
