package stream_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

func (r *rig) mark(x *cell) error { return x.Access(r.ctx, 0, 8, succeeds) }

func TestMarksTravelAcrossStreamsAndAnOverwriteClearsThem(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		a, b := r.lane("a"), r.lane("b")
		in, x, y := r.cell("in"), r.cell("x"), r.cell("y")
		a.refused(in.In(), x.Out())
		require.ErrorIs(t, a.sync(), errBoom)
		b.launch("downstream", func() { t.Error("ran on bad data") }, x.In(), y.Out())
		b.launch("independent", func() { in.value = 3 }, in.InOut())

		value, err := b.read(in)
		assert.Equal(t, 3, value)
		assert.True(t, stream.ResultOK(err))
		assert.True(t, as[*stream.WorkError](t, err).Skipped)
		_, err = a.read(y)
		assert.False(t, stream.ResultOK(err))
		assert.Regexp(t, `buffer "y" holds no good data: kernel "downstream".*skipped after kernel "refused"`, err)

		a.launch("part", nothing, y.Out().Range(0, 4))
		assert.ErrorIs(t, r.mark(y), errBoom)
		a.launch("all", nothing, y.Out())
		assert.NoError(t, r.mark(y))
		require.NoError(t, x.ClearMark(0, 8))
		assert.NoError(t, r.mark(x))
	})
}

func TestAFailedAllocationIsMarkedForGood(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	s, x := r.lane("s"), r.cell("x")
	s.refused(x.Allocated())
	s.launch("overwrite", func() { t.Error("ran on memory that does not exist") }, x.Out())
	assert.ErrorIs(t, x.ClearMark(0, 8), errBoom)
	assert.ErrorIs(t, r.mark(x), errBoom)
}

func TestClearOutsideTheDataClearsNothing(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	s, x := r.lane("s"), r.cell("x")
	for _, span := range [][2]int64{{100, 8}, {-8, 4}, {4, -2}} {
		s.refused(x.Out())
		_ = x.ClearMark(span[0], span[1]) // it may refuse, or do nothing
		assert.ErrorIs(t, r.mark(x), errBoom, span)
	}
}

func TestReadersAndSplitPartsDoNotWaitForEachOther(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		a, b, weights, arena := r.lane("a"), r.lane("b"), r.cell("weights"), r.cell("arena")
		arena.SplitAt(4, -1, 4, 99)
		a.launch("load", nothing, weights.Out())
		a.block(weights.In(), arena.Out().Range(0, 4))
		b.launch("k", nothing, weights.In(), arena.Out().Range(4, 4))
		assert.NoError(t, b.sync())
	})
}

func TestSplitPartsInheritAMarkAndThenHaveTheirOwn(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	s, x := r.lane("s"), r.cell("x")
	s.refused(x.Out())
	require.Error(t, s.sync())
	x.SplitAt(2, 4)
	s.launch("k", nothing, x.Out().Range(0, 3))
	require.NoError(t, x.ClearMark(4, 4))
	assert.NoError(t, s.status(x.In().Range(0, 2))())
	assert.ErrorIs(t, s.status(x.In().Range(2, 2))(), errBoom)
	assert.NoError(t, s.status(x.In().Range(4, 4))())
}

func TestAccessWaitsForEveryUserAndKeepsWorkOut(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		a, b, x := r.lane("a"), r.lane("b"), r.cell("x")
		openA, openB := a.block(x.In()), b.block(x.In())
		x.SplitAt(4)
		openA()
		assert.ErrorIs(t, x.Access(brief(t), 0, 8, fails), context.DeadlineExceeded)
		openB()
		assert.ErrorIs(t, x.Access(r.ctx, 0, 8, func() error {
			assert.EqualValues(t, 1, x.n.Load())
			a.launch("k", nothing, x.In())
			return errOther
		}), errOther)
		assert.ErrorIs(t, x.Access(r.ctx, 0, 8, panics), errBoom)
		assert.ErrorContains(t, a.sync(), "being accessed by the host")
		assert.Zero(t, x.n.Load())
	})
}

func TestFreeIsQueuedOnlyBehindOneExclusiveStream(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		a, b := r.lane("a"), r.lane("b")
		idle, alone, twice, named := r.cell("idle"), r.cell("alone"), r.cell("twice"), r.cell("named")
		open := a.block(alone.In(), twice.In(), named.In())
		openB := b.block(twice.In())
		b.status(named.In())
		var pool holds
		for _, x := range []*cell{idle, alone, twice, named} {
			free := func(stream.Backend) error { return errOther }
			assert.Equal(t, x == alone && r.exclusive, x.Free(free, &pool) != nil)
			assert.NoError(t, x.Free(free, &pool), "freed twice")
		}
		assert.Equal(t, r.exclusive, pool.n.Load() == 1)
		open()
		openB()
		a.launch("k", nothing, idle.In())
		assert.ErrorContains(t, a.sync(), `buffer "idle" is closed`)
		assert.Zero(t, pool.n.Load())
		assert.EqualError(t, r.mark(alone), `buffer "alone" is closed`)
	})
}

func TestAnEmptyRangeClearsTheMarkThatItShares(t *testing.T) {
	r := newRig(t, complete, stream.Config{})
	for _, offset := range []int64{0, 2} {
		x := r.cell("x")
		r.lane("s").refused(x.Out())
		require.NoError(t, x.ClearMark(offset, 0))
		assert.NoError(t, r.mark(x))
	}
}

func TestAnEmptyPartClearsNoNeighboursMark(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		for _, cut := range []int64{0, 4, 8} {
			s, x := r.lane("s"), r.cell("x")
			x.SplitAt(cut)
			s.refused(x.Out().Range(min(cut, 4), 4))
			require.NoError(t, x.ClearMark(cut, 0))
			assert.ErrorIs(t, r.mark(x), errBoom, "cut at %d", cut)
		}
	})
}
