package cuda

import (
	"bytes"
	"encoding/binary"
	"math/bits"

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
	if r.valid() && repeatWidth(raw.BytesOf(&value), r.ptr()) == 0 { // Each doubling is a copy.
		w.Slots = uint16(2 + bits.Len64(uint64(r.bytes/seedBytes)))
	}
	// A write of no bytes is one chunk, and can stage memory of its own.
	s.write(&w, 0, func(_, _ int64) (stream.Piece, error) {
		if err := r.check(); err != nil || r.bytes == 0 {
			return nil, err
		}
		return s.own.queue.fill(r.ptr(), r.bytes, raw.BytesOf(&value))
	}, r)
}

// repeatWidth gives the width of a value that a memset can repeat to make the pattern at dst, or 0.
func repeatWidth(pattern []byte, dst driver.Ptr) int {
	for _, width := range []int{4, 2, 1} {
		if len(pattern) >= width && len(pattern)%width == 0 && dst%driver.Ptr(width) == 0 && bytes.Equal(pattern[width:], pattern[:len(pattern)-width]) {
			return width
		}
	}
	return 0
}

func (q *queue) fill(dst driver.Ptr, total int64, pattern []byte) (stream.Piece, error) {
	if width := repeatWidth(pattern, dst); width != 0 {
		var word [4]byte
		copy(word[:], pattern[:width])
		return nil, q.memset(dst, binary.LittleEndian.Uint32(word[:]), width, total/int64(width))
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
