package stream

import (
	"cmp"

	"github.com/gpusink/gpusink/internal/report"
)

// DataOptions describes a piece of memory.
type DataOptions struct {
	Kind  string // The default is "buffer".
	Label string
	Bytes int64
	// Resource, if set, is retained by all work that uses the data.
	Resource Resource
}

// Data stands for a piece of memory that work reads and writes. Failure travels
// with it: work that fails or is skipped marks its outputs, work that reads a
// mark is skipped, and a read of a mark fails. Work on one stream also waits for
// conflicting earlier work on others.
type Data struct {
	dev     *Device
	options DataOptions

	permanentMark *WorkError // Nothing clears this one.
	allocation    position   // This is the work that allocates it, if any does.
	freeing       bool
	onHost        int        // This counts the Access calls in progress.
	callbackRefs  int        // This counts the unfinished callbacks that name it.
	longReads     *longReads // It is nil until the data's first long read.
	parts         parts
}

// NewData returns unmarked data on this device. A negative size counts as 0.
func (d *Device) NewData(o DataOptions) *Data {
	if !d.valid() {
		return nil
	}
	o.Kind, o.Bytes = cmp.Or(o.Kind, "buffer"), max(o.Bytes, 0)
	x := &Data{dev: d, options: o}
	x.parts.first.end = o.Bytes
	return x
}

func (x *Data) valid() bool { return x != nil && x.dev != nil }

func (x *Data) name() string {
	if x.options.Label == "" && x.options.Bytes > 0 {
		return report.Plain(x.options.Kind) + " (" + report.Size(x.options.Bytes) + ")"
	}
	return report.Named(x.options.Kind, x.options.Label)
}

// SplitAt cuts the data at the given byte offsets, so that each part has its own
// mark and work on different parts does not conflict. The parts start with the
// state of what they were cut from. Offsets outside the data are ignored.
func (x *Data) SplitAt(offsets ...int64) {
	if !x.valid() {
		return
	}
	x.dev.mu.Lock()
	defer x.dev.mu.Unlock()
	for _, offset := range offsets {
		x.parts.cutLocked(offset, x.dev.clock)
	}
}

// Free refuses all further use of the data. If its unfinished work is all on one
// exclusive stream that is free at this moment, Free also calls inOrder with that
// stream's backend, as the issue function of [Bookkeeping] work, to queue the memory's
// release behind the work, and returns its error. The memory can then be reused without
// the host seeing the work end. Otherwise the release is the caller's, as if Free had not
// been called.
//
// hold, if not nil, is held until the queued release has run.
func (x *Data) Free(inOrder func(Backend) error, hold Resource) error {
	if !x.valid() {
		return errNilData
	}
	d := x.dev
	d.mu.Lock()
	defer d.mu.Unlock()
	was := x.freeing
	x.freeing = true
	if was || inOrder == nil || x.onHost > 0 || x.callbackRefs > 0 || x.permanentMark != nil || d.abandoned > 0 || d.dead != nil {
		return nil
	}
	s := x.onlyUserLocked()
	if s == nil || !s.exclusive || !s.tryQueueLocked() {
		return nil
	}
	defer s.unlockQueueLocked()
	s.queue.unbound = true
	// It may go over the stream's bound, by one entry for each buffer that is in use.
	j, held := job{work: Work{Kind: Bookkeeping, Op: "free"}}, []Use{Hold(hold)}
	if s.admitUnlocks() != nil || s.needsMarkerLocked(&j) && s.ensureSpareUnlocks() != nil {
		return nil //nolint:nilerr // The release stays the caller's.
	}
	s.markers.freed = s.issued + 1
	err := s.issueUnlocks(&j, held, func() error { return inOrder(s.backend) })
	if s.markers.freed > s.issued { // hold was closed, so nothing was queued.
		s.markers.freed = s.issued
		return nil
	}
	return err
}

// onlyUserLocked gives the stream that has all of the data's unfinished work, or nil.
func (x *Data) onlyUserLocked() (s *streamState) {
	use := x.InOut()
	for at := range use.usersLocked {
		if s != nil && at.stream != s {
			return nil
		}
		s = at.stream
	}
	return s
}
