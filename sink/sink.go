// Package sink holds failures that have no caller to return to.
//
// A [Sink] is a bounded, lock-free stack of errors. Code that cannot return an
// error, such as a finalizer or a callback on a driver's thread, records it;
// code that can return one drains it later. Each recorded error is delivered
// exactly once, or counted in an [OverflowError].
//
// A [Latch] keeps the one error that must never be consumed: the first fatal one.
package sink

import (
	"slices"

	"go.uber.org/atomic"

	"github.com/gpusink/gpusink/internal/report"
)

const defaultCapacity = 16

// MaxCapacity is the most errors that a Sink holds.
const MaxCapacity = 1 << 20

// A Recorder takes errors that have no caller. A [Sink] is one; so are the
// devices and streams of package stream, which keep theirs in sinks.
type Recorder interface {
	Record(err error)
}

// Sink is a bounded stack of errors, safe for concurrent use. A goroutine that
// stops inside one of its methods holds up no other.
//
// The zero value is ready and holds 16. A Sink must not be copied after use.
//
// A full Sink keeps the oldest errors, since the first failure is usually the
// cause. Record drops an error only if, at some instant during the call, every
// slot was taken: by an error not yet delivered, or by a Record, Pop or Drain
// that had not yet returned.
type Sink struct {
	// A slot is in exactly one place: beyond fresh, on free, on held, or owned
	// by the one goroutine that took it from there.
	held  stack         // slots with an error in them, newest on top
	free  stack         // emptied slots
	fresh atomic.Uint32 // slots 1 to fresh have been handed out at least once

	accepted  atomic.Uint64 // errors given a slot
	delivered atomic.Uint64 // errors taken out; at most accepted
	reported  atomic.Uint64 // drops delivered in an OverflowError; at most dropped

	sized []slot // nil in the zero value, which uses small
	small [defaultCapacity]slot

	// dropped is the only word that a Record into a full sink writes, so it sits
	// a few cache lines away from the ones that such a Record reads.
	dropped atomic.Uint64
}

// New returns a Sink that holds capacity errors. Below 1 it holds 16; above
// [MaxCapacity], that many.
func New(capacity int) *Sink {
	s := new(Sink)
	if capacity >= 1 {
		s.sized = make([]slot, min(capacity, MaxCapacity))
	}
	return s
}

func (s *Sink) slots() []slot {
	if s.sized != nil {
		return s.sized
	}
	return s.small[:]
}

// Record stores err, or counts it as dropped if the sink is full. It ignores
// nil. It takes no lock and never waits, allocates or panics, so it is safe in
// a finalizer and on a driver's thread.
//
// An *OverflowError takes no slot: its count joins this sink's drops, so that
// moving errors from one sink to another loses no count.
func (s *Sink) Record(err error) {
	if err == nil || s == nil {
		return
	}
	if o, ok := err.(*OverflowError); ok && o != nil && o.Dropped > 0 { //nolint:errorlint // a wrapped one has more to say
		s.dropped.Add(o.Dropped)
		return
	}
	slots := s.slots()
	r := s.claim(slots)
	if r == none {
		s.dropped.Inc()
		return
	}
	slots[r-1].err = err
	s.accepted.Inc()
	s.held.push(slots, r) // publishes the slot, only now that it is written
}

// claim takes ownership of an empty slot. fresh never shrinks, so an empty free
// stack after it has run out means that every slot is taken at that instant.
func (s *Sink) claim(slots []slot) ref {
	for n := s.fresh.Load(); int(n) < len(slots); n = s.fresh.Load() {
		if s.fresh.CompareAndSwap(n, n+1) {
			return ref(n + 1)
		}
	}
	return s.free.pop(slots)
}

// Pop removes and returns the newest error. When none is left it returns an
// *OverflowError if errors were dropped since the last one, and then nil.
func (s *Sink) Pop() error {
	if s == nil {
		return nil
	}
	slots := s.slots()
	if r := s.held.pop(slots); r != none {
		return s.deliver(slots, r)
	}
	return s.overflow()
}

// Drain removes and returns all errors, oldest first, followed by an
// *OverflowError if errors were dropped since the last one. It returns nil for
// none, the error itself for one, and otherwise an error with an
// Unwrap() []error method, whose text folds repeats into a count.
func (s *Sink) Drain() error {
	if s == nil || s.held.empty() && s.reported.Load() == s.dropped.Load() {
		return nil
	}
	return s.drain()
}

func (s *Sink) drain() error {
	var errs []error
	slots := s.slots()
	for r := s.held.popAll(); r != none; {
		below := ref(slots[r-1].below.Load()) // read while the slot is still ours
		errs = append(errs, s.deliver(slots, r))
		r = below
	}
	slices.Reverse(errs)
	if err := s.overflow(); err != nil {
		errs = append(errs, err)
	}
	return report.Join(errs)
}

// deliver empties a slot that the caller owns, and gives it up.
func (s *Sink) deliver(slots []slot, r ref) error {
	err := slots[r-1].err
	slots[r-1].err = nil
	s.free.push(slots, r)
	s.delivered.Inc()
	return err
}

// overflow claims the drops that nobody has reported yet.
func (s *Sink) overflow() error {
	for {
		reported := s.reported.Load() // first, so that dropped is not behind it
		dropped := s.dropped.Load()
		if dropped == reported {
			return nil
		}
		if s.reported.CompareAndSwap(reported, dropped) {
			return &OverflowError{Dropped: dropped - reported}
		}
	}
}

// Stats counts a Sink's errors since it was made. Recorded is never less than
// Delivered plus Dropped, and equals it when the sink is empty and at rest.
type Stats struct {
	Recorded  uint64 // given to Record
	Delivered uint64 // returned by Pop or Drain; an OverflowError is not counted
	Dropped   uint64 // found the sink full
}

// Stats reads the counters without consuming anything.
func (s *Sink) Stats() Stats {
	if s == nil {
		return Stats{}
	}
	delivered, dropped := s.delivered.Load(), s.dropped.Load()
	return Stats{Recorded: s.accepted.Load() + dropped, Delivered: delivered, Dropped: dropped}
}
