package stream

import (
	"context"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
)

const (
	pieceBytes = 4 << 20
	// readAhead is how many pieces of a read are in flight while one is delivered.
	readAhead = 4
)

// Piece is staging memory for part of a [Stream.Write] or [Stream.Read].
type Piece interface {
	// Release gives the memory back, once the device has finished with it. Like a
	// [Resource]'s, it must not wait or call this package.
	Release()
}

// heldPiece is a Piece that the journal and a reader may both need.
type heldPiece struct {
	Piece
	holders   int
	seq       uint64
	offset, n int64
}

func (h *heldPiece) dropLocked() {
	if h == nil {
		return
	}
	if h.holders--; h.holders == 0 {
		h.Release()
	}
}

// issuePiece queues the transfer of n bytes at an offset, through staging memory.
type issuePiece = func(offset, n int64) (Piece, error)

func checkTransfer(bytes int64, issue issuePiece) error {
	if issue == nil {
		return errNilFunc
	}
	if bytes < 0 {
		return misuse("its length is negative: %d", bytes)
	}
	return nil
}

// issuePieceUnlocks makes the journal entry for the piece at this offset, which it leaves
// in the job. The job keeps the queue lock.
func (s *streamState) issuePieceUnlocks(ctx context.Context, j *job, uses []Use, offset, bytes int64, issue issuePiece) error {
	n, isRead := min(pieceBytes, bytes-offset), j.point != nil
	j.staged, j.piece = n, nil
	defer s.stepBackLocked(j)
	if err := s.prepareUnlocks(ctx, j, uses); err != nil {
		return err
	}
	return s.issueUnlocks(j, uses, func() error {
		piece, err := issue(offset, n)
		if piece == nil && err == nil && isRead && n > 0 {
			return report.New("its issue function returned no piece")
		}
		if piece != nil {
			if j.piece = (&heldPiece{Piece: piece, holders: 1, seq: s.issued + 1, offset: offset, n: n}); isRead {
				j.piece.holders++
			}
		}
		return err
	})
}

// Write is [Stream.Submit] for a copy of the caller's memory to the device. It
// calls issue for each piece of at most 4 MiB, in order and at least once; issue
// copies those bytes to staging memory and queues their transfer. No other work
// comes between the pieces. With 32 MiB staged, Write waits.
func (s *Stream) Write(w *Work, bytes int64, issue func(offset, n int64) (Piece, error), uses ...Use) {
	var j job
	s.fill(&j, w)
	j.work.Kind = Copy
	c := s.lock()
	if c == nil {
		_ = failWithNoStream(&j, uses) // It is recorded if there is a device to record it.
		return
	}
	defer s.unlock()
	if err := c.writeUnlocks(&j, uses, bytes, issue); err != nil {
		_ = c.failUnlocks(&j, uses, err)
	}
}

func (s *streamState) writeUnlocks(j *job, uses []Use, bytes int64, issue issuePiece) error {
	if err := checkTransfer(bytes, issue); err != nil {
		return err
	}
	defer s.leaveQueueLocked(j)
	for offset := int64(0); ; offset += pieceBytes {
		if err := s.issuePieceUnlocks(s.waitContextLocked(j.scope), j, uses, offset, bytes, issue); err != nil || bytes-offset <= pieceBytes {
			return err
		}
		if offset == 0 { // Only the first piece may clear a mark.
			uses = slices.Clone(uses)
			for i := range uses {
				uses[i].mode &^= overwrites
			}
		}
	}
}

// Read is a synchronization point that copies from the device to the caller's
// memory. It calls issue for each piece of at most 4 MiB, in order and at least
// once, to queue a transfer into staging memory; and, once that has ended, deliver
// to copy the piece out. Both run on this goroutine, so nothing touches the
// caller's memory after Read has returned. Other work may come between the pieces
// of a read of over 16 MiB, but work that writes what it reads waits for its last.
//
// It then waits and drains as [Stream.Sync] does. [ResultOK] tells whether the
// bytes are good: whether the data was unmarked when Read was queued, and the
// copy succeeded.
func (s *Stream) Read(ctx context.Context, w *Work, bytes int64, issue func(offset, n int64) (Piece, error),
	deliver func(offset, n int64, p Piece), uses ...Use,
) error {
	uses = readOnly(uses)
	j := job{point: new(Point)}
	s.fill(&j, w)
	j.work.Kind = Copy
	if !s.valid() {
		return errNilStream
	}
	if deliver == nil {
		issue = nil
	}
	defer beginSync(ctx)()
	c := s.lock()
	defer s.unlock()
	if err := c.mayWaitLocked(ctx); err != nil {
		return err
	}
	b := c.barrierLocked()
	result := c.readUnlocks(ctx, &j, uses, bytes, issue, deliver)
	if waitEnded(result) {
		return result
	}
	if b.seq = j.point.seq; b.seq == 0 { // Nothing was queued.
		b.seq = c.issued
	}
	b.hasFailed = result != nil
	gaveUp := b.awaitUnlocks(ctx)
	switch reason := result.(type) { //nolint:errorlint // These are our own.
	case nil:
		result = j.point.status
	case *skip:
		result = &MarkedError{Data: reason.data.name(), Mark: reason.mark}
	case *WorkError, *MarkedError, *PoisonedError:
	default:
		result = c.workErrorLocked(&j, uses, reason)
		if j.point.seq != 0 && (gaveUp != nil || c.dev.dead != nil) { // Another error takes its place as the result.
			c.recordLocked(result)
		}
	}
	if gaveUp != nil {
		return gaveUp
	}
	return c.concludeLocked(SyncError{Result: result, read: true}, nil)
}

func (s *streamState) readUnlocks(ctx context.Context, j *job, uses []Use, bytes int64, issue issuePiece, deliver func(offset, n int64, p Piece)) error {
	if err := checkTransfer(bytes, issue); err != nil {
		return err
	}
	if bytes > readAhead*pieceBytes {
		if err := s.giveWayUnlocks(ctx, uses); err != nil {
			return err
		}
		j.long = new(longRead)
	}
	var inFlight []*heldPiece
	defer s.dev.letGoLocked(s.dev.holdLocked()) // deliver reads staging memory after the work has ended.
	defer func() {
		s.leaveQueueLocked(j)
		j.long.endLocked()
		for _, h := range inFlight {
			h.dropLocked()
		}
	}()
	for offset, last := int64(0), false; !last; offset += pieceBytes {
		last = bytes-offset <= pieceBytes
		err := s.issuePieceUnlocks(ctx, j, uses, offset, bytes, issue)
		if j.piece != nil {
			inFlight = append(inFlight, j.piece)
		}
		if err != nil {
			return err
		}
		if last {
			j.long.endLocked()
		}
		for len(inFlight) > readAhead || last && len(inFlight) > 0 {
			s.leaveQueueLocked(j)
			if err := s.deliverUnlocks(ctx, j.point, inFlight[0], deliver); err != nil {
				return err
			}
			inFlight[0].dropLocked()
			inFlight = inFlight[1:]
		}
	}
	return nil
}

func (s *streamState) deliverUnlocks(ctx context.Context, p *Point, h *heldPiece, deliver func(offset, n int64, p Piece)) error {
	if err := s.awaitUnlocks(ctx, h.seq, func() bool { return p.status != nil }); err != nil {
		return err
	}
	if err := p.verdictLocked(); err != nil {
		return err
	}
	return s.dev.callUnlocks(func() error { deliver(h.offset, h.n, h.Piece); return nil })
}
