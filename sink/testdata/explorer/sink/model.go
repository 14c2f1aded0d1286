package sink

import (
	"math/bits"
	"strconv"
	"strings"
)

// failure is a recorded error, numbered from 1.
type failure uint8

func (f failure) Error() string { return "error " + strconv.Itoa(int(f)) }

func idOf(err error) failure {
	f, _ := err.(failure)
	return f
}

// pile is a stack of failures, a byte each, with the newest lowest.
type pile uint64

func (p pile) with(f failure) pile { return p<<8 | pile(f) }
func (p pile) size() int           { return (bits.Len64(uint64(p)) + 7) / 8 }

// model is a plain stack. Each call must change it in one step, and return what
// it took in that step: the sink is linearizable, which gives the order.
type model struct {
	held              pile
	stored, delivered uint64 // sets of failures
	drops, reported   uint64
}

// call is a Record, Pop or Drain in progress.
type call struct {
	kind    byte
	err     failure // a Record's
	took    pile
	steps   int
	history uint64
	flags   uint8
}

const (
	published = 1 << iota
	counted
	sawFull  // at some instant of the call, no slot was to be had
	sawEmpty // at some instant of the call, no error was held
)

func (w *world) run(g *goroutine) {
	for ; g.calls != ""; g.calls = g.calls[1:] {
		g.call = call{kind: g.calls[0], err: failure(g.id*8 + len(g.calls))}
		switch c := &g.call; c.kind {
		case 'R':
			w.sink.Record(c.err)
			if outcome := c.flags & (published | counted); outcome != published && outcome != counted {
				failf("%v was not either stored or counted", c.err)
			}
			if c.flags&counted != 0 && c.flags&sawFull == 0 {
				failf("%v was dropped though a slot was free throughout", c.err)
			}
		case 'P':
			w.returned(c, w.sink.Pop())
		case 'D':
			w.returned(c, w.sink.Drain())
		}
	}
	g.call, g.finished = call{}, true
}

func (w *world) returned(c *call, err error) {
	var errs []error
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		errs = several.Unwrap()
	} else if err != nil {
		errs = []error{err}
	}
	var got pile
	for i, err := range errs {
		if overflow, ok := err.(*OverflowError); ok && i == len(errs)-1 && overflow.Dropped > 0 {
			w.reported += overflow.Dropped
			continue
		}
		f := idOf(err)
		if f == 0 || w.delivered&(1<<f) != 0 {
			failf("%v was delivered twice, or never recorded", err)
		}
		w.delivered |= 1 << f
		got = got.with(f)
	}
	switch {
	case got != c.took:
		failf("%c took %x but returned %x", c.kind, c.took, got)
	case got == 0 && c.flags&sawEmpty == 0:
		failf("%c found nothing though an error was held throughout", c.kind)
	case w.reported > w.drops:
		failf("%d drops were reported, of %d", w.reported, w.drops)
	}
}

// stepped runs straight after an atomic step, before the plain code behind it.
func (w *world) stepped(result uint64) {
	s, c := w.sink, &w.current.call
	if c.steps++; c.steps > mostSteps {
		failf("%c waits for another goroutine", c.kind)
	}
	c.history = mix(c.history, result)

	held, free := w.walk()
	switch {
	case held == w.held:
	case c.kind == 'R' && c.flags&published == 0 && held == w.held.with(c.err):
		c.flags |= published
		w.stored |= 1 << c.err
	case c.kind == 'P' && c.took == 0 && held == w.held>>8:
		c.took = w.held & 0xff
	case c.kind == 'D' && c.took == 0 && held == 0:
		c.took = w.held
	default:
		failf("%c changed the held errors from %x to %x", c.kind, w.held, held)
	}
	w.held = held
	if s.dropped.V != w.drops {
		if w.drops++; c.kind != 'R' || c.flags&counted != 0 || s.dropped.V != w.drops {
			failf("%c miscounted a drop", c.kind)
		}
		c.flags |= counted
	}
	if s.delivered.V > s.accepted.V {
		failf("more errors are counted as delivered than as recorded")
	}

	var seen uint8
	available := free + len(s.sized) - int(s.fresh.V)
	if available == 0 {
		seen |= sawFull
	}
	if held == 0 {
		seen |= sawEmpty
	}
	owned := c.observe(seen)
	for _, g := range w.goroutines {
		if g != w.current {
			owned += g.call.observe(seen)
		}
	}
	if available+held.size()+owned < len(s.sized) {
		failf("a slot is taken by neither an undelivered error nor an unfinished call")
	}
}

// observe tells a call that has begun what the sink looks like, and gives the
// most slots that it may own.
func (c *call) observe(seen uint8) int {
	switch {
	case c.steps == 0:
		return 0
	case c.kind != 'R':
		c.flags |= seen & sawEmpty
		return c.took.size()
	}
	c.flags |= seen & sawFull
	if c.flags&(published|counted) != 0 {
		return 0
	}
	return 1
}

// walk checks the two stacks, and gives the held errors and the number of free slots.
func (w *world) walk() (held pile, free int) {
	s := w.sink
	var visited uint
	visit := func(r ref) *slot {
		if visited&(1<<r) != 0 {
			failf("slot %d is in two places", r)
		}
		visited |= 1 << r
		return &s.sized[r-1]
	}
	for r := top(s.free.word.V); r != none; r = ref(s.sized[r-1].below.V) {
		if free++; visit(r).err != nil {
			failf("slot %d was freed before it was emptied", r)
		}
	}
	for r, shift := top(s.held.word.V), 0; r != none; r, shift = ref(s.sized[r-1].below.V), shift+8 {
		f := idOf(visit(r).err)
		if f == 0 {
			failf("slot %d was published before it was written", r)
		}
		held |= pile(f) << shift
	}
	return held, free
}

// checkAtRest drains what is left, and then shows that every slot still works.
func (w *world) checkAtRest() {
	w.alone(len(w.goroutines)+1, "D"+strings.Repeat("R", len(w.sink.sized)+1)+"D")
	stored := uint64(bits.OnesCount64(w.stored))
	want := Stats{Recorded: stored + w.drops, Delivered: stored, Dropped: w.drops}
	if got := w.sink.Stats(); w.delivered != w.stored || w.reported != w.drops || got != want {
		failf("at rest: delivered %b of %b, reported %d drops of %d, counters %+v", w.delivered, w.stored, w.reported, w.drops, got)
	}
}
