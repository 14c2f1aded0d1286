package stream

import (
	"context"
	"slices"

	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
)

// longRead is a read with more pieces than can be staged at once. It has to wait for its
// first pieces, and so for the kernels before them, and it lets go of the queue lock
// meanwhile. Only work that would change the bytes it has yet to read is kept waiting.
type longRead struct {
	uses    []Use // It is nil until the first piece is queued.
	tickets []uint64
	aside   bool // It is waiting for room, and lets other work pass.
}

// longReads is the long reads of one Data that are in progress.
type longReads struct {
	ranges  []reservation
	writers int       // This counts those who are waiting. New reads give way to them.
	changed wait.Cond // It is broadcast when a read ends or a writer stops waiting.
	jobs    wait.Jobs
	made    uint64
}

type reservation struct {
	start, end int64
	ticket     uint64
}

func (r *longRead) begun() bool { return r != nil && r.uses != nil }

// reserveLocked keeps writers away from here on. It does nothing for a short read, which is nil.
func (r *longRead) reserveLocked(uses []Use) {
	if r == nil || r.begun() {
		return
	}
	r.uses = []Use{}
	for _, u := range uses {
		if u.data == nil {
			continue
		}
		if u.data.longReads == nil {
			u.data.longReads = new(longReads)
		}
		l := u.data.longReads
		l.made++
		l.ranges = append(l.ranges, reservation{u.start, u.end, l.made})
		l.jobs.Start(l.made, rt.Goroutine())
		r.uses, r.tickets = append(r.uses, u), append(r.tickets, l.made)
	}
}

// endLocked is called once the last piece is queued, or never will be.
func (r *longRead) endLocked() {
	if r == nil {
		return
	}
	for i, ticket := range r.tickets {
		l := r.uses[i].data.longReads
		l.ranges = slices.DeleteFunc(l.ranges, func(other reservation) bool { return other.ticket == ticket })
		l.jobs.Stop(ticket)
		l.changed.Broadcast()
	}
	r.tickets = nil
}

func (l *longReads) overlapLocked(u *Use) bool {
	return l != nil && slices.ContainsFunc(l.ranges, func(r reservation) bool { return r.start < u.end && u.start < r.end })
}

// awaitLongReadsUnlocks waits for one of the data's long reads to end.
func (x *Data) awaitLongReadsUnlocks(ctx context.Context) error {
	l := x.longReads
	l.writers++
	defer func() {
		if l.writers--; l.writers == 0 {
			l.changed.Broadcast()
		}
	}()
	return l.changed.Wait(ctx, &x.dev.mu, l.jobs.All())
}

// lacksRoomLocked keeps one piece's room for the long reads that have stepped aside. Otherwise the
// transfers that pass them could take all the room for ever.
func (s *streamState) lacksRoomLocked(j *job) bool {
	if s.readsAside > 0 && j.staged > 0 && j.long == nil {
		return s.fullLocked(j.staged + pieceBytes)
	}
	return s.fullLocked(j.staged)
}

// stepAsideUnlocks waits for some work to end, or for the read to fail, without the queue lock.
func (s *streamState) stepAsideUnlocks(ctx context.Context, j *job) error {
	if s.leaveQueueLocked(j); !j.long.aside {
		j.long.aside = true
		s.readsAside++
	}
	if err := s.awaitUnlocks(ctx, s.done+1, func() bool { return s.shutLocked(j) != nil || j.point.status != nil }); err != nil {
		return err
	}
	return j.point.status
}

// stepBackLocked is called once a job has its room, or never will.
func (s *streamState) stepBackLocked(j *job) {
	if j.long != nil && j.long.aside {
		j.long.aside = false
		s.readsAside--
		s.progress.Broadcast() // A transfer may be waiting for the room that was kept.
	}
}

// giveWayUnlocks keeps long reads that overlap in time from starving a writer.
func (s *streamState) giveWayUnlocks(ctx context.Context, uses []Use) error {
	for i := range uses {
		x := uses[i].data
		for x != nil && x.dev == s.dev && x.longReads != nil && x.longReads.writers > 0 {
			if err := x.longReads.changed.Wait(ctx, &s.dev.mu, x.longReads.jobs.All()); err != nil {
				return s.gaveUpLocked(err)
			}
		}
	}
	return nil
}
