package stream

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
)

// Combined is the uses of several pieces of work that will be submitted as one, such as a
// captured graph. The zero value is empty. It is not safe for concurrent use.
//
// Their marks are at least as cautious as they would be one by one. The whole is skipped if any
// piece would read a mark that it did not get from an earlier piece. If the whole fails,
// everything that any piece writes is marked.
type Combined struct {
	data   []*Data
	parts  map[*Data]map[*part]Use
	cuts   map[*Data]int // The data had this many cuts when it was last named.
	holds  []Use
	shared map[*Data]int // The data's one shared use has this index in holds.
}

// Add takes the uses of the next piece. It fails, and adds nothing, if device d would refuse them
// for good: if one is closed, is on another device, or is data whose allocation failed. It also
// refuses an allocation and a second [Witness], which the whole could not stand for. It keeps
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
	witness := -1
	for i := range uses {
		u := &uses[i]
		if err := u.checkLocked(d); err != nil {
			return err
		}
		if u.data != nil && u.data.permanentMark != nil {
			return u.markedLocked()
		}
		if u.mode&allocates != 0 {
			return misuse("the allocation of %s cannot be combined with other work", u.data.name())
		}
		if u.mode&witnessed != 0 {
			witness = i
		}
	}
	if witness >= 0 && slices.ContainsFunc(c.holds, func(held Use) bool {
		return held.mode&witnessed != 0 && !sameResource(held.resource, uses[witness].resource)
	}) {
		return misuse("combined work can have only one witness")
	}
	if err := retainLocked(uses); err != nil {
		return err
	}
	releaseLocked(uses)
	// A piece reads before it writes, whatever the order of its uses.
	for _, m := range []mode{reads, writes} {
		for i := range uses {
			if uses[i].mode&m != 0 {
				c.addLocked(&uses[i], m)
			}
		}
	}
	for i, u := range uses {
		if i != witness { // Only the last that a piece names is asked.
			u.mode &^= witnessed
		}
		if u.mode&shares != 0 {
			c.share(u)
		}
		if u.resource != nil && !slices.ContainsFunc(c.holds, func(held Use) bool { return held.mode == u.mode && sameResource(held.resource, u.resource) }) {
			c.holds = append(c.holds, u)
		}
	}
	return nil
}

func (c *Combined) share(u Use) {
	if i, seen := c.shared[u.data]; seen {
		c.holds[i].start, c.holds[i].end = min(c.holds[i].start, u.start), max(c.holds[i].end, u.end)
		return
	}
	if c.shared == nil {
		c.shared = map[*Data]int{}
	}
	c.shared[u.data], c.holds = len(c.holds), append(c.holds, u)
}

// sameResource is ==, which would panic on a type that cannot be compared.
func sameResource(a, b Resource) bool { return reflect.ValueOf(a).Comparable() && a == b }

func (c *Combined) addLocked(u *Use, m mode) {
	if c.parts == nil {
		c.parts, c.cuts = map[*Data]map[*part]Use{}, map[*Data]int{}
	}
	if c.parts[u.data] == nil {
		c.data, c.parts[u.data] = append(c.data, u.data), map[*part]Use{}
	}
	parts := c.parts[u.data]
	if cuts := u.data.parts.cuts; c.cuts[u.data] != cuts {
		c.cuts[u.data] = cuts
		followCutsLocked(parts)
	}
	for p := u.firstPartLocked(); p != nil; p = u.nextPartLocked(p) {
		whole, seen := parts[p]
		if !seen {
			whole = Use{data: u.data, start: p.start, end: p.end}
		}
		switch {
		case m == reads && whole.mode&overwrites == 0:
			whole.mode |= reads
		case m == writes && u.replaces(p):
			whole.mode |= writes | overwrites
		case m == writes:
			whole.mode |= writes
		}
		parts[p] = whole
	}
}

// followCutsLocked gives each part that was cut from another what earlier pieces did to that one.
func followCutsLocked(parts map[*part]Use) {
	for first, whole := range parts {
		for p := first; p != nil; p = whole.nextPartLocked(p) {
			parts[p] = Use{data: whole.data, start: p.start, end: p.end, mode: whole.mode}
		}
	}
}

// Uses gives the uses of the whole. There is at most one for each part of each [Data], however
// many pieces named it, and one more for all the shared uses of each.
func (c *Combined) Uses() (uses []Use) {
	if c == nil {
		return nil
	}
	for _, x := range c.data {
		first := len(uses)
		for _, u := range slices.SortedFunc(maps.Values(c.parts[x]), func(a, b Use) int { return cmp.Compare(a.start, b.start) }) {
			if last := len(uses) - 1; last >= first && uses[last].end == u.start && uses[last].mode == u.mode {
				uses[last].end = u.end
			} else {
				uses = append(uses, u)
			}
		}
	}
	return append(uses, c.holds...)
}
