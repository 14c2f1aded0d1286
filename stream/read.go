package stream

import (
	"cmp"
	"context"
	"math"

	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/stream/internal/track"
)

// reads is the room that a stream's reads have reserved, which is part of what its journal has staged. Device.mu
// guards it. They always leave room for one chunk, since a write may hold the queue lock while it waits for that.
type reads struct {
	reserved int64
	jobs     wait.Jobs
}

// Read is a synchronization point that copies from the device to the caller's
// memory. It calls issue for each chunk of at most 4 MiB, in order and at least
// once, to queue a transfer into staging memory; and, once that has ended, deliver
// to copy the chunk out. Both run on this goroutine, so nothing touches the
// caller's memory after Read has returned. Other work may come between the chunks
// of a read of over 16 MiB, but work that writes what it reads waits for its last.
//
// It then waits and drains as [Stream.Sync] does. [ResultOK] tells whether the
// bytes are good: whether the data was written and unmarked when Read was queued, and the
// copy succeeded.
func (s *Stream) Read(ctx context.Context, w *Work, bytes int64, issue func(offset, n int64) (Piece, error),
	deliver func(offset, n int64, p Piece), uses ...Use,
) error {
	defer endCall(uses)
	uses = readOnly(uses, track.Reads|track.Copies)
	if deliver == nil {
		issue = nil
	}
	defer beginSync(ctx)()
	j := job{ctx: ctx}
	if !s.begin(&j, w) {
		return errNilStream
	}
	defer s.unlock()
	c := j.stream
	if err := c.mayWaitLocked(ctx); err != nil {
		return err
	}
	b, read := c.barrierLocked(), &waiter{stream: c, kind: forRead}
	defer b.endLocked()
	defer read.unlistLocked()
	j.work.Kind, j.waiter = Copy, read
	result := j.readUnlocks(b, uses, bytes, issue, deliver)
	if waitEnded(result) {
		return result
	}
	if b.clock == math.MaxUint64 { // The last chunk was not queued.
		b.fixLocked()
	}
	gaveUp := b.awaitUnlocks(ctx, func() bool { return read.interruptions > 0 })
	switch reason := result.(type) { //nolint:errorlint // These are our own.
	case nil:
		result = read.status
	case *WorkError, *MarkedError, *PoisonedError:
	default:
		result = j.errorLocked(uses, reason)
		if read.seq != 0 && (gaveUp != nil || c.dev.dead != nil) { // Another error takes its place as the result.
			c.failures.recordLocked(result)
		}
	}
	if gaveUp != nil {
		return gaveUp
	}
	return b.concludeLocked(SyncError{Result: result, read: true})
}

func (j *job) readUnlocks(b *barrier, uses []Use, bytes int64, issue issueChunk, deliver func(offset, n int64, p Piece)) error {
	if err := checkTransfer(bytes, issue); err != nil {
		return err
	}
	s, d := j.stream, j.stream.dev
	giveBack, err := j.reserveUnlocks(b, min(bytes, (readAhead+1)*chunkBytes))
	defer giveBack()
	j.long = bytes > readAhead*chunkBytes
	var inFlight []*chunk
	defer d.background.letGoLocked(d.background.holdLocked()) // deliver reads staging memory after the work has ended.
	defer func() {
		j.leaveQueueLocked()
		j.unclaimLocked()
		for _, c := range inFlight {
			c.dropLocked()
		}
	}()
	for offset, last := int64(0), false; !last && err == nil; offset += chunkBytes {
		err = j.issueChunkUnlocks(uses, offset, bytes, issue)
		last, j.resumed = bytes-offset <= chunkBytes, true
		if j.chunk != nil {
			inFlight = append(inFlight, j.chunk)
		}
		if last && err == nil {
			b.fixLocked()
			j.unclaimLocked()
		}
		for err == nil && (len(inFlight) > readAhead || last && len(inFlight) > 0) {
			j.leaveQueueLocked()
			c := inFlight[0]
			err = cmp.Or(s.awaitUnlocks(j.ctx, c.seq, func() bool { return j.waiter.status != nil }), j.waiter.statusLocked())
			if err == nil {
				err = d.callUnlocks(func() error { deliver(c.offset, c.n, c.memory); return nil })
			}
			c.dropLocked()
			inFlight = inFlight[1:]
		}
	}
	return err
}

// reserveUnlocks takes a read's room before the queue lock, so that no other work waits behind it meanwhile.
// Writes find the room taken at once, so they cannot starve the read.
func (j *job) reserveUnlocks(b *barrier, bytes int64) (giveBackLocked func(), err error) {
	s, r, jn := j.stream, &j.stream.reads, &j.stream.journal
	refusal := func() error {
		if b.interruptions > 0 {
			return b.status
		}
		return j.shutLocked()
	}
	for r.reserved+bytes > mostStaged-chunkBytes {
		if err = refusal(); err == nil {
			err = s.gaveUpLocked(s.changed.Wait(j.ctx, &s.dev.mu, r.jobs.All()))
		}
		if err != nil {
			return func() {}, err
		}
	}
	ticket := r.jobs.Enter()
	r.reserved += bytes
	jn.stageLocked(bytes)
	for jn.staged > mostStaged && jn.len() > 0 && err == nil {
		err = cmp.Or(s.awaitUnlocks(j.ctx, jn.Retired+1, func() bool { return refusal() != nil }), refusal())
	}
	return func() {
		r.jobs.Stop(ticket)
		r.reserved -= bytes
		if last := j.waiter.seq; last > jn.Retired { // Its chunks still hold their memory.
			jn.extraLocked(jn.atLocked(last)).staged += bytes
		} else {
			jn.stageLocked(-bytes)
		}
		s.changed.Broadcast()
	}, err
}

// claimLocked keeps writers off a long read's data, since it lets go of the queue lock between its chunks.
func (j *job) claimLocked(uses []Use) {
	for _, u := range uses {
		if u.data != nil {
			j.claims = append(j.claims, u.data.claimLocked(u.of.Span, false))
		}
	}
}

func (j *job) unclaimLocked() {
	for _, end := range j.claims {
		end()
	}
	j.claims = nil
}
