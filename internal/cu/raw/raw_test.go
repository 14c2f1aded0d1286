package raw_test

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/raw"
)

func TestViewsShareMemory(t *testing.T) {
	words := []uint32{1, 2}
	b := raw.Bytes(words)
	assert.Len(t, b, 8)
	binary.NativeEndian.PutUint32(b[4:], 7)
	assert.Equal(t, []uint32{1, 7}, words)
	assert.Equal(t, b[4:], raw.BytesOf(&words[1]))

	whole := raw.Slice[uint32](b[:7])
	assert.Len(t, whole, 1)
	assert.Same(t, &words[0], &whole[0])
	assert.Empty(t, raw.Slice[uint32](b[:3]))
	assert.Empty(t, raw.Bytes[uint32](nil))
}

type particle struct {
	Position [3]float32
	Alive    bool
}

func TestSizeIncludesPadding(t *testing.T) { assert.Equal(t, 16, raw.Size[particle]()) }

func TestCheckRefusesPointersAndEmptyTypes(t *testing.T) {
	type named struct{ Name string }
	type nested struct{ Items [2]named }
	for range 2 { // the second verdict is remembered
		for _, err := range []error{raw.Check[bool](), raw.Check[complex128](), raw.Check[[2]particle]()} {
			assert.NoError(t, err)
		}
		for _, err := range []error{
			raw.Check[*int](), raw.Check[string](), raw.Check[[]byte](), raw.Check[[1]error](),
			raw.Check[map[int]int](), raw.Check[chan int](), raw.Check[func()](),
		} {
			assert.ErrorContains(t, err, "holds Go pointers")
		}
		assert.ErrorContains(t, raw.Check[nested](), "field Items.Name is a string")
		assert.ErrorContains(t, raw.Check[struct{}](), "has no size")
	}
	assert.Zero(t, testing.AllocsPerRun(100, func() { _ = raw.Check[[2]particle]() }))
}
