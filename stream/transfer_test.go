package stream_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

const piece = 4 << 20

// stager makes pieces, and fails at one offset if told to.
type stager struct {
	lane
	out               holds
	failAt            int64
	issued, delivered [][2]int64
}

type staged struct {
	*holds
	copied bool
}

func (s *stager) issue(offset, n int64) (stream.Piece, error) {
	if offset != 0 && offset == s.failAt {
		return nil, errBoom
	}
	s.issued = append(s.issued, [2]int64{offset, n})
	p := &staged{holds: &s.out}
	s.out.Retain()
	s.queue.push(func() { p.copied = true })
	return p, nil
}

func (s *stager) deliver(offset, n int64, p stream.Piece) {
	assert.True(s.rig.t, p.(*staged).copied)
	s.delivered = append(s.delivered, [2]int64{offset, n})
}

func TestTransfersGoInPieces(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		for _, c := range []struct{ bytes, pieces, last int64 }{{0, 1, 0}, {piece, 1, piece}, {20*piece + 1, 21, 1}} {
			var want [][2]int64
			for i := range c.pieces {
				want = append(want, [2]int64{i * piece, piece})
			}
			want[c.pieces-1][1] = c.last
			up, down, x := &stager{lane: r.lane("up")}, &stager{lane: r.lane("down")}, r.cell("x")
			up.Write(nil, c.bytes, up.issue, x.Out())
			require.NoError(t, down.Read(r.ctx, nil, c.bytes, down.issue, down.deliver, x.In()))
			require.NoError(t, up.sync())
			assert.Equal(t, want, up.issued)
			assert.Equal(t, want, down.delivered)
			assert.Zero(t, up.out.n.Load()+down.out.n.Load())
		}
	})
}

func TestWriteWaitsWith32MiBStaged(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s := &stager{lane: r.lane("s")}
		open := s.block()
		written := background(func() error { s.Write(nil, 12*piece, s.issue); return s.sync() })
		r.until(func() bool { return s.out.n.Load() == 8 }, "at the bound")
		assert.EqualValues(t, 32<<20, r.Stats().StagedBytes)
		open()
		require.NoError(t, receive(r, written))
		assert.Len(t, s.issued, 12)
	})
}

func TestAFailedPieceFailsTheWholeTransfer(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s, x := &stager{lane: r.lane("s"), failAt: 6 * piece}, r.cell("x")
		err := s.Read(r.ctx, nil, 9*piece, s.issue, s.deliver, x.In())
		assert.ErrorIs(t, err, errBoom)
		assert.False(t, stream.ResultOK(err))
		assert.NoError(t, r.mark(x))

		s.Write(nil, 9*piece, s.issue, x.Out())
		assert.ErrorIs(t, s.sync(), errBoom)
		assert.ErrorIs(t, r.mark(x), errBoom)
		assert.Zero(t, s.out.n.Load())
	})
}

func TestAnAbandonedReadDeliversNothingAndKeepsItsPieces(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s := &stager{lane: r.lane("s")}
		r.Record(errOther)
		open := s.block()
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		err := s.Read(ctx, nil, 9*piece, func(offset, n int64) (stream.Piece, error) { cancel(); return s.issue(offset, n) }, s.deliver)
		assert.ErrorIs(t, as[*stream.TimeoutError](t, err), context.Canceled)
		assert.EqualValues(t, len(s.issued), s.out.n.Load())
		open()
		assert.ErrorIs(t, s.sync(), errOther)
		assert.Empty(t, s.delivered)
		assert.Zero(t, s.out.n.Load())
	})
}

func TestMistakenTransfersFail(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	s := &stager{lane: r.lane("s")}
	assert.ErrorContains(t, s.Read(r.ctx, nil, -1, s.issue, s.deliver), "length is negative")
	assert.ErrorContains(t, s.Read(r.ctx, nil, 1, s.issue, nil), "function is nil")
	assert.ErrorIs(t, s.Read(r.ctx, nil, 1, s.issue, func(int64, int64, stream.Piece) { panic(errBoom) }), errBoom)
	s.Write(nil, 1, nil)
	assert.ErrorContains(t, s.sync(), "function is nil")
	assert.Zero(t, s.out.n.Load())
}

func TestAReadWithNoPieceIsDeliveredOrFails(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	delivered := false
	err := r.lane("s").Read(r.ctx, nil, 8, func(int64, int64) (stream.Piece, error) { return nil, nil },
		func(int64, int64, stream.Piece) { delivered = true })
	assert.Equal(t, delivered, stream.ResultOK(err), "delivered, and looks good")
}
