package stream

import (
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/steps"
)

// spans is the steps whose work, or whose callbacks, have not all ended. It is a
// Resource that the last of each step holds. So it hears of a step's end before the
// stream forgets the step, and it is no longer than the stream's own queues.
type spans struct {
	owner   *stepper
	pending ring[span]
	sealed  uint64 // the number of the last piece that holds it
}

type span struct {
	step     int
	launches uint64 // the stream's count at its end
}

func (*spans) Retain() bool { return true }

func (p *spans) Release() {
	t := p.owner
	if t.stopped || t.halted || t.failure.Err != nil {
		return
	}
	if t.look(); t.failure.Err != nil {
		go t.notify()
	} else if t.stream.interrupts == t.interrupts { // otherwise the cause is on its way
		p.pending.pop()
	}
}

// add ends the current step with the piece that has this number and these uses.
func (p *spans) add(number uint64, uses *[]Use) {
	if t := p.owner; number > p.sealed {
		p.sealed, *uses = number, append(*uses, Hold(p))
		*p.pending.push() = span{t.current, t.stream.launches}
	}
}

func (p *spans) oldest() int {
	if p.pending.len() == 0 {
		return p.owner.current
	}
	return p.pending.at(0).step
}

// seal ends the current step.
func (t *stepper) seal() {
	s := t.stream
	if t.halted || t.failure.Err != nil {
		return
	}
	if n := s.journal.len(); n > 0 {
		t.work.add(s.done+uint64(n), &s.journal.at(n-1).uses)
		s.tracker.wanted = max(s.tracker.wanted, s.issued) // a marker goes here even with blame off
	}
	if cs := &s.callbacks; cs.waiting.len() > 0 {
		t.callbacks.add(cs.queued, &(*cs.waiting.at(cs.waiting.len() - 1)).uses)
	} else if cs.running != nil {
		t.callbacks.add(cs.queued, &cs.running.uses)
	}
}

func (t *stepper) oldest() int {
	if t.stream.journal.len() == 0 && t.work.pending.len() == 0 {
		return t.callbacks.oldest()
	}
	return t.work.oldest()
}

var errTaken = report.New("its stream failed, and another call has returned the cause")

// look keeps the stream's failure, if this is the first sight of one.
func (t *stepper) look() {
	s := t.stream
	if t.halted || t.failure.Err != nil {
		return
	}
	if dead := s.dev.dead; dead != nil {
		t.failure = t.fault(dead)
		return
	}
	cause, late := s.undelivered, s.interrupts != t.interrupts
	if cause == nil {
		cause = t.declared
	}
	// Stream.Fail removes the source, whose Abort then brings the cause.
	if drained := s.errs.Stats().Delivered != t.delivered; cause == nil && drained && slices.Contains(s.dev.sources, t.source) {
		cause = errTaken
	}
	switch _, ofWork := cause.(*WorkError); { //nolint:errorlint // only our own, unwrapped
	case cause == nil:
	case ofWork && cause == s.callbacks.failure: //nolint:errorlint // identity
		t.failure = steps.State{Err: cause, Step: t.callbacks.oldest()}
	case ofWork && !late: // refused as it was queued
		t.failure = steps.State{Err: cause, Step: t.current}
	default:
		t.failure = steps.State{Err: cause, Step: t.work.oldest()}
	}
}

// fault finds the step of the stream's likeliest suspect.
func (t *stepper) fault(dead *PoisonedError) steps.State {
	s := t.stream
	i := slices.IndexFunc(dead.Suspects, func(e Entry) bool { return e.Stream == s.label })
	state := steps.State{Err: dead, Step: t.work.oldest(), Suspect: i >= 0 || !s.dev.blame}
	if i < 0 {
		return state
	}
	for other := range s.dev.streams {
		if other != s && other.label == s.label { // the suspect may be that one's
			return state
		}
	}
	launch := dead.Suspects[i].Launch
	if launch == 0 && dead.Suspects[0].Launch != 0 { // a copy, beside another stream's launch
		state.Suspect = false
	}
	for k := range t.work.pending.len() {
		if p := t.work.pending.at(k); p.launches >= launch {
			state.Step = p.step
			return state
		}
	}
	state.Step = t.current
	return state
}
