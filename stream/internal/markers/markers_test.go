package markers

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func placed(seqs ...uint64) *Set[int] {
	s := new(Set[int])
	for _, seq := range seqs {
		s.File(new(Marker[int]), seq)
	}
	return s
}

func TestFirstIsTheOldestMarkerBehindTheWork(t *testing.T) {
	s := placed(2, 5, 9)
	for seq, want := range map[uint64]uint64{1: 2, 2: 2, 3: 5, 9: 9} {
		assert.Equal(t, want, s.First(seq).Seq)
	}
	assert.Nil(t, s.First(10))
	assert.Equal(t, 2, s.Before(9))
}

func TestAPinnedMarkerIsNotTakenAgain(t *testing.T) {
	s := placed(2, 5, 9)
	pinned, free := s.At(0), s.At(1)
	s.Pin(pinned)
	s.Pin(pinned)
	s.Passed(8)
	assert.Same(t, free, s.Take())
	s.Unpin(pinned)
	assert.Nil(t, s.Take())
	s.Unpin(pinned)
	assert.Same(t, pinned, s.Take())
	assert.Equal(t, []int{0, 1}, []int{s.Pins, s.Len()})
}
