package stream_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

func TestRecycleIsCalledOnceWhateverBecomesOfTheWork(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s, marked := r.lane("s"), r.cell("marked")
		s.refused(marked.Out())
		require.Error(t, s.sync())
		noMemory := func(int64, int64) (stream.Piece, error) { return nil, nil }
		for name, c := range map[string]struct {
			call   func(stream.Use)
			queued bool
		}{
			"launch":    {func(u stream.Use) { s.launch("k", nothing, u) }, true},
			"failure":   {func(u stream.Use) { s.Submit(nil, fails, u) }, true},
			"chunks":    {func(u stream.Use) { s.Write(nil, 9<<20, noMemory, u) }, true},
			"point":     {func(u stream.Use) { s.Point(nil, nil, u) }, true},
			"callback":  {func(u stream.Use) { s.Callback(nil, func(context.Context, error) error { return nil }, u) }, true},
			"skip":      {func(u stream.Use) { s.launch("k", nothing, u, marked.In()) }, false},
			"mistake":   {func(u stream.Use) { s.Submit(nil, nil, u) }, false},
			"no stream": {func(u stream.Use) { (*stream.Stream)(nil).Submit(nil, succeeds, u) }, false},
			"read":      {func(u stream.Use) { _ = s.Read(r.ctx, nil, -1, nil, nil, u) }, false},
		} {
			var calls atomic.Int32
			open, use := nothing, stream.Recycle(func() { calls.Add(1) })
			if c.queued {
				open = s.block()
			}
			c.call(use)
			assert.Equal(t, c.queued, calls.Load() == 0, name)
			open()
			_ = s.sync() // Some of the calls fail.
			s.launch("again", nothing, use)
			assert.ErrorAs(t, s.sync(), new(*stream.ClosedError), name)
			assert.EqualValues(t, 1, calls.Load(), name)
		}
	})
}
