package stream

import (
	"cmp"
	"context"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
)

// DataOptions describes a piece of memory.
type DataOptions struct {
	Kind  string // default "buffer"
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
	freeing       bool
	onHost        int        // This counts the Access calls in progress.
	callbackRefs  int        // This counts the unfinished callbacks that name it.
	longReads     *longReads // It is nil until the first.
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
		x.parts.cut(offset)
	}
}

// Access lets the host use memory that it shares with the device. It waits for
// all work that uses the data, checks its mark, and returns what fn returns.
// Work that names the data while fn runs is refused. It drains nothing.
func (x *Data) Access(ctx context.Context, fn func() error) error {
	switch {
	case !x.valid():
		return errNilData
	case ctx == nil:
		return errNilContext
	case fn == nil:
		return report.Errorf("access %s: %w", x.name(), errNilFunc)
	}
	d, use := x.dev, x.InOut()
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := cmp.Or(x.awaitUsesUnlocks(ctx), d.unusableLocked(), use.markedLocked()); err != nil {
		return err
	}
	if !use.retainLocked() {
		return use.closed()
	}
	x.onHost++
	defer func() {
		x.onHost--
		use.releaseLocked()
	}()
	var err error
	d.runUnlocks(func() {
		defer d.holding.Stop(d.holding.Enter())
		err = d.Check(report.Call(fn))
	})
	return err
}

// awaitUsesUnlocks waits until no work uses the data. It stops early if a late failure
// marks the data, since that work may never end.
func (x *Data) awaitUsesUnlocks(ctx context.Context) error {
	d, use := x.dev, x.InOut()
	if err := ctx.Err(); err != nil && d.dead == nil {
		return &TimeoutError{For: x.name(), Err: err}
	}
	for mark := use.markLocked(); d.dead == nil; {
		if x.longReads.overlapLocked(&use) {
			if err := x.awaitLongReadsUnlocks(ctx); err != nil {
				return waitError(x.name(), err)
			}
			continue
		}
		pending := slices.Collect(use.conflictsLocked)
		if len(pending) == 0 {
			break
		}
		for _, at := range pending {
			l := at.stream.listenLocked(at.seq)
			failed := func() bool { return l.interruptedLocked() && mark == nil && use.markLocked() != nil }
			for at.pendingLocked() && d.dead == nil {
				if err := at.awaitEndUnlocks(ctx, failed); err != nil || failed() {
					return err
				}
			}
		}
	}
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
	for at := range use.conflictsLocked {
		if s != nil && at.stream != s {
			return nil
		}
		s = at.stream
	}
	return s
}
