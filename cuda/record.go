package cuda

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/internal/driver"
	"github.com/gpusink/gpusink/internal/modimage"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

// record is what exact blame keeps of an unfinished launch, replay or Run, to match a dump
// against. It is a stream.Witness.
type record struct {
	pool    *records
	holders atomic.Int32
	event   driver.Event // It follows the work. It cannot vouch for that, but shows where the stream stood.

	inner   stream.Witness // This is the work's own witness, if it has one.
	graph   *graph         // It is set for a replay.
	launch  launched       // Its kernel is empty unless the work is a launch.
	foreign bool           // The work is a Run, or has one among its pieces.

	mu       sync.Mutex
	queue    *queue // It is set from just before the work is queued.
	number   uint64 // It counts the queue's records.
	turn     uint64 // It counts the replays of the graph.
	recorded bool
	lost     bool // Its event could not be recorded.
}

// launched is a launch as the driver got it. It keeps nothing alive.
type launched struct {
	kernel      string
	grid, block [3]uint32
	params      []byte
	layout      []modimage.Param
	arguments   []argument
}

// argument describes a parameter that is no plain value.
type argument struct {
	kind, label string
	bytes       int64
}

func (l *launched) note(k *Kernel, packed *driver.Launch, args []Arg) {
	l.kernel, l.grid, l.block, l.layout = k.name, packed.Grid, packed.Block, k.params
	l.params, l.arguments = append(l.params[:0], packed.Params...), l.arguments[:0]
	for i := range args {
		switch a := &args[i]; {
		case a.indirect:
		case a.access != 0:
			l.arguments = append(l.arguments, argument{a.region.memory.kind, a.region.memory.label, a.region.bytes})
		case a.isCheck:
			l.arguments = append(l.arguments, argument{kind: "its Check", bytes: -1})
		default:
			l.arguments = append(l.arguments, argument{})
		}
	}
}

// fits reports whether the fault can be this launch's.
func (l *launched) fits(f *coredump.Fault) bool {
	dim := func(d coredump.Dim) [3]uint32 { return [3]uint32{d.X, d.Y, d.Z} }
	if l.kernel != f.Kernel || f.Launch == nil {
		return l.kernel == f.Kernel
	}
	if l.grid != dim(f.Launch.Grid) || l.block != dim(f.Launch.Block) {
		return false
	}
	return f.Launch.Params == nil || !slices.ContainsFunc(l.layout, func(p modimage.Param) bool {
		end := p.Offset + p.Size
		return end > len(f.Launch.Params) || !bytes.Equal(l.params[p.Offset:end], f.Launch.Params[p.Offset:end])
	})
}

func (l *launched) describe(hideValues bool) (described []string) {
	layout := l.layout
	for _, a := range l.arguments {
		p, span := layout[0], 1
		switch {
		case a.bytes < 0:
			described, span = append(described, a.kind), checkSpan(layout)
		case a.kind != "":
			described = append(described, report.Short(report.Named(a.kind, a.label))+" ("+report.Size(a.bytes)+")")
		case hideValues:
			described = append(described, report.Size(int64(p.Size)))
		default:
			described = append(described, coredump.Value(l.params[p.Offset:][:p.Size]))
		}
		layout = layout[span:]
	}
	return described
}

// records keeps a device's records until it is released.
type records struct {
	mu        sync.Mutex
	all, free []*record
}

// takeRecord gives a record that the caller must release.
func (d *device) takeRecord(inner stream.Witness) (*record, error) {
	p := &d.records
	p.mu.Lock()
	var r *record
	if n := len(p.free) - 1; n >= 0 {
		r, p.free = p.free[n], p.free[:n]
	}
	p.mu.Unlock()
	if r == nil {
		if !d.root.Retain() {
			return nil, d.inner.Usable()
		}
		defer d.root.Release()
		event, err := d.caches.Events.Get()
		if err != nil {
			return nil, report.Errorf("make room for exact blame: %w", err)
		}
		r = &record{pool: p, event: event}
		p.mu.Lock()
		p.all = append(p.all, r)
		p.mu.Unlock()
	}
	r.holders.Store(1)
	r.inner = inner
	return r, nil
}

// freeRecords is part of the device's release.
func (d *device) freeRecords() error {
	p := &d.records
	p.mu.Lock()
	all := p.all
	p.all, p.free = nil, nil
	p.mu.Unlock()
	var errs []error
	for _, r := range all {
		errs = append(errs, report.Split(d.caches.Events.Put(r.event))...)
	}
	return report.Join(errs)
}

func (r *record) Retain() bool {
	r.holders.Add(1)
	return true
}

func (r *record) Release() {
	if r.holders.Add(-1) != 0 {
		return
	}
	r.mu.Lock()
	r.queue, r.recorded, r.lost, r.inner, r.graph, r.launch.kernel = nil, false, false, nil, nil, ""
	r.mu.Unlock()
	r.pool.mu.Lock()
	defer r.pool.mu.Unlock()
	r.pool.free = append(r.pool.free, r)
}

// submitRecorded is Submit under exact blame. inner is the work's own witness, and fill
// completes the record before the work is accepted. uses must have room for one more.
func (s *Stream) submitRecorded(w *stream.Work, issue func() error, uses []stream.Use, inner stream.Witness, fill func(*record)) {
	q := s.own.queue
	r, err := q.dev.takeRecord(inner)
	if err != nil {
		s.refuse(w, err, uses)
		return
	}
	defer r.Release()
	r.foreign = false
	fill(r)
	s.inner().Submit(w, func() error { return r.around(q, issue) }, append(uses, stream.Witnessed(r))...)
}

// around queues the work with its event behind it. It needs the queue lock.
func (r *record) around(q *queue, issue func() error) error {
	r.mu.Lock()
	q.records++
	if r.queue, r.number = q, q.records; r.graph != nil {
		r.turn = r.graph.replays.Add(1)
	}
	r.mu.Unlock()
	// A Run may have queued some work before it failed.
	defer func() {
		err := q.record(r.event)
		r.mu.Lock()
		r.recorded, r.lost = err == nil, err != nil
		r.mu.Unlock()
		if err != nil {
			q.dev.inner.Record(report.Errorf("follow a launch for exact blame: %w", err))
		}
	}()
	return issue()
}

// positions is where the work stood at the start of a dump. It is zero if that is not known.
type positions struct {
	streams map[*queue]position // One that is missing had no launches.
	replays map[*graph]uint64   // This is the turn of each graph's first replay that had not ended.
}

// hadBegun is false only for work that cannot have started.
func (p positions) hadBegun(q *queue, number uint64) bool {
	at := p.streams[q]
	return p.streams == nil || at.unsure || number <= cmp.Or(at.running, at.ended)
}

// hadForeignWork reports whether a Run may have begun.
func (p positions) hadForeignWork() bool {
	for q, at := range p.streams {
		if at.foreign != 0 && p.hadBegun(q, at.foreign) {
			return true
		}
	}
	return p.streams == nil
}

// position is a stream's work as its events show it.
type position struct {
	ended       uint64 // The records up to here had ended.
	running     uint64 // This is the first that had not, or 0.
	unsure      bool   // An event could not be asked.
	first, last int    // If that one is a replay, it was among these pieces.
	foreign     uint64 // This is the first record with a Run in it, or 0.
}

// findPositions runs while the GPU stands still.
func (p *dumping) findPositions() positions {
	allDumping.mu.Lock()
	devices := slices.Collect(maps.Keys(p.devices))
	allDumping.mu.Unlock()
	found := positions{streams: map[*queue]position{}, replays: map[*graph]uint64{}}
	for _, d := range devices {
		d.records.mu.Lock()
		all := d.records.all
		d.records.mu.Unlock()
		// A device with a record has been started, and cannot be released while it is retained.
		if len(all) == 0 || !d.root.Retain() {
			continue
		}
		// A failed call must not be checked here: that would wait for this very dump.
		restore, bound := d.cu.TryBind()
		if bound {
			for _, r := range all {
				r.findPosition(found)
			}
			restore()
		}
		if d.root.Release(); !bound {
			return positions{}
		}
	}
	return found
}

func (r *record) findPosition(found positions) {
	r.mu.Lock()
	q, number, recorded := r.queue, r.number, r.recorded
	r.mu.Unlock()
	if q == nil {
		return
	}
	result := driver.NotReady
	if recorded {
		result = q.dev.drv.EventQuery(r.event)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	at := found.streams[q]
	switch {
	case r.queue != q || r.number != number: // It has been retired meanwhile.
		return
	case result == driver.Success:
		at.ended = max(at.ended, number)
	case result != driver.NotReady || r.lost:
		at.unsure = true
	default:
		g := r.graph
		if g != nil {
			found.replays[g] = min(r.turn, cmp.Or(found.replays[g], r.turn))
		}
		if at.running == 0 || number < at.running {
			if at.running = number; g != nil {
				at.first, at.last = g.running()
			}
		}
	}
	if r.foreign {
		at.foreign = min(number, cmp.Or(at.foreign, number))
	}
	found.streams[q] = at
}

func (r *record) Failure() error {
	if r.inner == nil {
		return nil
	}
	return r.inner.Failure()
}

// Examine lets a fatal check speak first, and then holds the work against the dump.
func (r *record) Examine(e *stream.Entry, fault error) (finding stream.Finding) {
	if r.inner != nil {
		finding = r.inner.Examine(e, fault)
	}
	cause, _ := fault.(*DriverError) //nolint:errorlint // No method of an error may run here.
	faults := cause.faults()
	if finding == stream.Fits || len(faults) == 0 {
		return finding
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.queue == nil { // It was never given to the driver.
		return stream.Innocent
	}
	seen := cause.dump.Seen
	at, begun := seen.streams[r.queue], seen.hadBegun(r.queue, r.number)
	if at.unsure {
		at = position{}
	}
	if turn, unfinished := seen.replays[r.graph]; unfinished && r.turn > turn { // Replays never overlap.
		begun = false
	}
	e.Pieces, finding = nil, stream.Innocent
	for i := range faults {
		f := &faults[i]
		// A warp that has ended leaves no launch in the dump, and its kernel may have ended too.
		if !begun || f.Launch != nil && r.number <= at.ended {
			continue
		}
		first, last := 1, 0
		if r.graph != nil {
			if last = len(r.graph.pieces); r.number == at.running {
				first, last = at.first, at.last
			}
			if f.Launch == nil {
				first = 1
			}
		}
		switch r.hold(e, f, first, last, cause) {
		case stream.Fits:
			return stream.Fits
		case stream.Unknown:
			finding = stream.Unknown
		case stream.Innocent:
		}
	}
	return finding
}

// hold holds the work against one fault. first and last are the pieces of a replay to look at.
func (r *record) hold(e *stream.Entry, f *coredump.Fault, first, last int, cause *DriverError) stream.Finding {
	judge := func(l *launched, kind stream.Kind) stream.Finding {
		switch {
		case f.Kernel == "" || l.kernel == "" && kind == stream.Call: // What a Run launches is not known.
			return stream.Unknown
		case !l.fits(f):
			return stream.Innocent
		case f.Launch == nil && cause.dump.unknownWork: // That work may have had a kernel of the same name.
			return stream.Unknown
		}
		return stream.Fits
	}
	fitting := &r.launch
	finding := judge(fitting, stream.Call)
	if r.graph != nil {
		var found [3][]int
		for n := first; n <= last; n++ {
			p := &r.graph.pieces[n-1]
			verdict := judge(&p.launch, p.work.Kind)
			found[verdict] = append(found[verdict], n)
		}
		switch finding = stream.Innocent; {
		case len(found[stream.Fits]) > 0:
			finding, fitting = stream.Fits, &r.graph.pieces[found[stream.Fits][0]-1].launch
		case len(found[stream.Unknown]) > 0:
			finding = stream.Unknown
		default:
			return finding
		}
		e.Pieces = nil
		for _, n := range found[finding][max(0, len(found[finding])-stampEvery):] {
			e.Pieces = append(e.Pieces, *r.graph.describe(n))
		}
	}
	if finding == stream.Fits {
		if e.Evidence = cause.evidence(f, true); len(e.Pieces) <= 1 {
			e.Arguments = fitting.describe(cause.dump.hideValues)
		}
	}
	return finding
}
