package cuda_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
)

func TestALaunchStopsWaitingForOneThatFailed(t *testing.T) {
	test := func(r guardRig) {
		flag, copied, other := r.word(), r.word(), r.stream()
		here, there, replayed, counted := r.word(), r.word(), r.word(), r.word()
		g := r.capture(func(s *cuda.Stream) { r.await(s, "await", replayed, flag, r.forever()) })
		release := r.hold(r.s)
		r.raise(r.s, flag, false)
		r.await(r.s, "await", here, flag, r.forever())
		r.s.Replay(g)
		r.await(r.s, "awaitCounted", counted, flag, 0)
		release()
		err := r.s.Sync(r.ctx)
		assert.ErrorIs(r, err, cuda.ErrOutOfBounds)
		assert.Equal(r, 1, strings.Count(err.Error(), "guarded.cu"), err)
		assert.Equal(r, []int32{0, 0, -1}, []int32{r.despite(here), r.despite(replayed), r.despite(counted)})

		// The failure reaches another stream, by way of work that is not guarded.
		require.NoError(r, flag.ClearMark())
		release = r.hold(r.s)
		r.raise(r.s, flag, false)
		cuda.Copy(other, copied, flag)
		r.await(other, "awaitInACall", there, copied, r.forever())
		release()
		err = other.Sync(r.ctx)
		is[*cuda.MarkedError](r, err)
		assert.Equal(r, 1, strings.Count(err.Error(), "guarded.cu"), err)
		assert.Zero(r, r.despite(there))

		// The same slots are used again, and no longer say that their launch is spoiled.
		never := r.word()
		for range 4 {
			r.await(r.s, "await", here, never, pastPatience/2)
		}
		assert.Equal(r, []int32{-1}, download(r.rig, r.s, here))
	}
	t.Run("blame", func(t *testing.T) { guarded(t, test) })
	t.Run("noblame", func(t *testing.T) { guarded(t, test, cuda.NoBlame()) })
}

func TestAWaiterThatCannotLeaveTrapsInTheEnd(t *testing.T) {
	guarded(t, func(r guardRig) {
		if r.level == cuda.GuardFull {
			r.Skip("the level makes no difference, and the test takes seconds")
		}
		flag, seen := r.word(), r.word()
		release := r.hold(r.s)
		r.raise(r.s, flag, false)
		r.await(r.s, "awaitCounted", seen, flag, r.forever())
		release()
		p := as[*cuda.PoisonedError](r, r.dev.Sync(r.ctx))
		assert.True(r, p.Exact)
		assert.Regexp(r, `(?s)awaitCounted.*went on looping behind a failure.*guarded.cu`, p.Error())
	})
}
