package model_test

import "slices"

// cells is the length of every buffer.
const cells = 8

// level is what the rules say of a result. Combining two gives the greater.
type level uint8

const (
	good level = iota
	unsure
	bad
)

func badIf(failed bool) level {
	if failed {
		return bad
	}
	return good
}

// holds is a set of the holds that a program has put on its streams.
type holds uint64

// delay bounds what something waits for. The two differ because work is tracked
// coarsely: waiting for one piece may mean waiting for more of its stream.
type delay struct{ must, may holds }

func (d *delay) add(other delay) { d.must, d.may = d.must|other.must, d.may|other.may }

type cell struct {
	value uint32
	known bool
}

// memory is an allocation. Its values are what an unmarked read must give.
type memory struct {
	values [cells]cell
	marks  [cells]level
	blank  [cells]level    // whether nothing has written the cell
	cuts   [cells + 1]bool // where its parts meet
	ruined bool
	closed bool
}

func (m *memory) boundary(i, direction int) int {
	for i > 0 && i < cells && !m.cuts[i] {
		i += direction
	}
	return i
}

type span struct{ lo, hi int }

func (s span) len() int             { return s.hi - s.lo }
func (s span) has(i int) bool       { return s.lo <= i && i < s.hi }
func (s span) overlaps(o span) bool { return s.lo < o.hi && o.lo < s.hi }

var whole = span{0, cells}

type mode uint8

const (
	in mode = 1 << iota
	out
	inOut = in | out
)

// use is a range of memory, with the parts that it touched and covered at the time.
type use struct {
	span
	mem              *memory
	mode             mode
	touched, covered span
}

func (m *memory) use(s span, how mode) use {
	u := use{span: s, mem: m, mode: how, touched: span{m.boundary(s.lo, -1), m.boundary(s.hi, 1)}}
	if how == out {
		u.covered = span{m.boundary(s.lo, 1), m.boundary(s.hi, -1)}
	}
	return u
}

func (u use) values() []cell { return u.mem.values[u.lo:u.hi] }

func (u use) mark() level { return slices.Max(u.mem.marks[u.touched.lo:u.touched.hi]) }

// queue is a stream.
type queue struct {
	work, callbacks delay
	trouble         level // a failure of its work is undelivered
	callbackFails   bool  // so is, or will be, one of a callback
	cancelled       bool
	closed, dropped bool
}

func (q *queue) everything() delay {
	d := q.work
	d.add(q.callbacks)
	return d
}

type kind uint8

const (
	transfer kind = iota
	kernel
	allocation
	event
	callback
	host // ClearMark and Access, which are on no stream
)

// op is something that the program asked for.
type op struct {
	id     int
	kind   kind
	on     *queue
	uses   []use
	pieces []piece // Only a replay has them.

	ran     level // good if it was queued, bad if it was refused or skipped
	verdict level // its result, or what it is told; a late failure can worsen it
	waits   delay
	behind  holds // what the work before it on its stream waits for
	seen    bool  // a synchronization point has seen it end
	// hazy means that a late failure came when this may have ended, so it is not
	// known whether it overwrote that failure's mark.
	hazy bool
}

func (o *op) observes() bool { return o.kind == event || o.kind == callback }

func (o *op) writes() bool {
	return slices.ContainsFunc(o.uses, func(u use) bool { return u.mode&out != 0 })
}

func (o *op) usesAny(match func(*memory) bool) bool {
	return slices.ContainsFunc(o.uses, func(u use) bool { return match(u.mem) })
}

func (o *op) input() (l level) {
	for _, u := range o.uses {
		if l = max(l, badIf(u.mem.ruined)); u.mode&in != 0 {
			l = max(l, u.mark())
		}
	}
	return l
}

// leaveMarks is the rule that failure travels with the data.
func (o *op) leaveMarks() {
	o.verdict = max(o.verdict, o.input())
	for _, u := range o.uses {
		for i := u.touched.lo; i < u.touched.hi && u.mode&out != 0; i++ {
			mark := &u.mem.marks[i]
			if u.covered.has(i) && o.hazy {
				*mark = min(*mark, unsure)
			} else if u.covered.has(i) {
				*mark = good
			}
			*mark = max(*mark, o.verdict)
		}
	}
}

// conflicts reports whether o must follow an earlier op, and whether it may.
func (o *op) conflicts(earlier *op) (must, may bool) {
	if earlier.kind == callback || earlier.kind == host {
		return false, false
	}
	for _, a := range o.uses {
		for _, b := range earlier.uses {
			if a.mem == b.mem && (a.mode|b.mode)&out != 0 {
				must, may = must || a.overlaps(b.span), may || a.touched.overlaps(b.touched)
			}
		}
	}
	return must && earlier.ran == good && earlier.kind != event, may
}

// model is the history of a program. The marks are a function of it.
type model struct {
	history   []*op
	held      holds
	lastSplit int // the length of the history at the time
}

func (m *model) newOp(k kind, on *queue, uses ...use) *op {
	return &op{id: len(m.history), kind: k, on: on, uses: uses}
}

// dependencies is what o waits for through the memory that it names.
func (m *model) dependencies(o *op) (d delay) {
	for _, earlier := range m.history {
		must, may := o.conflicts(earlier)
		if must {
			d.must |= earlier.waits.must
		}
		if may && !earlier.seen {
			d.may |= earlier.on.work.may
		}
	}
	return d
}

// add puts o on its stream. Its ran and verdict must be set.
func (m *model) add(o *op) {
	q, d := o.on, m.dependencies(o)
	if o.ran != good {
		d.must = 0
	}
	o.waits, o.behind = q.work, q.work.must
	o.waits.add(d)
	switch o.kind {
	case callback:
		q.callbacks.add(o.waits)
	case event:
		q.work.may |= d.may
	default:
		q.work.add(d)
	}
	m.record(o)
}

func (m *model) record(o *op) {
	m.history = append(m.history, o)
	o.leaveMarks()
}

func (m *model) blocked(h holds) bool { return h&m.held != 0 }

// see notes that a synchronization point has waited for q, or for everything.
func (m *model) see(q *queue) {
	for _, o := range m.history {
		if q == nil || o.on == q {
			o.seen = true
		}
	}
}

func (m *model) unseen() (ops []*op) {
	for _, o := range m.history {
		if !o.seen && o.kind != host {
			ops = append(ops, o)
		}
	}
	return ops
}

// failLate fails the unfinished work of q, and works the marks out again.
func (m *model) failLate(q *queue) {
	unseen := m.unseen()
	if len(unseen) == 0 {
		return
	}
	// After a split, the failure may mark the old parts or the finer new ones.
	exact := m.lastSplit <= unseen[0].id
	for _, o := range m.history[unseen[0].id:] {
		stuck := o.ran == good && m.blocked(o.waits.must)
		o.hazy = o.hazy || !stuck
		if o.observes() {
			stuck = m.blocked(o.behind)
		}
		if o.on == q && !o.seen {
			o.verdict = max(o.verdict, unsure, badIf(stuck && exact && o.kind != allocation))
		}
	}
	for _, o := range m.history {
		for _, u := range o.uses {
			u.mem.marks = [cells]level{}
		}
	}
	spoilt := map[*queue]level{} // by unfinished work that was computed from the failure
	for _, o := range m.history {
		before := o.verdict
		if o.leaveMarks(); o.seen || o.kind == host || o.on == q {
			continue
		}
		if o.observes() {
			o.verdict = max(o.verdict, spoilt[o.on])
		} else if o.writes() {
			l := max(min(o.verdict, unsure), badIf(before == good && o.verdict == bad))
			spoilt[o.on], o.on.trouble = max(spoilt[o.on], l), max(o.on.trouble, l)
		}
	}
}

// blank says whether the op would read what nothing has written. A copy reads every cell, and a kernel may read only one.
func (o *op) blank() (l level) {
	if o.pieces != nil {
		_, l = oneByOne(o.pieces, len(o.pieces))
		return l
	}
	for _, u := range o.uses {
		if cells := u.mem.blank[u.lo:u.hi]; u.mode == in && o.kind == transfer {
			l = max(l, slices.Max(cells))
		} else if u.mode == in && o.kind == kernel {
			l = max(l, slices.Min(cells))
		}
	}
	return l
}

// fill counts the outputs as written, unless the op was stopped before it reached the driver.
func (o *op) fill(stopped level) {
	for _, u := range o.uses {
		for i := u.lo; i < u.hi && u.mode&out != 0 && o.kind != allocation; i++ {
			u.mem.blank[i] = min(u.mem.blank[i], stopped)
		}
	}
}
