package finalizer_test

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
)

func TestATypedNilFromAReleaseIsAnOrdinaryError(t *testing.T) {
	f := plain(t)
	f.queue(f.attach("a", nil, func() error { return (*fs.PathError)(nil) }))
	f.released()
	err := f.errs.Drain()
	assert.ErrorContains(t, err, "a nil *fs.PathError")
	assert.NotErrorIs(t, err, errBusy)
}

func TestALabelIsQuotedAndShortenedButTheCauseIsNot(t *testing.T) {
	label, cause := "a\n"+strings.Repeat("b", 1<<20), errors.New(strings.Repeat("c", 10_000))
	var failed *finalizer.Error
	require.ErrorAs(t, plain(t).attach(label, nil, func() error { return cause }).Close(), &failed)
	ours, found := strings.CutSuffix(failed.Error(), cause.Error())
	assert.True(t, found)
	assert.Less(t, len(ours), 200)
	assert.NotContains(t, ours, "\n")
	assert.Equal(t, label, failed.Resource.Label)
}

func TestAStuckErrorIsBoundedButKeepsEverything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := plain(t)
		opened := make(chan struct{})
		defer close(opened)
		for range 200 {
			r := f.attach("a", nil, func() error { <-opened; return nil })
			go func() { assert.NoError(t, r.Close()) }()
		}
		synctest.Wait()
		var stuck *finalizer.StuckError
		require.ErrorAs(t, f.Flush(ended()), &stuck)
		assert.Len(t, stuck.Running, 200)
		assert.Less(t, len(stuck.Error()), 4<<10)
		assert.Regexp(t, `and \d+ more$`, stuck)
	})
}

func TestNilAndZeroErrorsCanBeUsed(t *testing.T) {
	for _, err := range []error{(*finalizer.Error)(nil), &finalizer.Error{}, (*finalizer.StuckError)(nil), &finalizer.StuckError{}} {
		assert.NotEmpty(t, err.Error())
		assert.NotErrorIs(t, err, context.Canceled)
		assert.Equal(t, slog.KindGroup, err.(slog.LogValuer).LogValue().Kind())
	}
}

type recorder func(error)

func (r recorder) Record(err error) { r(err) }

func TestAWorkerSurvivesItsSink(t *testing.T) {
	for _, misbehave := range []func() error{panics, exits} {
		f, recorded := plain(t), 0
		f.Queue = finalizer.NewQueue(recorder(func(error) { recorded++; _ = misbehave() }), finalizer.QueueOptions{})
		f.queue(f.attach("a", nil, fails))
		f.queue(f.attach("b", nil, fails))
		assert.Equal(t, []string{"a", "b"}, f.released())
		assert.Equal(t, 2, recorded)
	}
}

func TestABindThatEndsItsGoroutineCountsAsALeak(t *testing.T) {
	f := newFixture(t, finalizer.QueueOptions{Bind: func() (func(), error) { runtime.Goexit(); return nil, nil }})
	f.queue(f.attach("a", nil, nil))
	assert.Empty(t, f.released())
	assert.ErrorContains(t, f.errs.Drain(), "Goexit")
	assert.Equal(t, finalizer.Stats{Leaked: 1}, f.Stats())
}
