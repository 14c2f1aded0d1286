package cuda

import (
	"bytes"
	"encoding/binary"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/stream"
)

// seedBytes is how much of a pattern is uploaded before the device doubles it.
const seedBytes = 64 << 10

// Fill sets every element to value.
func (b *Buffer[T]) Fill(s *Stream, value T) {
	w := s.work(stream.Copy, "fill", 0)
	r := b.span(nil)
	// A write of no bytes is one piece, and can stage memory of its own.
	s.write(&w, 0, func(_, _ int64) (stream.Piece, error) {
		if err := r.check(); err != nil || r.bytes == 0 {
			return nil, err
		}
		return s.own.queue.fill(r.ptr(), r.bytes, raw.BytesOf(&value))
	}, r)
}

func (q *queue) fill(dst driver.Ptr, total int64, pattern []byte) (stream.Piece, error) {
	for _, width := range []int{4, 2, 1} {
		if len(pattern)%width == 0 && dst%driver.Ptr(width) == 0 && bytes.Equal(pattern[width:], pattern[:len(pattern)-width]) {
			var word [4]byte
			copy(word[:], pattern[:width])
			return nil, q.memset(dst, binary.LittleEndian.Uint32(word[:]), width, total/int64(width))
		}
	}
	size := int64(len(pattern))
	done := min(total, max(1, seedBytes/size)*size)
	seed, err := q.dev.pinned(done)
	if err != nil {
		return nil, err
	}
	for n := int64(copy(seed.Bytes, pattern)); n < done; n *= 2 {
		copy(seed.Bytes[n:done], seed.Bytes[:n])
	}
	err = q.copy(dst, seed.Ptr, done, false, true)
	for ; err == nil && done < total; done *= 2 {
		err = q.copy(dst+driver.Ptr(done), dst, min(done, total-done), false, false)
	}
	return seed, err
}
