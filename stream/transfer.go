package stream

import (
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream/internal/track"
)

const (
	mostStaged = 32 << 20
	chunkBytes = 4 << 20
	// readAhead is how many chunks of a read are in flight while one is delivered.
	readAhead = 4
)

// Piece is the staging memory for one chunk of a [Stream.Write] or [Stream.Read].
type Piece interface {
	// Release gives the memory back, once the device has finished with it. Like a
	// [Resource]'s, it must not wait or call this package.
	Release()
}

// chunk is some bytes of a transfer, with staging memory that the journal and a reader may both need.
type chunk struct {
	memory    Piece
	holders   int
	seq       uint64
	offset, n int64
}

func (c *chunk) dropLocked() {
	if c == nil {
		return
	}
	c.holders--
	if c.holders == 0 {
		c.memory.Release()
	}
}

// issueChunk queues the transfer of n bytes at an offset, through staging memory.
type issueChunk = func(offset, n int64) (Piece, error)

func checkTransfer(bytes int64, issue issueChunk) error {
	if issue == nil {
		return errNilFunc
	}
	if bytes < 0 {
		return misuse("its length is negative: %d", bytes)
	}
	return nil
}

// issueChunkUnlocks makes the journal entry for the chunk at this offset, which it leaves
// in the job. The job keeps the queue lock.
func (j *job) issueChunkUnlocks(uses []Use, offset, bytes int64, issue issueChunk) error {
	n, isRead := min(chunkBytes, bytes-offset), j.waiter != nil
	j.chunk = nil
	if !isRead { // A read has reserved its room.
		j.staged = n
	}
	if err := j.prepareUnlocks(uses); err != nil {
		return err
	}
	if j.long && !j.resumed {
		j.claimLocked(uses)
	}
	return j.issueUnlocks(uses, func() error {
		memory, err := issue(offset, n)
		if memory == nil && err == nil && isRead && n > 0 {
			return report.New("its issue function returned no staging memory")
		}
		if memory != nil {
			j.chunk = &chunk{memory: memory, holders: 1, seq: j.stream.journal.issued + 1, offset: offset, n: n}
		}
		if memory != nil && isRead {
			j.chunk.holders++
		}
		return err
	})
}

// Write is [Stream.Submit] for a copy of the caller's memory to the device. It
// calls issue for each chunk of at most 4 MiB, in order and at least once; issue
// copies those bytes to staging memory and queues their transfer. No other work
// comes between the chunks. With 32 MiB staged, Write waits.
func (s *Stream) Write(w *Work, bytes int64, issue func(offset, n int64) (Piece, error), uses ...Use) {
	defer endCall(uses)
	var j job
	locked := s.begin(&j, w)
	j.work.Kind = Copy
	if !locked {
		_ = j.failWithNoStream(uses) // It is recorded if there is a device to record it.
		return
	}
	defer s.unlock()
	if err := j.writeUnlocks(uses, bytes, issue); err != nil {
		_ = j.failUnlocks(uses, err)
	}
}

func (j *job) writeUnlocks(uses []Use, bytes int64, issue issueChunk) error {
	if err := checkTransfer(bytes, issue); err != nil {
		return err
	}
	defer j.leaveQueueLocked()
	for offset := int64(0); ; offset += chunkBytes {
		if err := j.issueChunkUnlocks(uses, offset, bytes, issue); err != nil || bytes-offset <= chunkBytes {
			return err
		}
		if offset == 0 { // Only the first chunk may clear a mark.
			uses = slices.Clone(uses)
			for i := range uses {
				uses[i].of.Mode &^= track.Overwrites
			}
		}
	}
}
