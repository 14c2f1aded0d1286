package stream

// Use is something that a piece of work needs: [Data] that it reads or writes, or
// a [Resource] that it holds. The zero Use is ignored.
type Use struct {
	data       *Data
	resource   Resource // when there is no data
	start, end int64
	mode       mode
}

type mode uint8

const (
	reads      mode = 1 << iota // a mark skips the work
	writes                      // failure marks the range
	overwrites                  // success clears the mark of each part that the range covers
	allocates                   // failure marks the data for good
	invalid                     // made from nil data, or with a range outside it
)

// In is a use that reads the data.
func (x *Data) In() Use { return x.use(reads) }

// Out is a use that overwrites all of its range without reading it.
func (x *Data) Out() Use { return x.use(writes | overwrites) }

// InOut is a use that reads and writes the data, or writes only some of it.
func (x *Data) InOut() Use { return x.use(reads | writes) }

// Allocated is the use by the work that allocates the data. If that work fails or
// is skipped, the data is marked for good.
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

func (u *Use) parts() []part { return u.data.overlapping(u.start, u.end) }

func (u *Use) covers(p *part) bool { return u.start <= p.start && p.end <= u.end }

// check finds the mistakes in a use on device d.
func (u *Use) check(d *Device) error {
	x := u.data
	switch {
	case x == nil && u.mode&invalid != 0:
		return errNilData
	case x == nil:
		return nil
	case u.mode&invalid != 0:
		return misuse("its range is outside %s", x.name())
	case x.dev != d && x.dev.config.Name == d.config.Name:
		return misuse("%s belongs to another device than the stream: %s was opened twice", x.name(), d.config.Name)
	case x.dev != d:
		return misuse("%s belongs to another device (%s) than the stream (%s)", x.name(), x.dev.config.Name, d.config.Name)
	case x.sealed:
		return u.closed()
	case x.onHost > 0:
		return misuse("%s is being accessed by the host", x.name())
	}
	return nil
}

func (u *Use) closed() error {
	if u.data != nil {
		return &ClosedError{What: u.data.name()}
	}
	return &ClosedError{What: "a resource that it holds"}
}

// mark gives the mark that stops this use, if any.
func (u *Use) mark() *WorkError {
	if u.data == nil {
		return nil
	}
	if u.data.ruined != nil || u.mode&reads == 0 {
		return u.data.ruined
	}
	parts := u.parts()
	for i := range parts {
		if parts[i].mark != nil {
			return parts[i].mark
		}
	}
	return nil
}

func (u *Use) marked() error {
	if mark := u.mark(); mark != nil {
		return &MarkedError{Data: u.data.name(), Mark: mark}
	}
	return nil
}

// find gives an unfinished use that conflicts with this one and satisfies match.
func (u *Use) find(match func(position) bool) (position, bool) {
	if u.data != nil {
		parts := u.parts()
		for i := range parts {
			if at, ok := parts[i].find(u.mode&writes != 0, match); ok {
				return at, true
			}
		}
	}
	return position{}, false
}

// register makes the work at a position the data's latest reader or writer. A
// writer replaces all that came before, because it was ordered after them.
func (u *Use) register(at position, clock uint64) {
	if u.data == nil {
		return
	}
	parts := u.parts()
	for i := range parts {
		parts[i].register(u, at, clock)
	}
}

func (p *part) register(u *Use, at position, clock uint64) {
	switch {
	case u.mode&writes != 0:
		p.writer, p.reader, p.readers = at, position{}, nil
		if u.mode&overwrites != 0 && u.covers(p) {
			p.mark, p.cleanAt = nil, clock
		}
	case p.reader.stream == at.stream:
		p.reader.seq = at.seq
	default:
		p.read(at)
	}
}

// spoil marks what the use should have written. It needs the lock of the data's
// own device. A part that the work would have read keeps its earlier mark.
func (u *Use) spoil(mark *WorkError) {
	if u.mode&allocates != 0 {
		u.data.ruined = mark
	}
	if u.start == u.end && u.data.options.Bytes > 0 { // it would have written nothing
		return
	}
	parts := u.parts()
	for i := range parts {
		if parts[i].mark == nil || u.mode&reads == 0 {
			parts[i].mark = mark
		}
	}
}

// spoil marks the outputs among uses, whichever device they are on. held is the
// device whose lock the caller has, or nil.
func spoil(held *Device, uses []Use, mark *WorkError) {
	stray := func(u *Use) bool { return u.data != nil && u.mode&writes != 0 && u.data.dev != held }
	// All of held's come first: once its lock is let go, others may read them.
	for i := range uses {
		if u := &uses[i]; u.data != nil && u.mode&writes != 0 && !stray(u) {
			u.spoil(mark)
		}
	}
	for i := range uses {
		u := &uses[i]
		elsewhere := func() {
			u.data.dev.mu.Lock()
			defer u.data.dev.mu.Unlock()
			u.spoil(mark)
		}
		if stray(u) && held != nil {
			held.unlocked(elsewhere)
		} else if stray(u) {
			elsewhere()
		}
	}
}

func (u *Use) held() Resource {
	if u.data != nil {
		return u.data.options.Resource
	}
	return u.resource
}

func (u *Use) retain() bool {
	r := u.held()
	return (u.data == nil || !u.data.sealed) && (r == nil || r.Retain())
}

func (u *Use) release() {
	if r := u.held(); r != nil {
		r.Release()
	}
}

// retain holds all of uses, or none.
func retain(uses []Use) error {
	for i := range uses {
		if !uses[i].retain() {
			release(uses[:i])
			return uses[i].closed()
		}
	}
	return nil
}

func release(uses []Use) {
	for i := range uses {
		uses[i].release()
	}
}
