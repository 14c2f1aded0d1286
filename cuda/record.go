package cuda

import (
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/modimage"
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

// note takes the lock, since the device can die and examine the work while it is being queued.
func (r *record) note(k *Kernel, packed *driver.Launch, args []Arg) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.launch.note(k, packed, args)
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

func (r *record) Failure() error {
	if r.inner == nil {
		return nil
	}
	return r.inner.Failure()
}
