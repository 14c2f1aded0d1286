package stream_test

import (
	"context"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

func TestShutdownWaitsForAReadsDelivery(t *testing.T) {
	r := newRig(t, complete, stream.Config{})
	l, c := r.lane("s"), r.cell("c")
	pass, open := r.gate()
	delivering := make(chan struct{})
	read := background(func() error {
		return l.Read(r.ctx, nil, 8, func(int64, int64) (stream.Piece, error) { return new(holds), nil },
			func(int64, int64, stream.Piece) { close(delivering); pass() }, c.In())
	})
	receive(r, delivering)
	ctx, cancel := context.WithTimeout(r.ctx, 15*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, r.Shutdown(ctx), context.DeadlineExceeded, "Shutdown ended while staging memory was being read")
	open()
	require.NoError(t, receive(r, read))
}

func TestABusyStreamForgetsTheClosedOnesThatItFollowed(t *testing.T) {
	r := newRig(t, complete, stream.Config{})
	type key struct{}
	type request [1 << 10]byte
	busy := r.lane("decode")
	open := busy.block()
	var requests []weak.Pointer[request]
	for range 300 {
		req := new(request)
		requests = append(requests, weak.Make(req))
		l, c := r.laneWith(stream.Options{Context: context.WithValue(context.Background(), key{}, req)}), r.cell("c")
		uploaded := l.block(c.Out())
		busy.launch("use", nothing, c.In())
		used := busy.Point(nil, nil)
		next := busy.block() // so that the stream is never idle
		uploaded()
		open()
		open = next
		require.NoError(t, used.Wait(r.ctx))
		require.NoError(t, l.sync())
		require.NoError(t, l.Close())
	}
	runtime.GC()
	runtime.GC()
	kept := 0
	for _, w := range requests {
		if w.Value() != nil {
			kept++
		}
	}
	require.Less(t, kept, 50, "closed streams' contexts still reachable, with %d unfinished", r.Stats().Unfinished)
}
