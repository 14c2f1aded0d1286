package stream

import "slices"

// Use is something that a piece of work needs: [Data] that it reads or writes, or
// a [Resource] that it holds. The zero Use is ignored.
type Use struct {
	data       *Data
	resource   Resource // It is set only when there is no data.
	start, end int64
	mode       mode
}

type mode uint8

const (
	reads      mode = 1 << iota // A mark skips the work.
	writes                      // Failure marks the range.
	overwrites                  // Success clears the mark of each part that the range covers.
	allocates                   // Failure marks the data for good.
	shares                      // It follows only the allocation, and comes with none of the modes above.
	witnessed                   // The resource is a Witness.
	invalid                     // It was made from nil data, or with a range outside the data.
)

// In is a use that reads the data.
func (x *Data) In() Use { return x.use(reads) }

// Out is a use that overwrites all of its range without reading it.
func (x *Data) Out() Use { return x.use(writes | overwrites) }

// InOut is a use that reads and writes the data, or writes only some of it.
func (x *Data) InOut() Use { return x.use(reads | writes) }

// Shared is a use that keeps the data alive, and neither orders nor marks it. The work waits
// only for the data's allocation, and is skipped only if that failed. Other work and reads do
// not wait for it, so its owner has to keep such uses apart.
func (x *Data) Shared() Use { return x.use(shares) }

// Allocated is the use by the work that allocates the data. If that work fails or
// is skipped, the data is marked for good. [Stream.Fail] alone does not mark it, since the
// memory still comes: work that also fills the data must name Out too.
func (x *Data) Allocated() Use { return x.use(writes | allocates) }

func (x *Data) use(m mode) Use {
	if !x.valid() {
		return Use{mode: invalid}
	}
	return Use{data: x, end: x.options.Bytes, mode: m}
}

// Range narrows a use to some of its bytes. Work with a range outside the use fails.
func (u Use) Range(offset, bytes int64) Use {
	if offset < 0 || bytes < 0 || offset > u.end-u.start-bytes {
		u.mode |= invalid
		return u
	}
	u.start, u.end = u.start+offset, u.start+offset+bytes
	return u
}

// Hold is a use that keeps r from being released until the work ends.
func Hold(r Resource) Use { return Use{resource: r} }

// firstPartLocked starts a loop over the parts that the use touches, if it has data. An
// empty range touches the part that it lies in.
func (u *Use) firstPartLocked() *part {
	if u.data == nil {
		return nil
	}
	return u.data.parts.at(u.start)
}

func (u *Use) nextPartLocked(p *part) *part {
	if p.end >= u.end {
		return nil
	}
	return p.next
}

// replaces reports whether the use leaves nothing of what the part held.
func (u *Use) replaces(p *part) bool {
	return u.mode&overwrites != 0 && u.start <= p.start && p.end <= u.end
}

// checkLocked finds the mistakes for which device d would always refuse a use.
func (u *Use) checkLocked(d *Device) error {
	x := u.data
	switch {
	case x == nil && u.mode&invalid != 0:
		return errNilData
	case x == nil:
		return nil
	case u.mode&invalid != 0:
		return misuse("its range is outside %s", x.name())
	case x.dev != d && x.dev.config.Name == d.config.Name:
		return misuse("%s belongs to another device than the stream: %s was opened twice", x.name(), d.name())
	case x.dev != d:
		return misuse("%s belongs to another device (%s) than the stream (%s)", x.name(), x.dev.name(), d.name())
	case x.freeing:
		return u.closed()
	}
	return nil
}

func (u *Use) closed() error {
	if u.data != nil {
		return &ClosedError{What: u.data.name()}
	}
	return &ClosedError{What: "a resource that it holds"}
}

// conflictsLocked yields the unretired work that this use must come after. That is the
// last writer, and also the readers if this use writes.
func (u *Use) conflictsLocked(yield func(position) bool) {
	if u.mode&shares != 0 {
		if u.data != nil && u.data.allocation.pendingLocked() {
			yield(u.data.allocation)
		}
		return
	}
	for p := u.firstPartLocked(); p != nil; p = u.nextPartLocked(p) {
		if p.writer.pendingLocked() && !yield(p.writer) {
			return
		}
		if u.mode&writes == 0 {
			continue
		}
		if p.reader.pendingLocked() && !yield(p.reader) {
			return
		}
		if len(p.readers.seqs) == 0 {
			continue
		}
		for s, seq := range p.readers.seqs {
			if at := (position{s, seq}); at.pendingLocked() && !yield(at) {
				return
			}
		}
	}
}

// usersLocked yields the unretired work that may touch the range, shared uses included. It is
// for a use that writes.
func (u *Use) usersLocked(yield func(position) bool) {
	for at := range u.conflictsLocked {
		if !yield(at) {
			return
		}
	}
	for p := u.firstPartLocked(); p != nil; p = u.nextPartLocked(p) {
		for s, seq := range p.sharers.seqs {
			if at := (position{s, seq}); at.pendingLocked() && !yield(at) {
				return
			}
		}
	}
}

// registerLocked makes entry e, at this position, the data's latest reader or writer. A
// writer replaces all that came before, because it was ordered after them.
func (u *Use) registerLocked(at position, e *entry) {
	if u.mode&allocates != 0 {
		u.data.allocation = at
	}
	for p := u.firstPartLocked(); p != nil; p = u.nextPartLocked(p) {
		w := p.writer
		if u.mode&shares != 0 {
			w = u.data.allocation
		}
		if w.stream != at.stream && w.stream != nil && w.seq > w.stream.done {
			if n := len(e.follows); n == 0 || e.follows[n-1] != w {
				e.follows = append(e.follows, w)
			}
			w.addFollowerLocked(at.stream)
		}
		switch {
		case u.mode&writes != 0:
			p.writer, p.reader, p.readers = at, position{}, lastWork{}
			if u.replaces(p) {
				p.mark, p.cleanAt = nil, e.clock
			}
		case u.mode&shares != 0:
			p.sharers.addLocked(at)
		case p.reader.stream == at.stream || !p.reader.pendingLocked():
			p.reader = at
		default:
			p.readers.addLocked(at)
		}
	}
}

func (u *Use) held() Resource {
	if u.data != nil {
		return u.data.options.Resource
	}
	return u.resource
}

func (u *Use) retainLocked() bool {
	r := u.held()
	return (u.data == nil || !u.data.freeing) && (r == nil || r.Retain())
}

func (u *Use) releaseLocked() {
	if r := u.held(); r != nil {
		r.Release()
	}
}

// retainLocked holds all of uses, or none.
func retainLocked(uses []Use) error {
	for i := range uses {
		if !uses[i].retainLocked() {
			releaseLocked(uses[:i])
			return uses[i].closed()
		}
	}
	return nil
}

func releaseLocked(uses []Use) {
	for i := range uses {
		uses[i].releaseLocked()
	}
}

// readOnly copies uses for work that only looks at their marks.
func readOnly(uses []Use) []Use {
	uses = slices.Clone(uses)
	for i := range uses {
		if uses[i].mode&shares == 0 {
			uses[i].mode = uses[i].mode&(invalid|witnessed) | reads
		}
	}
	return uses
}
