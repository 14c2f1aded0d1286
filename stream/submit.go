package stream

import (
	"context"
	"time"

	"github.com/gpusink/gpusink/internal/door"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/stream/internal/pace"
)

// Submit puts work on the stream by calling issue, on this goroutine, after the
// conflicting work on other streams. What uses names is held until the work ends.
//
// Submit returns no error. If issue fails or panics, or a use is closed or on
// another device, the failure goes to the stream's sink and marks the outputs.
// The work is skipped, and its outputs marked, if an input is marked or the
// stream's context, or the handle's, has ended.
//
// Submit waits while 256 submissions or 768 [Work.Slots] are unfinished, while a long read needs what it writes, and
// for conflicting work if the backend is no [Orderer]. It keeps neither w nor uses, and does not allocate.
func (s *Stream) Submit(w *Work, issue func() error, uses ...Use) {
	defer endCall(uses)
	var j job
	if !s.begin(&j, w) {
		_ = j.failWithNoStream(uses) // It is recorded if there is a device to record it.
		return
	}
	defer s.unlock()
	if err := j.submitUnlocks(uses, issue); err != nil {
		_ = j.failUnlocks(uses, err)
	}
}

// job is a submission in progress, which only its own goroutine touches. Its uses are passed
// beside it, since as a field they would escape to the heap along with the strings.
type job struct {
	stream *streamState
	work   Work
	scope  *scope
	ctx    context.Context // ctx ends the job's waits. Unless the call has its own, it is nil until the first of them.
	rank   *rank           // The stream had this rank when ctx was made.
	launch uint64
	began  uint64 // The first of the chunks that the job queues in one go had this clock.
	staged int64  // The next entry stages so many bytes.
	chunk  *chunk // The issue function sets the chunk.
	waiter *waiter
	claims []func() // Each function ends one of a long read's claims.

	trailing []*callback // The trailing callbacks were queued while the job was being issued, and are told if it fails.

	hasQueue bool // The job holds the queue lock.
	mayFail  bool // The job's witness may fail it, and later work may then not end until that is known.
	inGate   bool
	ranBadly bool // The job's failure is the issue function's, so it was not skipped.
	observes bool // Marked data does not skip the job, since its waiter reports the mark.
	long     bool // The job is a read that lets go of the queue lock between its chunks.
	resumed  bool // The job is a read whose first chunk is queued, and that answers for the contents at that time.
	// A fence is a wait's own entry. Neither the end of the stream's context nor the start
	// of a shutdown stops it.
	fence bool
}

// begin fills in a job and takes the device's lock, unless the stream is nil. The exported method
// must call it directly, since the default site is that method's caller.
func (s *Stream) begin(j *job, w *Work) (locked bool) {
	if w != nil {
		j.work = *w
	}
	if !s.valid() {
		return false
	}
	j.stream, j.scope = s.state, s.scope
	if j.work.PC == 0 && s.state.dev.blame {
		j.work.PC = rt.Caller(2 + max(j.work.CallerSkip, 0))
	}
	wait.Lock(&s.state.dev.mu)
	return true
}

// submitUnlocks is a submission that makes one journal entry.
func (j *job) submitUnlocks(uses []Use, issue func() error) error {
	if j.work.Kind.launches() {
		j.stream.launches++
		j.launch = j.stream.launches
	}
	if issue == nil {
		return errNilFunc
	}
	defer j.leaveQueueLocked()
	if err := j.prepareUnlocks(uses); err != nil {
		return err
	}
	return j.issueUnlocks(uses, issue)
}

// prepareUnlocks takes the queue lock, and waits until the job may go in the queue. Each
// time that it has let go of the device's lock, it checks everything again.
func (j *job) prepareUnlocks(uses []Use) error {
	s, q := j.stream, &j.stream.queue
	for mayPlace, mayMakeMarker := true, true; ; {
		if !j.hasQueue {
			if err := j.enterQueueUnlocks(); err != nil {
				return err
			}
			mayPlace = true
		}
		err := j.refusalLocked(uses)
		if err != nil {
			return err
		}
		claimed, boundary := j.findConflictsLocked(uses)
		conflicts, full := len(q.conflicts) > 0, j.lacksRoomLocked()
		switch {
		case claimed != nil:
			j.leaveQueueLocked() // The long read may need the queue lock in order to finish.
			err = s.gaveUpLocked(claimed.awaitClaimUnlocks(j.contextLocked(), !j.long))
		case mayPlace && s.polls.markers.UpTo < s.journal.issued && (full || conflicts || boundary || j.needsBoundaryLocked()):
			mayPlace = false
			// With no marker here, a wait for another stream could deadlock with it.
			if err = s.polls.placeUnlocks(j.contextLocked()); err != nil && !conflicts && !timedOut(err) {
				s.polls.reportLocked(err)
				err = nil
			}
		case full:
			err = j.awaitRoomUnlocks()
		case conflicts:
			err = q.followConflictsUnlocks(j.contextLocked())
		case mayMakeMarker && len(s.polls.markers.Spare()) == 0 && j.needsMarkerLocked():
			mayMakeMarker = false
			if err = s.polls.ensureSpareUnlocks(j.contextLocked()); err != nil && !timedOut(err) {
				s.polls.reportLocked(err)
				err = nil
			}
		case !j.passGate():
			ctx := j.contextLocked()
			s.dev.runUnlocks(func() { err = q.gate.AwaitOpen(ctx) })
			err = s.gaveUpLocked(err)
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// passGate reports whether the gate is open. Work whose waits can end also keeps it open while it is
// issued. A Call cannot, since it may be what shuts the gate.
func (j *job) passGate() bool {
	s := j.stream
	if j.work.Kind == Call || j.scope == nil && j.ctx == nil && !s.mayEnd && s.rank == nil {
		return !s.queue.gate.IsShut()
	}
	j.inGate = s.queue.gate.TryEnter()
	return j.inGate
}

func (j *job) leaveGate() {
	if j.inGate {
		j.inGate = false
		j.stream.queue.gate.Leave()
	}
}

// enterQueueUnlocks takes the queue lock, and asks whether the queue may be touched.
func (j *job) enterQueueUnlocks() error {
	q := &j.stream.queue
	if !q.tryLocked() {
		if err := j.shutLocked(); err != nil {
			return err
		}
		if err := q.lock.Take(j.contextLocked(), &j.stream.dev.mu); err != nil {
			return j.stream.gaveUpLocked(err)
		}
	}
	j.hasQueue, q.unbound = true, j.work.Kind != Call && !j.fence
	if q.admitter == nil || j.shutLocked() != nil {
		return nil
	}
	return q.admitUnlocks()
}

func (j *job) leaveQueueLocked() {
	if !j.hasQueue {
		return
	}
	q := &j.stream.queue
	j.leaveGate()
	j.hasQueue, q.conflicts = false, emptied(q.conflicts)
	if q.trailing != nil {
		j.trailing, q.trailing = q.trailing, nil
	}
	q.leaveLocked()
}

// shutLocked says why the stream takes no such job, if it does not.
func (j *job) shutLocked() error {
	s := j.stream
	if j.fence && s.dev.dead == nil && !s.closed {
		return s.lost
	}
	return s.unusableLocked()
}

// refusalLocked says why the job must not run, if it must not. A mistake comes before a
// reason to skip, and a mark before the lack of a write that it explains.
func (j *job) refusalLocked(uses []Use) (refusal error) {
	s := j.stream
	s.rank.haltIfDueLocked()
	if err := j.shutLocked(); err != nil {
		return err
	}
	var marked error
	for i := range uses {
		u, x := &uses[i], uses[i].data
		if x == nil && u.kind == ordinary {
			continue
		}
		switch {
		case u.isMistakeLocked(s.dev):
			return u.mistakeLocked(s.dev)
		case x == nil && u.kind == witnessed && !s.dev.blame:
			_, j.mayFail = u.resource.(door.Spoilable)
		case x == nil && u.kind == combined && refusal == nil:
			refusal = u.resource.(*footprint).checkLocked()
		case x == nil || j.resumed:
		case x.claims.any() && x.claims.has(x.ranges.Widen(u.of.Span), true):
			return misuse("%s is being accessed by the host", x.name())
		case marked != nil || j.observes && x.ranges.Ruined == nil:
		case x.ranges.Mark(u.of) != nil:
			marked = u.markedLocked()
		case x.ranges.Blank(u.of) && j.work.Kind != Bookkeeping: // That reads nothing, and may have a refusal of its own to give.
			refusal = x.unwritten(u.of)
		}
	}
	if ended := j.cancelledLocked(); ended != nil {
		return ended
	}
	if marked != nil {
		return marked
	}
	return refusal
}

// findConflictsLocked lists the work on other streams that the queue has yet to wait for. claimed is data that
// the job would write under a long read, or that it would keep from a waiting writer as a new long read.
// boundary says that the job reads the output of work here that has no marker yet, whose later readers would then wait for the job too.
func (j *job) findConflictsLocked(uses []Use) (claimed *Data, boundary bool) {
	s, q := j.stream, &j.stream.queue
	q.conflicts = emptied(q.conflicts)
	for i := range uses {
		u, x := &uses[i], uses[i].data
		if x == nil {
			continue
		}
		if c := x.claims; c != nil && (u.isOutput() && c.has(u.of.Span, false) || j.long && !j.resumed && c.writers > 0) {
			return x, false
		}
		x.ranges.Conflicts(u.of, func(at position) {
			if at.Line == &s.journal.Line {
				boundary = boundary || !u.isOutput() && at.Seq > s.polls.markers.UpTo
			} else if q.mustFollowLocked(at) {
				q.conflicts = append(q.conflicts, at)
			}
		})
	}
	return nil, boundary
}

// needsBoundaryLocked reports whether the work so far needs a marker before the job, so that present
// waiters, and other streams that use an allocation, do not wait for the job too, and a timeout can tell them apart.
func (j *job) needsBoundaryLocked() bool {
	p := &j.stream.polls
	return !j.stream.dev.config.Sticky || p.wanted > p.markers.UpTo || j.work.Kind == Call || p.booked > p.markers.UpTo && j.work.Kind != Bookkeeping
}

// needsMarkerLocked reports whether the job's own end has to be seen. What comes between
// markers is seen to end with the next one, or when the queue is idle.
func (j *job) needsMarkerLocked() bool {
	switch s := j.stream; {
	case s.dev.blame && j.work.Kind != Bookkeeping:
		return true
	case !s.dev.config.Sticky || j.mayFail: // Only its own marker can tell whether it failed.
		return true
	case !s.exclusive || j.waiter != nil || j.work.Kind == Copy: // The host may wait for this work alone, and not for what comes after it.
		return true
	default:
		return s.journal.issued+1-s.polls.markers.UpTo >= coarseEvery
	}
}

func (j *job) lacksRoomLocked() bool {
	s := j.stream
	return s.journal.full(j.work.slots()) || j.staged > 0 && s.journal.staged+j.staged > mostStaged
}

// awaitRoomUnlocks waits for some work to end. The queue is long, so it need not hurry.
func (j *job) awaitRoomUnlocks() error {
	s, p, ctx := j.stream, &j.stream.polls, j.contextLocked()
	before := s.journal.Retired
	p.boundUnlocks(func() {
		if p.needsTailLocked() { // The poller cannot do this without the queue lock.
			p.pollTailUnlocks()
		}
		p.pollUnlocks(false)
	})
	p.moved = p.moved || s.journal.Retired > before
	switch {
	case !j.lacksRoomLocked() || j.shutLocked() != nil:
		return nil
	case ctx.Err() != nil:
		return s.timeoutLocked(ctx.Err())
	case p.needsTailLocked():
		s.dev.runUnlocks(func() { time.Sleep(time.Millisecond) })
		return nil
	}
	if s.dev.poller.attendLocked(s) && time.Until(s.dev.poller.nextSweep) > pace.Blame {
		s.dev.poller.nudge()
	}
	return s.awaitChangeUnlocks(ctx, s.journal.Retired)
}
