package stream

import (
	"cmp"
	"context"
	"slices"
	"sort"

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

	// The rest is guarded by dev.mu.
	parts   []part // in order, covering all of it; just whole until it is split
	whole   [1]part
	ruined  *WorkError // a mark that nothing clears
	sealed  bool       // being freed
	onHost  int        // Access calls in progress
	pledged int        // callbacks that name it and have not finished
}

// part is a range with its own mark and its own history.
type part struct {
	start, end int64
	mark       *WorkError // on the contents that the queued work will leave
	cleanAt    uint64     // the device's clock when its mark was last cleared
	writer     position
	// The readers since writer. Most data has one at a time.
	reader  position
	readers map[*core]uint64
	pruneAt int
}

// position is a piece of work on a stream.
type position struct {
	stream *core
	seq    uint64
}

// beingIssued is true until the whole submission is in the queue, or has failed.
func (p position) beingIssued() bool { return p.stream.open != 0 && p.seq >= p.stream.open }

func (p position) pending() bool {
	return p.stream != nil && (p.seq > p.stream.done || p.beingIssued())
}

// NewData returns unmarked data on this device. A negative size counts as 0.
func (d *Device) NewData(o DataOptions) *Data {
	if !d.valid() {
		return nil
	}
	o.Kind, o.Bytes = cmp.Or(o.Kind, "buffer"), max(o.Bytes, 0)
	x := &Data{dev: d, options: o}
	x.whole[0].end = o.Bytes
	x.parts = x.whole[:]
	return x
}

func (x *Data) valid() bool { return x != nil && x.dev != nil }

func (x *Data) name() string {
	if x.options.Label == "" && x.options.Bytes > 0 {
		return x.options.Kind + " (" + report.Size(x.options.Bytes) + ")"
	}
	return report.Named(x.options.Kind, x.options.Label)
}

// overlapping gives the parts that a range touches. An empty range touches the
// part that it lies in.
func (x *Data) overlapping(start, end int64) []part {
	if len(x.parts) == 1 {
		return x.parts
	}
	first := min(sort.Search(len(x.parts), func(i int) bool { return x.parts[i].end > start }), len(x.parts)-1)
	last := first + 1
	for last < len(x.parts) && x.parts[last].start < end {
		last++
	}
	return x.parts[first:last]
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
	cuts := slices.Sorted(slices.Values(offsets))
	parts := make([]part, 0, len(x.parts)+len(cuts))
	for _, p := range x.parts {
		for ; len(cuts) > 0 && cuts[0] < p.end; cuts = cuts[1:] {
			if cuts[0] > p.start {
				head := p
				head.end, head.readers = cuts[0], nil
				for s, seq := range p.readers {
					head.read(position{s, seq})
				}
				parts, p.start = append(parts, head), cuts[0]
			}
		}
		parts = append(parts, p)
	}
	if len(parts) > 1 { // so that data in one part always has it in whole
		x.parts, x.whole = parts, [1]part{}
	}
}

// ClearMark removes the marks from the parts that a range of bytes touches. The mark
// of a failed allocation stays, and is returned.
func (x *Data) ClearMark(offset, bytes int64) error {
	if !x.valid() {
		return errNilData
	}
	x.dev.mu.Lock()
	defer x.dev.mu.Unlock()
	if x.ruined != nil {
		return &MarkedError{Data: x.name(), Mark: x.ruined}
	}
	if offset < 0 || bytes < 0 || offset > x.options.Bytes-bytes {
		return misuse("clear %s: the range is outside it", x.name())
	}
	x.dev.clock++
	parts := x.overlapping(offset, offset+bytes)
	for i := range parts {
		parts[i].mark, parts[i].cleanAt = nil, x.dev.clock
	}
	return nil
}

func (p *part) read(at position) {
	if p.reader.stream == at.stream {
		p.reader.seq = max(p.reader.seq, at.seq)
		return
	}
	if !p.reader.pending() {
		p.reader = at
		return
	}
	if p.readers == nil {
		p.readers = map[*core]uint64{}
	}
	p.readers[at.stream] = at.seq
	if len(p.readers) > p.pruneAt {
		for s, seq := range p.readers {
			if !(position{s, seq}).pending() {
				delete(p.readers, s)
			}
		}
		p.pruneAt = 2*len(p.readers) + 8
	}
}

// find gives the first unfinished use for which match is true: the writer or,
// with readers set, a reader.
func (p *part) find(readers bool, match func(position) bool) (position, bool) {
	if p.writer.pending() && match(p.writer) {
		return p.writer, true
	}
	if !readers {
		return position{}, false
	}
	if p.reader.pending() && match(p.reader) {
		return p.reader, true
	}
	if len(p.readers) > 0 {
		for s, seq := range p.readers {
			if at := (position{s, seq}); at.pending() && match(at) {
				return at, true
			}
		}
	}
	return position{}, false
}

func always(position) bool { return true }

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
	if err := ctx.Err(); err != nil && d.dead == nil {
		return &TimeoutError{For: x.name(), Err: err}
	}
	for d.dead == nil {
		at, found := use.find(always)
		if !found {
			break
		}
		if err := at.awaitEnd(ctx); err != nil {
			return err
		}
	}
	if err := d.unusable(); err != nil {
		return err
	}
	if err := use.marked(); err != nil {
		return err
	}
	if !use.retain() {
		return use.closed()
	}
	x.onHost++
	defer func() {
		x.onHost--
		use.release()
	}()
	return d.call(fn)
}

// Free refuses all further use of the data. If its unfinished work is all on one
// exclusive stream that is free at this moment, Free also calls inOrder with that
// stream's backend, as the issue function of [Bookkeeping] work, to queue the memory's
// release behind the work, and returns its error. The memory can then be reused without the host seeing the work end.
// Otherwise the release is the caller's, as if Free had not been called.
//
// hold, if not nil, is held until the queued release has run.
func (x *Data) Free(inOrder func(Backend) error, hold Resource) error {
	if !x.valid() {
		return errNilData
	}
	d := x.dev
	d.mu.Lock()
	defer d.mu.Unlock()
	was := x.sealed
	x.sealed = true
	if was || inOrder == nil || x.onHost > 0 || x.pledged > 0 || x.ruined != nil || d.abandoned > 0 {
		return nil
	}
	use := x.InOut()
	last, found := use.find(always)
	if !found {
		return nil
	}
	s := last.stream
	if _, others := use.find(func(at position) bool { return at.stream != s }); others || !s.exclusive || !s.tryTurn() {
		return nil
	}
	defer s.endTurn()
	s.turn.unbound = true
	if s.admitter != nil && s.touch(s.admitter.Admit) != nil {
		return nil
	}
	held := []Use{Hold(hold)}
	if retain(held) != nil {
		return nil
	}
	// It may go over the stream's bound, by one entry for each buffer that is in use.
	j := job{work: Work{Kind: Bookkeeping, Op: "free"}}
	s.tracker.freed = s.issued + 1
	return s.issue(&j, held, s.enter(&j, held), nil, func() error { return inOrder(s.backend) })
}
