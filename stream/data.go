package stream

import (
	"cmp"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream/internal/track"
)

// DataOptions describes some memory.
type DataOptions struct {
	Kind  string // The default is "buffer".
	Label string
	Bytes int64
	// Resource, if set, is retained by all work that uses the data.
	Resource Resource
	// Unwritten says that the memory holds whatever its last user left. Reading it is then a
	// [*MisuseError], until work that may write it is queued or [Data.Written] is called.
	Unwritten bool
}

// Data stands for memory that work reads and writes. Failure travels
// with it: work that fails or is skipped marks its outputs, work that reads a
// mark is skipped, and a read of a mark fails. Work on one stream also waits for
// conflicting earlier work on others.
type Data struct {
	dev     *Device
	options DataOptions

	// Device.mu guards the rest.
	freeing   bool    // Free has been called.
	claims    *claims // The claims are nil until the host first uses the data.
	callbacks int     // So many unfinished callbacks name the data.
	ranges    track.Data[streamState, WorkError]
}

type (
	position = track.Position[streamState]
	part     = track.Part[streamState, WorkError]
)

// NewData returns unmarked data on this device. A negative size counts as 0.
func (d *Device) NewData(o DataOptions) *Data {
	if !d.valid() {
		return nil
	}
	o.Kind, o.Bytes = cmp.Or(o.Kind, "buffer"), max(o.Bytes, 0)
	x := &Data{dev: d, options: o}
	x.ranges.Init(o.Bytes, o.Unwritten)
	return x
}

func (x *Data) valid() bool { return x != nil && x.dev != nil }

func (x *Data) name() string {
	if x.options.Label == "" && x.options.Bytes > 0 {
		return report.Plain(x.options.Kind) + " (" + report.Size(x.options.Bytes) + ")"
	}
	return report.Named(x.options.Kind, x.options.Label)
}

func (x *Data) marked(mark *WorkError) *MarkedError { return &MarkedError{Data: x.name(), Mark: mark} }

// unwritten is the mistake of a use that reads blank memory.
func (x *Data) unwritten(u track.Use) error {
	which := "any of them"
	if u.Has(track.Copies) {
		which = "some or all of them"
	}
	return misuse("it reads bytes %d to %d of %s, and nothing has written %s yet; %s",
		u.Start, u.End, x.name(), which, report.See("nothing-has-written-it"))
}

// SplitAt cuts the data at the given byte offsets, so that each part has its own
// mark and work on different parts does not conflict. The parts start with the
// state of what they were cut from. Offsets outside the data are ignored.
func (x *Data) SplitAt(offsets ...int64) {
	if x.valid() {
		x.dev.mu.Lock()
		defer x.dev.mu.Unlock()
		x.ranges.Split(x.dev.clock, offsets)
	}
}

// Written says that something other than this device's work may write a range of bytes, as code
// that is given its address can. A range outside the data is ignored.
func (x *Data) Written(offset, bytes int64) {
	if u := x.Out().Range(offset, bytes); u.kind != invalid {
		x.dev.mu.Lock()
		defer x.dev.mu.Unlock()
		x.ranges.Fill(u.of.Span)
	}
}

// ClearMark declares that a range of bytes is good enough, whatever becomes of the work that is
// queued so far. It clears the parts that the range touches. The mark of a failed allocation stays, and is returned.
func (x *Data) ClearMark(offset, bytes int64) error {
	if !x.valid() {
		return errNilData
	}
	d, u := x.dev, x.InOut().Range(offset, bytes)
	d.mu.Lock()
	defer d.mu.Unlock()
	if x.ranges.Ruined != nil {
		return x.marked(x.ranges.Ruined)
	}
	if u.kind == invalid {
		return misuse("clear %s: the range is outside it", x.name())
	}
	d.clock++
	x.ranges.Clear(u.of.Span, d.clock, func(p *part) {
		// A late failure that reaches the part passes its last writer, and so finds the note there.
		if w := p.Writer; w.Line != nil && w.Seq > w.Retired && p.CleanAt <= entryAtLocked(w).clock {
			more := w.Stream.journal.extraLocked(entryAtLocked(w))
			more.cleared = append(more.cleared, clearing{x, p.Span, d.clock})
		}
	})
	return nil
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
	if was || inOrder == nil || x.claims.any() || x.callbacks > 0 || x.ranges.Ruined != nil || d.abandoned > 0 || d.dead != nil {
		return nil
	}
	users := x.ranges.Users(x.Out().of.Span)
	if len(users) == 0 || slices.ContainsFunc(users, func(at position) bool { return at.Line != users[0].Line }) {
		return nil
	}
	return users[0].Stream.freeUnlocks(inOrder, hold)
}

// freeUnlocks never waits, so it may go over the stream's bound, by one entry for each buffer that is in use.
func (s *streamState) freeUnlocks(inOrder func(Backend) error, hold Resource) error {
	q := &s.queue
	if !s.exclusive || !q.tryLocked() {
		return nil
	}
	j, held := job{stream: s, work: Work{Kind: Bookkeeping, Op: "free"}, hasQueue: true}, []Use{Hold(hold)}
	defer j.leaveQueueLocked()
	q.unbound = true
	if q.admitUnlocks() != nil || j.needsMarkerLocked() && s.polls.ensureSpareUnlocks(noWait) != nil || !q.gate.TryEnter() {
		return nil //nolint:nilerr // The release stays the caller's.
	}
	defer q.gate.Leave()
	s.polls.freed = s.journal.issued + 1
	err := j.issueUnlocks(held, func() error { return inOrder(s.backend) })
	if s.polls.freed > s.journal.issued { // hold was closed, so nothing was queued.
		s.polls.freed = s.journal.issued
		return nil
	}
	return err
}
