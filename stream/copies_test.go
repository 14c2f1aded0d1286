package stream_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

// Fail comes after each step in turn. Whether x is marked depends on the moment, but its copies must agree.
func TestACopyOfMarkedDataNeverReadsClean(t *testing.T) {
	const steps = 7
	for moment := range steps {
		t.Run(fmt.Sprint("after step ", moment), func(t *testing.T) {
			everyModeInABubble(t, func(t *testing.T, r *rig) {
				a, b, c := r.lane("a"), r.lane("b"), r.lane("c")
				x, y, z := r.cell("x"), r.cell("y"), r.cell("z")
				var read error
				for i, step := range [steps]func(){
					func() { a.launch("set", func() { x.value = 1 }, x.Out()) },
					func() { b.copy(y, x) },
					func() { c.copy(z, y) },
					synctest.Wait, // The work ends, and nobody has seen that.
					func() { _ = b.sync() },
					func() { _, read = c.read(z) },
					func() { _ = a.sync() },
				} {
					if step(); i == moment {
						a.Fail(errBoom)
					}
				}
				marked := r.mark(x) != nil
				assert.True(t, marked || moment > 0)
				assert.Equal(t, marked, r.mark(y) != nil, "the copy")
				assert.Equal(t, marked, r.mark(z) != nil, "the copy of the copy")
				assert.Equal(t, marked, !stream.ResultOK(read), "the read")
			})
		})
	}
}

func TestCopiesAgreeWhenFailRacesWithThem(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		a, b := r.lane("a"), r.lane("b")
		for range 20 {
			x, y := r.cell("x"), r.cell("y")
			a.launch("set", func() { x.value = 1 }, x.Out())
			failed := background(func() error { a.Fail(errBoom); return nil })
			b.copy(y, x)
			_, err := b.read(y)
			<-failed
			require.ErrorIs(t, r.Sync(r.ctx), errBoom)
			require.Equal(t, r.mark(x) == nil, stream.ResultOK(err))
		}
	})
}

func TestALateFailureFollowsEachPartOnItsOwn(t *testing.T) {
	inBubbles(t, ordered, func(t *testing.T, r *rig) {
		a, b := r.lane("a"), r.lane("b")
		arena, low, high, both := r.cell("arena"), r.cell("low"), r.cell("high"), r.cell("both")
		arena.SplitAt(4)
		open := a.block(arena.Out().Range(0, 4))
		arena.SplitAt(2) // This cut is made under the work.
		b.launch("k", nothing, arena.In().Range(2, 2), low.Out())
		b.launch("k", nothing, arena.In().Range(4, 4), high.Out())
		b.launch("k", nothing, arena.In(), both.Out())
		a.Fail(errBoom)
		open()
		assert.ErrorIs(t, r.mark(low), errBoom)
		assert.NoError(t, r.mark(high))
		assert.ErrorIs(t, r.mark(both), errBoom)
	})
}
