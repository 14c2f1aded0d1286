package stream_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

func TestCombinedUsesDoNotGrowWithThePieces(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	x, y, held := r.cell("x"), r.cell("y"), new(holds)
	x.SplitAt(2, 4)
	var c stream.Combined
	for i := range int64(2000) {
		require.NoError(t, c.Add(r.Device, x.In().Range(i%8, 1), y.InOut(), stream.Hold(held)))
	}
	assert.Len(t, c.Uses(), 3)
	assert.Zero(t, held.n.Load())
}

func TestAPieceReadsBeforeItWrites(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	s, x := r.lane("s"), r.cell("x")
	var c stream.Combined
	require.NoError(t, c.Add(r.Device, x.Out(), x.In()))
	s.refused(x.Out())
	s.launch("whole", func() { t.Error("it ran on marked data") }, c.Uses()...)
	assert.ErrorIs(t, s.sync(), errBoom)
}

func TestCombinedRefusesWhatCouldNeverRun(t *testing.T) {
	r, other := newRig(t, basic, stream.Config{}), newRig(t, basic, stream.Config{})
	good, closed, unallocated := r.cell("good"), r.cell("closed"), r.cell("unallocated")
	closed.closed.Store(true)
	r.lane("s").refused(unallocated.Allocated())
	var c stream.Combined
	for want, use := range map[string]stream.Use{
		`"closed" is closed`: closed.In(), "another device": other.cell("x").In(), "holds no good data": unallocated.Out(), "outside": good.In().Range(9, 1),
	} {
		assert.ErrorContains(t, c.Add(r.Device, good.Out(), use), want)
	}
	assert.Empty(t, c.Uses())
}

func TestCombinedWorkRefusesWhatItCouldNotStandFor(t *testing.T) {
	r := newRig(t, complete, stream.Config{})
	var c stream.Combined
	first := stream.Witnessed(new(witness))
	require.NoError(t, c.Add(r.Device, first))
	require.NoError(t, c.Add(r.Device, first))
	assert.ErrorContains(t, c.Add(r.Device, stream.Witnessed(new(witness))), "only one witness")
	assert.ErrorContains(t, c.Add(r.Device, r.cell("x").Allocated()), "cannot be combined")
	assert.Len(t, c.Uses(), 1)
}

func TestCombinedWorkHasTheLastWitnessThatItsPiecesName(t *testing.T) {
	r := newRig(t, complete, stream.Config{})
	s, silent, last := r.lane("s"), &witness{failure: succeeds}, &witness{failure: func() error { return errBoom }}
	var c stream.Combined
	for range 2 {
		require.NoError(t, c.Add(r.Device, stream.Witnessed(last), stream.Witnessed(silent), stream.Witnessed(last)))
	}
	s.launch("whole", func() {}, c.Uses()...)
	assert.ErrorIs(t, s.sync(), errBoom)
}
