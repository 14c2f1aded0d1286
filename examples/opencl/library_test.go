package main

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream"
)

func TestTransfersOfSeveralPieces(t *testing.T) {
	r := newRig(t)
	values := make([]float32, 5<<20+3)
	for i := range values {
		values[i] = float32(i)
	}
	x := r.buffer("x", values...)
	assert.True(t, slices.Equal(values, r.read(r.q, x)))
	require.NoError(t, r.q.Read(r.ctx, x, nil))
	assert.ErrorAs(t, r.q.Read(r.ctx, x, append(values, 0)), new(*stream.MisuseError))
	require.NoError(t, r.dev.Sync(r.ctx))
	for range staged.Range {
		t.Error("staging memory was kept")
	}
}

func TestAQueueWaitsForAnotherQueuesWork(t *testing.T) {
	r := newRig(t)
	other, x, y, z, gate := r.queue("other"), r.buffer("x", 1, 2), r.buffer("y", 0, 0), r.buffer("z", 0, 0), r.gate()
	r.q.Launch(r.scale, 2, 0, x.In(), y.Out(), Float(2), gate.Wait())
	other.Launch(r.scale, 2, 0, y.In(), z.Out(), Float(5))
	require.ErrorIs(t, other.Sync(r.soon()), context.DeadlineExceeded)
	require.NoError(t, gate.Open())
	assert.Equal(t, []float32{10, 20}, r.read(other, z))
}

func TestQueuesShareAKernel(t *testing.T) {
	r := newRig(t)
	increment := r.build(incrementSource, "increment")
	var all sync.WaitGroup
	for i := range 4 {
		q, x, step := r.queue("worker"), r.buffer("x", 0), float32(i+1)
		all.Go(func() {
			for range 600 {
				q.Launch(increment, 1, 0, x.InOut(), Float(step))
			}
			got := []float32{0}
			assert.NoError(t, q.Read(r.ctx, x, got))
			assert.Equal(t, 600*step, got[0])
		})
	}
	all.Wait()
}

func TestAFailedEnqueueMarksItsOutputOnly(t *testing.T) {
	r := newRig(t)
	x, y := r.buffer("x", 1, 2, 3, 4), r.buffer("y", 0, 0, 0, 0)
	r.q.Launch(r.scale, 4, 3, x.In(), y.Out(), Float(2))
	at, err := line(-1), r.q.Sync(r.ctx)
	assert.ErrorContains(t, err, at)
	assert.EqualValues(t, invalidGroupSize, code(t, err))
	assert.ErrorAs(t, r.q.Read(r.ctx, y, make([]float32, 4)), new(*stream.MarkedError))
	assert.Equal(t, []float32{1, 2, 3, 4}, r.read(r.q, x))
}

func TestMistakesAreErrors(t *testing.T) {
	r := newRig(t)
	x, y := r.buffer("x", 1), r.buffer("y", 0)
	r.q.Launch(r.scale, 1, 0, x.In(), y.Out(), Float(2))
	r.q.Launch(r.scale, 1, 0, x.In())
	assert.ErrorContains(t, r.q.Sync(r.ctx), "it takes 3 arguments")
	r.q.Launch(r.scale, -1, 0, x.In(), y.Out(), Float(2))
	assert.ErrorContains(t, r.q.Sync(r.ctx), "cannot launch -1 items")
	require.NoError(t, x.Close())
	r.q.Launch(r.scale, 1, 0, x.In(), y.Out(), Float(2))
	assert.ErrorContains(t, r.q.Sync(r.ctx), `buffer "x" is closed`)

	_, err := r.dev.Build("kernel void k() { undeclared = 1; }", "k")
	assert.ErrorContains(t, err, "undeclared")
	_, err = r.dev.NewBuffer("empty", 0)
	assert.ErrorContains(t, err, "CL_INVALID_BUFFER_SIZE")
	require.NoError(t, r.dev.Shutdown(r.ctx))
	_, err = r.dev.NewBuffer("late", 1)
	assert.ErrorAs(t, err, new(*stream.ClosedError))
}

func TestALateFailureSpoilsWhatWasComputedFromIt(t *testing.T) {
	r := newRig(t)
	other, x, y, z, gate := r.queue("other"), r.buffer("x", 1), r.buffer("y", 0), r.buffer("z", 0), r.gate()
	r.q.Launch(r.scale, 1, 0, x.In(), y.Out(), Float(2), gate.Wait())
	at := line(-1)
	other.Launch(r.scale, 1, 0, y.In(), z.Out(), Float(2))
	var told error
	r.q.Callback(func(_ context.Context, status error) error { told = status; return nil })
	require.NoError(t, gate.Fail())

	assert.ErrorContains(t, r.q.Sync(r.ctx), at)
	assert.ErrorContains(t, told, at)
	assert.Error(t, other.Sync(r.ctx))
	assert.ErrorAs(t, other.Read(r.ctx, z, []float32{0}), new(*stream.MarkedError))
	r.q.Launch(r.scale, 1, 0, x.In(), z.Out(), Float(7))
	assert.Equal(t, []float32{7}, r.read(other, z), "the device lives")
}

func TestWorkStaysInOrderAcrossAFailure(t *testing.T) {
	for name, elsewhere := range map[string]bool{"on its queue": false, "on another queue": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			x, y, z, spare := r.buffer("x", 1), r.buffer("y", 0), r.buffer("z", 0), r.buffer("spare", 0)
			q, slow, lost := r.q, r.gate(), r.gate()
			if elsewhere {
				q = r.queue("other")
			}
			r.q.Launch(r.scale, 1, 0, x.In(), y.Out(), Float(2), slow.Wait())
			r.q.Launch(r.scale, 1, 0, x.In(), spare.Out(), Float(2), lost.Wait())
			q.Launch(r.scale, 1, 0, x.In(), spare.InOut(), Float(2))
			require.NoError(t, lost.Fail())
			q.Launch(r.scale, 1, 0, y.In(), z.Out(), Float(3))
			require.ErrorIs(t, q.Sync(r.soon()), context.DeadlineExceeded)
			require.NoError(t, slow.Open())
			require.Error(t, r.dev.Sync(r.ctx))

			got := []float32{0}
			if err := q.Read(r.ctx, z, got); err != nil { // A driver may fail all that is behind a failure.
				assert.ErrorAs(t, err, new(*stream.MarkedError))
			} else {
				assert.Equal(t, []float32{6}, got)
			}
		})
	}
}

func TestAWaitForAnotherQueueOutlivesAFailure(t *testing.T) {
	r := newRig(t)
	reader, slow, lost := r.queue("reader"), r.gate(), r.gate()
	x, y, spare, spoiled, out := r.buffer("x", 1), r.buffer("y", 1), r.buffer("spare", 0), r.buffer("spoiled", 0), r.buffer("out", 0)
	r.q.Launch(r.scale, 1, 0, x.In(), y.Out(), Float(1)) // The first launch compiles the kernel.
	require.NoError(t, r.q.Sync(r.ctx))

	r.q.Launch(r.scale, 1, 0, x.In(), y.Out(), Float(7), slow.Wait())
	reader.Launch(r.scale, 1, 0, x.In(), spare.Out(), Float(1), lost.Wait())
	reader.Launch(r.scale, 1, 0, y.In(), spoiled.Out(), Float(1)) // The queue's wait for y fails with the gate.
	require.NoError(t, lost.Fail())
	reader.Launch(r.scale, 1, 0, y.In(), out.Out(), Float(1))
	_ = reader.Sync(r.soon()) // This gives the launch time to overtake.
	require.NoError(t, slow.Open())
	_ = r.dev.Sync(r.ctx) // The gate's failure comes here or above.

	got := []float32{0}
	if err := reader.Read(r.ctx, out, got); err != nil { // A driver may fail all that is behind a failure.
		assert.ErrorAs(t, err, new(*stream.MarkedError))
	} else {
		assert.Equal(t, []float32{7}, got)
	}
}

func TestAReleaseFollowsTheWorkThatUsesTheBuffer(t *testing.T) {
	r := newRig(t)
	x, y, gate := r.buffer("x", 4), r.buffer("y", 0), r.gate()
	r.q.Launch(r.scale, 1, 0, x.In(), y.Out(), Float(2), gate.Wait())
	require.NoError(t, x.Close())
	assert.Equal(t, 1, r.dev.releases.Stats().Held)
	require.NoError(t, gate.Open())
	assert.Equal(t, []float32{8}, r.read(r.q, y))
	require.NoError(t, r.dev.Sync(r.ctx))
	assert.Equal(t, y.bytes, r.dev.releases.Stats().Bytes)
}

func TestAFailedReleaseComesFromCloseOrFromTheNextSync(t *testing.T) {
	r := newRig(t)
	closed, err := r.dev.Adopt("closed", 0, 1)
	require.NoError(t, err)
	assert.EqualValues(t, invalidMemObject, code(t, closed.Close()))

	_, err = r.dev.Adopt("dropped", 0, 1)
	at := line(-1)
	require.NoError(t, err)
	require.NoError(t, finalizer.Collect(r.ctx))
	err = r.dev.Sync(r.ctx)
	assert.ErrorContains(t, err, at)
	assert.True(t, stream.ResultOK(err))
}
