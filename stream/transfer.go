package stream

import (
	"context"
	"errors"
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

func (h *heldPiece) drop() {
	if h == nil {
		return
	}
	if h.holders--; h.holders == 0 {
		h.Release()
	}
}

// Write is [Stream.Submit] for a copy of the caller's memory to the device. It
// calls issue for each piece of at most 4 MiB, in order and at least once; issue
// copies those bytes to staging memory and queues their transfer. No other work
// comes between the pieces. With 32 MiB staged, Write waits.
func (s *Stream) Write(w *Work, bytes int64, issue func(offset, n int64) (Piece, error), uses ...Use) {
	var j job
	s.fill(&j.work, w, 0)
	j.work.Kind = Copy
	c := s.lock()
	if c == nil {
		_ = homeless(&j, uses) // recorded where there is a device to record it
		return
	}
	defer s.unlock()
	if err := c.transfer(c.ctx, &j, uses, bytes, issue, nil); err != nil {
		_ = c.fail(&j, uses, err)
	}
}

// transfer issues the pieces in one turn, and calls issued after each.
func (s *core) transfer(ctx context.Context, j *job, uses []Use, bytes int64, issue func(offset, n int64) (Piece, error), issued func() error) error {
	if issue == nil {
		return errNilFunc
	}
	if bytes < 0 {
		return misuse("its length is negative: %d", bytes)
	}
	if err := s.begin(ctx, j); err != nil {
		return err
	}
	defer s.endTurn()
	for offset := int64(0); ; offset += pieceBytes {
		n := min(pieceBytes, bytes-offset)
		j.staged, j.piece = n, nil
		err := s.step(ctx, j, uses, func() error {
			piece, err := issue(offset, n)
			if piece == nil && err == nil && issued != nil && n > 0 {
				return report.New("its issue function returned no piece")
			}
			if piece != nil {
				j.piece = &heldPiece{Piece: piece, holders: 1, offset: offset, n: n}
				if issued != nil {
					j.piece.holders++
				}
			}
			return err
		})
		if issued != nil {
			if failed := issued(); err == nil {
				err = failed
			}
		}
		if err != nil || offset+n == bytes {
			return err
		}
		if offset == 0 { // only the first piece may clear a mark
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
// caller's memory after Read has returned.
//
// It then waits and drains as [Stream.Sync] does. [ResultOK] tells whether the
// bytes are good: whether the data was unmarked when Read was queued, and the
// copy succeeded.
func (s *Stream) Read(ctx context.Context, w *Work, bytes int64, issue func(offset, n int64) (Piece, error),
	deliver func(offset, n int64, p Piece), uses ...Use,
) error {
	uses = readOnly(uses)
	j := job{point: new(Point)}
	s.fill(&j.work, w, 0)
	j.work.Kind = Copy
	c := s.lock()
	if c == nil {
		return errNilStream
	}
	defer s.unlock()
	if deliver == nil {
		issue = nil
	}
	if err := c.mayWait(ctx); err != nil {
		return err
	}
	callbacks := c.callbacks.queued
	result := c.read(ctx, &j, uses, bytes, issue, deliver)
	if timedOut(result) {
		return result
	}
	target := j.point.seq
	if target == 0 { // nothing was queued
		target = c.issued
	}
	if errors.Is(result, errInterrupted) {
		result = j.point.status
	} else if err := c.awaitAll(ctx, target, callbacks); err != nil {
		return err
	}
	switch reason := result.(type) { //nolint:errorlint // our own
	case nil:
		result = j.point.status
	case *skip:
		result = &MarkedError{Data: reason.data.name(), Mark: reason.mark}
	case *WorkError, *MarkedError, *PoisonedError:
	default:
		result = c.workError(&j, uses, reason)
	}
	return c.conclude(result, true)
}

func (s *core) read(ctx context.Context, j *job, uses []Use, bytes int64, issue func(offset, n int64) (Piece, error),
	deliver func(offset, n int64, p Piece),
) error {
	var inFlight []*heldPiece
	s.dev.busy() // deliver reads staging memory after the work has ended
	defer s.dev.idle()
	defer func() {
		for _, h := range inFlight {
			h.drop()
		}
	}()
	// collect delivers pieces until no more than keep are left.
	collect := func(keep int) error {
		for len(inFlight) > keep {
			h := inFlight[0]
			if j.point.status != nil { // it failed before this wait began
				return errInterrupted
			}
			if err := s.await(ctx, h.seq); err != nil {
				return err
			}
			if err := j.point.verdict(); err != nil {
				return err
			}
			if err := s.dev.call(func() error { deliver(h.offset, h.n, h.Piece); return nil }); err != nil {
				return err
			}
			inFlight = inFlight[1:]
			h.drop()
		}
		return nil
	}
	err := s.transfer(ctx, j, uses, bytes, issue, func() error {
		if j.piece != nil {
			j.piece.seq = s.issued
			inFlight = append(inFlight, j.piece)
		}
		if len(inFlight) <= readAhead {
			return nil
		}
		if err := s.cover(); err != nil {
			return err
		}
		return collect(readAhead)
	})
	if err != nil {
		return err
	}
	return collect(0)
}
