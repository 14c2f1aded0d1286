package stream

// A mark is set here when work is refused or skipped, and in late.go when work fails after
// it was queued. It is cleared here by hand, and in Use.registerLocked by an overwrite.

// ClearMark removes the marks from the parts that a range of bytes touches. The mark
// of a failed allocation stays, and is returned.
func (x *Data) ClearMark(offset, bytes int64) error {
	if !x.valid() {
		return errNilData
	}
	x.dev.mu.Lock()
	defer x.dev.mu.Unlock()
	if x.permanentMark != nil {
		return &MarkedError{Data: x.name(), Mark: x.permanentMark}
	}
	u := x.InOut().Range(offset, bytes)
	if u.mode&invalid != 0 {
		return misuse("clear %s: the range is outside it", x.name())
	}
	if p := u.firstPartLocked(); u.isEmpty() && x.parts.split && (u.start == p.start || u.start == p.end) {
		return nil // It may be an empty part, and then the mark is its neighbour's.
	}
	x.dev.clock++
	for p := u.firstPartLocked(); p != nil; p = u.nextPartLocked(p) {
		p.mark, p.cleanAt = nil, x.dev.clock
	}
	return nil
}

// markLocked gives the mark that stops this use, if any.
func (u *Use) markLocked() *WorkError {
	if u.data == nil {
		return nil
	}
	if u.data.permanentMark != nil || u.mode&reads == 0 {
		return u.data.permanentMark
	}
	for p := u.firstPartLocked(); p != nil; p = u.nextPartLocked(p) {
		if p.mark != nil {
			return p.mark
		}
	}
	return nil
}

func (u *Use) markedLocked() error {
	if mark := u.markLocked(); mark != nil {
		return &MarkedError{Data: u.data.name(), Mark: mark}
	}
	return nil
}

func (u *Use) isOutput() bool { return u.data != nil && u.mode&writes != 0 }

// isEmpty is true of a use that would have written nothing, though its data has bytes.
func (u *Use) isEmpty() bool { return u.start == u.end && u.data.options.Bytes > 0 }

// markOutputLocked marks what the use should have written. A part that the work would
// have read keeps its earlier mark.
func (u *Use) markOutputLocked(mark *WorkError) {
	if u.mode&allocates != 0 {
		u.data.permanentMark = mark
	}
	if u.isEmpty() {
		return
	}
	for p := u.firstPartLocked(); p != nil; p = u.nextPartLocked(p) {
		if p.mark == nil || u.mode&reads == 0 {
			p.mark = mark
		}
	}
}

// markOutputsLocked marks the outputs on this device, and reports whether there are others.
func (d *Device) markOutputsLocked(uses []Use, mark *WorkError) (elsewhere bool) {
	for i := range uses {
		if u := &uses[i]; u.isOutput() && u.data.dev == d {
			u.markOutputLocked(mark)
		} else if u.isOutput() {
			elsewhere = true
		}
	}
	return elsewhere
}

// markOutputsElsewhere marks the outputs that are not on device d, which work names only by mistake.
func markOutputsElsewhere(d *Device, uses []Use, mark *WorkError) {
	for i := range uses {
		if u := &uses[i]; u.isOutput() && u.data.dev != d {
			u.data.dev.mu.Lock()
			u.markOutputLocked(mark)
			u.data.dev.mu.Unlock()
		}
	}
}
