package streamtest_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/streamtest"
)

func TestAHoldStopsOneQueueAndThoseThatWaitForIt(t *testing.T) {
	l := newLibrary(t, streamtest.New(t))
	held, waiting, free, x := l.queue(), l.queue(), l.queue(), l.buffer()
	release := held.fake.Hold()
	held.launch(nil, x.Out())
	waiting.launch(nil, x.In())
	free.launch(nil)
	require.NoError(t, free.sync())
	soon, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, waiting.Sync(soon), context.DeadlineExceeded)
	release()
	assert.NoError(t, waiting.sync())
	assert.NoError(t, x.Close())
}

func TestFailedWorkIsNamedAndTheQueueGoesOn(t *testing.T) {
	q := newLibrary(t, streamtest.New(t)).queue()
	q.launch(nil)
	q.launch(errBroken)
	at := line(-1)
	q.launch(nil)
	var found *stream.SyncError
	require.ErrorAs(t, q.sync(), &found)
	require.Len(t, found.Work, 1)
	assert.ErrorIs(t, found, errBroken)
	assert.ErrorContains(t, found, at)

	q.Submit(nil, func() error { return q.fake.Enqueue(func() error { panic("out of range") }) })
	assert.ErrorContains(t, q.sync(), "out of range")
}

func TestAFaultKillsEveryQueueAndReleasesWhatTheyHeld(t *testing.T) {
	l := newLibrary(t, streamtest.New(t))
	l.rig.ExpectFault()
	guilty, other, x := l.queue(), l.queue(), l.buffer()
	release := other.fake.Hold()
	other.Submit(nil, func() error {
		return other.fake.Enqueue(func() error { t.Error("work ran on a dead device"); return nil })
	}, x.Out())
	guilty.launch(streamtest.ErrFault)
	at, err := line(-1), guilty.sync()
	release()
	assert.ErrorAs(t, err, new(*stream.PoisonedError))
	assert.ErrorContains(t, err, at)
	assert.ErrorIs(t, other.fake.Enqueue(nil), streamtest.ErrFault)
	assert.ErrorIs(t, l.dev.Shutdown(t.Context()), streamtest.ErrFault)
	assert.Zero(t, l.frees.Stats().Live)
}

func TestTheFakeRefusesMisuse(t *testing.T) {
	var fake, another streamtest.Fake
	q := fake.NewQueue()
	m, err := q.NewMarker()
	require.NoError(t, err)
	_, err = m.Reached()
	assert.ErrorContains(t, err, "not been placed")
	require.NoError(t, m.Place())
	assert.ErrorContains(t, another.NewQueue().After(m), "of this fake device")
	require.NoError(t, q.Close())
	assert.ErrorContains(t, q.Enqueue(nil), "closed")
	assert.ErrorContains(t, q.Close(), "closed")
}
