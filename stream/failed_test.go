package stream_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

// eachFate runs a test on devices whose markers tell of each failure, with the error that does so.
func eachFate(t *testing.T, keep func(mode) bool, test func(*testing.T, *rig, error)) {
	inBubbles(t, func(m mode) bool { return notSticky(m) && keep(m) }, func(t *testing.T, r *rig) { test(t, r, stream.Failed(errBoom)) })
}

func TestOnlyTheWorkThatFailedIsBad(t *testing.T) {
	for _, run := range []string{"x", ".x.", "x..", "..x", ".x.x.", ".xx.", "xxx", "........x........"} {
		t.Run(run, func(t *testing.T) {
			eachFate(t, anyMode, func(t *testing.T, r *rig, fate error) {
				s, outputs, failing := r.lane("s"), []*cell{}, []uint64{}
				open := s.block() // One poll then finds the whole run ended.
				for i, piece := range run {
					x := r.cell("x")
					if outputs = append(outputs, x); piece == 'x' {
						s.doomed(fate, nothing, x.Out())
						failing = append(failing, uint64(i+2))
					} else {
						s.launch("good", func() { x.value = 1 }, x.Out())
					}
				}
				open()
				synctest.Wait()

				var named []uint64
				for _, err := range as[*stream.SyncError](t, s.sync()).Work {
					assert.ErrorIs(t, err, errBoom)
					named = append(named, as[*stream.WorkError](t, err).Work.Launch)
				}
				assert.Equal(t, failing, named)
				for i, x := range outputs {
					if value, err := s.read(x); run[i] == 'x' {
						assert.ErrorIs(t, as[*stream.MarkedError](t, err), errBoom)
					} else {
						assert.NoError(t, err)
						assert.Equal(t, 1, value)
					}
					assert.Zero(t, x.n.Load())
				}
				assert.NoError(t, r.Err())
			})
		})
	}
}

func TestFailedWorkSpoilsWhatWasComputedFromItAndNothingElse(t *testing.T) {
	eachFate(t, ordered, func(t *testing.T, r *rig, fate error) {
		a, b, c := r.lane("a"), r.lane("b"), r.lane("c")
		input, x, y, z, apart, mended := r.cell("input"), r.cell("x"), r.cell("y"), r.cell("z"), r.cell("apart"), r.cell("mended")
		pass, open := r.gate()
		a.doomed(fate, pass, input.In(), x.Out())
		b.copy(y, x)
		b.copy(mended, x)
		b.copy(mended, input)
		c.copy(z, y)
		c.copy(apart, input)
		told := c.status(z.In())
		open()

		_, err := c.read(z) // Nobody has waited for a or b.
		assert.False(t, stream.ResultOK(err))
		assert.ErrorContains(t, err, `kernel "doomed", launch 1 on stream "a"`)
		assert.ErrorIs(t, told(), errBoom)
		for _, bad := range []*cell{x, y, z} {
			assert.ErrorIs(t, r.mark(bad), errBoom)
		}
		for _, good := range []*cell{input, apart, mended} {
			assert.NoError(t, r.mark(good))
		}
	})
}

func TestAReadWhoseOwnCopyFailsDeliversNothing(t *testing.T) {
	eachFate(t, anyMode, func(t *testing.T, r *rig, fate error) {
		s, x := r.lane("s"), r.cell("x")
		err := s.Read(r.ctx, nil, 8, func(int64, int64) (stream.Piece, error) {
			s.queue.fate = fate
			return new(holds), nil
		}, func(int64, int64, stream.Piece) { t.Error("it delivered stale bytes") }, x.In())
		assert.ErrorIs(t, as[*stream.SyncError](t, err).Result, errBoom)
		assert.NoError(t, r.mark(x), "an input is never marked")
		assert.NoError(t, s.sync(), "it is reported once")
	})
}

func TestAnAllocationThatFailsLateIsMarkedForGood(t *testing.T) {
	eachFate(t, anyMode, func(t *testing.T, r *rig, fate error) {
		s, x := r.lane("s"), r.cell("x")
		pass, open := r.gate()
		s.doomed(fate, pass, x.Allocated())
		s.launch("overwrite", nothing, x.Out())
		open()
		assert.ErrorIs(t, s.sync(), errBoom)
		assert.ErrorIs(t, x.ClearMark(0, 8), errBoom)
	})
}

func TestAnAllocationThatFailsAfterItsStreamDidIsMarkedForGood(t *testing.T) {
	eachFate(t, anyMode, func(t *testing.T, r *rig, fate error) {
		s, x, spared := r.lane("s"), r.cell("x"), r.cell("spared")
		pass, open := r.gate()
		s.launch("allocate", pass, spared.Allocated())
		s.doomed(fate, nothing, x.Allocated())
		left := errors.New("a peer left")
		s.Fail(left)
		s.launch("overwrite", nothing, x.Out())
		open()
		err := s.sync()
		assert.ErrorIs(t, err, left)
		assert.ErrorIs(t, err, errBoom)
		assert.ErrorIs(t, x.ClearMark(0, 8), errBoom)
		assert.NoError(t, r.mark(spared), "its memory came")
	})
}

func TestAnAllocationWhoseInputFailsLateIsMarkedForGood(t *testing.T) {
	eachFate(t, anyMode, func(t *testing.T, r *rig, fate error) {
		s, in, clone, next := r.lane("s"), r.cell("in"), r.cell("clone"), r.cell("next")
		pass, open := r.gate()
		s.doomed(fate, pass, in.Out())
		s.launch("clone", nothing, in.In(), clone.Allocated())
		s.copy(next, clone)
		open()
		assert.ErrorIs(t, s.sync(), errBoom)
		assert.ErrorIs(t, clone.ClearMark(0, 8), errBoom)
		assert.ErrorIs(t, r.mark(next), errBoom)
	})
}

func TestOnlyAStickyDeviceIsSparedAPollForEachPiece(t *testing.T) {
	const pieces = 200
	inBubbles(t, func(m mode) bool { return m.blame }, func(t *testing.T, r *rig) {
		s := r.lane("s")
		for range pieces {
			s.launch("k", nothing)
		}
		synctest.Wait()
		require.NoError(t, s.sync())
		assert.Equal(t, r.sticky, r.count("Reached") < pieces/10, "%d polls", r.count("Reached"))
	})
}

func TestWorkWithNoMarkerOfItsOwnDoesNotReadClean(t *testing.T) {
	inBubbles(t, notSticky, func(t *testing.T, r *rig) {
		s, x, y := r.lane("s"), r.cell("x"), r.cell("y")
		r.on(fails, "Place")
		s.launch("unchecked", nothing, x.Out())
		s.launch("k", nothing)
		r.on(nil, "Place")
		s.launch("k", nothing, y.Out())
		assert.ErrorContains(t, s.sync(), "no marker could be placed")
		assert.Error(t, r.mark(x))
		assert.NoError(t, r.mark(y))
	})
}

func TestAStickyDeviceFindsTheFirstPieceThatFailed(t *testing.T) {
	inBubbles(t, func(m mode) bool { return m.sticky && m.blame }, func(t *testing.T, r *rig) {
		s, good, bad := r.lane("s"), r.cell("good"), r.cell("bad")
		open := s.block()
		s.launch("k", nothing, good.Out())
		s.doomed(stream.Failed(errBoom), nothing, bad.Out())
		s.launch("behind", nothing)
		open()
		assert.EqualValues(t, 3, as[*stream.WorkError](t, s.sync()).Work.Launch)
		assert.NoError(t, r.mark(good))
		assert.ErrorIs(t, r.mark(bad), errBoom)
	})
}

func TestASplitWhileWorkIsInFlightHidesNoFailure(t *testing.T) {
	for _, when := range []string{"before the reader", "after the reader"} {
		for _, second := range []string{"a", "c"} {
			t.Run(when+"/second writer on "+second, func(t *testing.T) {
				eachFate(t, ordered, func(t *testing.T, r *rig, fate error) {
					lanes, b, x, y := map[string]lane{"a": r.lane("a"), "c": r.lane("c")}, r.lane("b"), r.cell("x"), r.cell("y")
					split := func(now string) {
						if now == when {
							x.SplitAt(4)
						}
					}
					pass, open := r.gate()
					lanes["a"].doomed(fate, pass, x.Out().Range(0, 4))
					lanes[second].launch("good", nothing, x.Out().Range(4, 4))
					split("before the reader")
					b.launch("copy", nothing, x.In().Range(0, 4), y.Out())
					status := r.lane("d").status(x.In().Range(0, 4))
					split("after the reader")
					open()
					assert.ErrorIs(t, y.Access(r.ctx, 0, 8, succeeds), errBoom)
					assert.ErrorIs(t, status(), errBoom)
				})
			})
		}
	}
}

func TestACallbackQueuedBetweenThePiecesOfAWriteFollowsThemAll(t *testing.T) {
	for _, on := range []string{"another stream", "the same stream"} {
		t.Run(on, func(t *testing.T) {
			eachFate(t, func(m mode) bool { return m.exclusive }, func(t *testing.T, r *rig, fate error) {
				s, x := r.lane("s"), r.cell("x")
				asker := map[string]lane{"another stream": r.lane("b"), "the same stream": s}[on]
				pass, open := r.gate()
				var status func() error
				s.Write(nil, 8<<20, func(offset, _ int64) (stream.Piece, error) {
					if offset == 0 {
						return new(holds), <-background(func() error { status = asker.status(x.In()); return nil })
					}
					s.queue.push(pass)
					s.queue.fate = fate
					return new(holds), nil
				}, x.Out())
				time.Sleep(time.Second) // The first piece is seen to end.
				open()
				assert.ErrorIs(t, status(), errBoom)
			})
		})
	}
}

func TestAnAllocationThatFailSparedCanStillFailThoughItsDataIsLost(t *testing.T) {
	inBubbles(t, func(m mode) bool { return m == mode{full: true, exclusive: true, blame: true} }, func(t *testing.T, r *rig) {
		a, b, x, y := r.lane("a"), r.lane("b"), r.cell("x"), r.cell("y")
		lost, err := r.NewStream(unanswering{}, stream.Options{Exclusive: true})
		require.NoError(t, err)
		pass, open := r.gate()
		a.doomed(stream.Failed(errBoom), pass, x.Allocated())
		b.launch("uses it", nothing, x.InOut(), y.Out())
		lost.Submit(nil, succeeds, x.Out())
		a.Fail(errOther)
		r.until(func() bool { return x.ClearMark(0, 0) != nil }, "the lost stream has marked it for good")
		open()
		assert.ErrorIs(t, y.Access(r.ctx, 0, 8, succeeds), errBoom)
	})
}

// unanswering is a backend whose polls always fail.
type unanswering struct{}

func (u unanswering) NewMarker() (stream.Marker, error) { return u, nil }
func (unanswering) After(stream.Marker) error           { return nil }
func (unanswering) Place() error                        { return nil }
func (unanswering) Reached() (bool, error)              { return false, errors.New("no answer") }
func (unanswering) Close() error                        { return nil }

func TestClearMarkBetweenThePiecesOfAWriteDoesNotCoverTheLaterOnes(t *testing.T) {
	eachFate(t, anyMode, func(t *testing.T, r *rig, fate error) {
		s, x := r.lane("s"), r.cell("x")
		s.Write(nil, 8<<20, func(offset, _ int64) (stream.Piece, error) {
			if offset == 0 {
				return new(holds), x.ClearMark(0, 8)
			}
			s.queue.fate = fate
			return new(holds), nil
		}, x.Out())
		assert.ErrorIs(t, x.Access(r.ctx, 0, 8, succeeds), errBoom)
	})
}
