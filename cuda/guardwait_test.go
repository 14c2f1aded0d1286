package cuda_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
)

// pastPatience is longer than a thread loops before it asks after other work, unless it would have to trap.
const pastPatience = 200 * time.Millisecond

// forever is the bound of a wait that the guard has to end. The interpreter's clock runs fast.
func (r guardRig) forever() time.Duration {
	if r.sim != nil {
		return 200 * time.Second
	}
	return 8 * time.Second
}

// raise stores a 7 in the flag if it is good, and otherwise just past it.
func (r guardRig) raise(s *cuda.Stream, flag *cuda.Buffer[int32], good bool) {
	s.Launch(r.kernel("store"), one, flag.InOut(), flag.In(), cuda.Value(map[bool]int64{false: 1}[good]))
}

// await leaves 7 in seen if the flag is raised, and -1 if the wait runs to its bound.
func (r guardRig) await(s *cuda.Stream, kernel string, seen, flag *cuda.Buffer[int32], bound time.Duration) {
	s.Launch(r.kernel(kernel), blocksOf(2, 1, 0), seen.InOut(), flag.In(), cuda.Value(int64(bound)))
}

func (r guardRig) word() *cuda.Buffer[int32] { return cuda.Upload(r.s, []int32{0}) }

// despite reads a word that is marked.
func (r guardRig) despite(word *cuda.Buffer[int32]) int32 {
	r.Helper()
	require.Error(r, tryDownload(r.rig, r.s, word))
	require.NoError(r, word.ClearMark())
	return download(r.rig, r.s, word)[0]
}

func TestAPieceStopsWaitingForOneThatFailed(t *testing.T) {
	guarded(t, func(r guardRig) {
		for _, good := range []bool{false, true} {
			flag, first, second, third := cuda.Upload(r.s, []int32{1 << 29}), r.word(), r.word(), r.word()
			r.s.Replay(r.capture(func(s *cuda.Stream) {
				r.raise(s, flag, good)
				r.await(s, "await", first, flag, r.forever())
				r.await(s, "awaitInACall", second, flag, r.forever())
				r.await(s, "awaitCount", third, flag, 0)
			}))
			if good {
				assert.Equal(r, []int32{7, 7, 7}, slices.Concat(download(r.rig, r.s, first), download(r.rig, r.s, second), download(r.rig, r.s, third)))
				continue
			}
			e := as[*cuda.GuardError](r, r.s.Sync(r.ctx))
			assert.Equal(r, []any{uint64(1), 0, plantedLine("store")}, []any{e.Piece.Launch, e.Later, e.Line})
			assert.Equal(r, []int32{0, 0, 0}, []int32{r.despite(first), r.despite(second), r.despite(third)})
		}
	})
}

// No mark would tell those who wait for such a flag.
func TestAKernelThatSignalsThroughSharedMemoryTraps(t *testing.T) {
	guarded(t, func(r guardRig) {
		a, bad := r.arena(r.s), cuda.Value(int64(64))
		r.s.Launch(r.kernel("asserts"), one, a.p.Shared(), a.in.In(), bad)
		assert.ErrorIs(r, r.s.Sync(r.ctx), cuda.ErrAssert)
		r.s.Launch(r.kernel("signals"), one, r.word().InOut(), a.in.In(), bad)
		assert.ErrorIs(r, r.s.Sync(r.ctx), cuda.ErrAssert)
		named := r.word()
		r.s.Launch(r.kernel("signals"), one, cuda.Value(named.Addr()), a.in.In(), bad, cuda.Indirect(named.InOut()))
		assert.ErrorIs(r, r.s.Sync(r.ctx), cuda.ErrAssert)

		r.s.Launch(r.kernel("signals"), one, r.word().Shared(), a.in.In(), bad)
		p := as[*cuda.PoisonedError](r, r.s.Sync(r.ctx))
		assert.True(r, p.Exact)
		assert.ErrorContains(r, p, "failed an assert: at < 64")
	})
}

func TestALongLaunchBesideAFailureRunsToItsEnd(t *testing.T) {
	guarded(t, func(r guardRig) {
		flag, never, seen, elsewhere, other := r.word(), r.word(), r.word(), r.word(), r.stream()
		r.sync(r.s)
		release := r.hold(r.s)
		r.await(other, "await", elsewhere, never, pastPatience)
		r.raise(r.s, flag, false)
		r.await(r.s, "await", seen, never, pastPatience)
		release()
		assert.ErrorIs(r, r.s.Sync(r.ctx), cuda.ErrOutOfBounds)
		assert.Equal(r, [][]int32{{-1}, {-1}}, [][]int32{download(r.rig, r.s, seen), download(r.rig, other, elsewhere)})
	})
}
