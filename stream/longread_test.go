package stream_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

// readLong reads 40 MiB of x in the background. Each piece notes the value that it found.
func (l lane) readLong(ctx context.Context, x *stream.Data, value *int) (found *[]int, result <-chan error) {
	found = new([]int)
	result = background(func() error {
		return l.Read(ctx, nil, 40<<20, func(int64, int64) (stream.Piece, error) {
			l.queue.push(func() { *found = append(*found, *value) })
			return new(holds), nil
		}, func(int64, int64, stream.Piece) {}, x.In())
	})
	synctest.Wait()
	return found, result
}

func TestALongReadHoldsUpOnlyWorkThatWritesItsData(t *testing.T) {
	everyModeInABubble(t, func(t *testing.T, r *rig) {
		s, x, y := r.lane("s"), r.cell("x"), r.cell("y")
		open := s.block()
		found, read := s.readLong(r.ctx, x.Data, &x.value)
		launch := func(kernel func(), uses ...stream.Use) <-chan error {
			defer synctest.Wait()
			return background(func() error { s.launch("k", kernel, uses...); return nil })
		}
		writer := launch(func() { x.value = 1 }, x.Out())
		assert.Empty(t, writer)
		assert.Len(t, launch(nothing, y.Out()), 1, "other data")
		assert.Len(t, launch(nothing, x.In()), 1, "another reader")

		open()
		require.NoError(t, errors.Join(receive(r, read), receive(r, writer)))
		assert.Equal(t, make([]int, 10), *found, "every piece is from before the write")
		value, err := s.read(x)
		assert.NoError(t, err)
		assert.Equal(t, 1, value)
	})
}

func TestLongReadsWithNoRoomToStageHoldUpNoLaunch(t *testing.T) {
	everyModeInABubble(t, func(t *testing.T, r *rig) {
		s, x := r.lane("s"), r.cell("x")
		open := s.block()
		var reads []<-chan error
		for range 3 {
			_, read := s.readLong(r.ctx, x.Data, &x.value)
			reads = append(reads, read)
		}
		assert.EqualValues(t, 20<<20, r.Stats().StagedBytes)
		assert.NoError(t, receive(r, background(func() error { s.launch("k", nothing); return nil })))
		open()
		for _, read := range reads {
			assert.NoError(t, receive(r, read))
		}
	})
}

func TestALongReadIsNotStarvedByTheWorkThatPassesIt(t *testing.T) {
	inBubbles(t, fewModes, func(t *testing.T, r *rig) {
		s, x, y := r.lane("s"), r.cell("x"), r.cell("y")
		feeding, stop := context.WithCancel(r.ctx)
		fed := background(func() error {
			for feeding.Err() == nil {
				s.Write(nil, 4<<20, func(int64, int64) (stream.Piece, error) { s.queue.push(nothing); return new(holds), nil }, y.Out())
				s.launch("step", func() { time.Sleep(20 * time.Millisecond) }, y.In())
			}
			return s.sync()
		})
		synctest.Wait()
		_, read := s.readLong(r.ctx, x.Data, &x.value)
		assert.NoError(t, <-read)
		stop()
		assert.NoError(t, <-fed)
	})
}

func TestALongReadThatGivesUpFreesTheRoomThatItKept(t *testing.T) {
	everyModeInABubble(t, func(t *testing.T, r *rig) {
		s, x := r.lane("s"), r.cell("x")
		write := func(bytes int64) error {
			s.Write(nil, bytes, func(int64, int64) (stream.Piece, error) { return new(holds), nil })
			return nil
		}
		s.block()
		require.NoError(t, write(29<<20))
		ctx, cancel := context.WithCancel(r.ctx)
		_, read := s.readLong(ctx, x.Data, &x.value)
		small := background(func() error { return write(8) })
		synctest.Wait()
		cancel()
		assert.ErrorIs(t, receive(r, read), context.Canceled)
		assert.NoError(t, receive(r, small))
	})
}

func TestALongReadThatWaitsForRoomHearsOfAFailure(t *testing.T) {
	everyModeInABubble(t, func(t *testing.T, r *rig) {
		s, x := r.lane("s"), r.cell("x")
		s.block()
		_, first := s.readLong(r.ctx, x.Data, &x.value)
		_, second := s.readLong(r.ctx, x.Data, &x.value)
		s.Fail(errBoom)
		assert.ErrorIs(t, receive(r, first), errBoom)
		assert.ErrorIs(t, receive(r, second), errBoom)
	})
}

func TestALongReadThatEndsEarlyLetsItsWritersGo(t *testing.T) {
	for name, want := range map[string]error{"cancelled": context.Canceled, "failed": errBoom} {
		t.Run(name, func(t *testing.T) {
			everyModeInABubble(t, func(t *testing.T, r *rig) {
				s, x := r.lane("s"), r.cell("x")
				s.block()
				ctx, cancel := context.WithCancel(r.ctx)
				defer cancel()
				_, read := s.readLong(ctx, x.Data, &x.value)
				writer := background(func() error { s.launch("k", nothing, x.Out()); return nil })
				if synctest.Wait(); name == "failed" {
					s.Fail(errBoom)
				} else {
					cancel()
				}
				assert.ErrorIs(t, receive(r, read), want)
				assert.NoError(t, receive(r, writer))
			})
		})
	}
}

func TestANewLongReadGivesWayToAWaitingWriter(t *testing.T) {
	everyModeInABubble(t, func(t *testing.T, r *rig) {
		a, b, c, x := r.lane("a"), r.lane("b"), r.lane("c"), r.cell("x")
		open := a.block()
		before, first := a.readLong(r.ctx, x.Data, &x.value)
		writer := background(func() error { b.launch("k", func() { x.value = 1 }, x.Out()); return nil })
		synctest.Wait()
		after, second := c.readLong(r.ctx, x.Data, &x.value)
		assert.Empty(t, *after, "its own stream is idle")

		open()
		require.NoError(t, errors.Join(receive(r, first), receive(r, writer), receive(r, second)))
		assert.Equal(t, make([]int, 10), *before)
		assert.Equal(t, slices.Repeat((*after)[:1], 10), *after, "the write is wholly before it or wholly after it")
	})
}
