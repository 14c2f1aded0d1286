package streamtest_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/test/expect"
	"github.com/gpusink/gpusink/sink"
	"github.com/gpusink/gpusink/stream/streamtest"
)

// onlyFailure runs a test that must fail for one thing.
func onlyFailure(t *testing.T, test func(testing.TB)) string {
	t.Helper()
	all := expect.Failures(t, test)
	require.Len(t, all, 1)
	return all[0]
}

func TestAnUndeliveredErrorFailsTheTest(t *testing.T) {
	var at string
	got := onlyFailure(t, func(t testing.TB) {
		newLibrary(t, streamtest.New(t)).queue().launch(errBroken)
		at = line(-1)
	})
	assert.Contains(t, got, "undelivered")
	assert.Contains(t, got, at)
}

func TestALeakFailsTheTestWhetherOrNotItWasCollected(t *testing.T) {
	for _, collected := range []bool{false, true} {
		var at string
		var kept *buffer
		got := onlyFailure(t, func(t testing.TB) {
			l := newLibrary(t, streamtest.New(t))
			require.NoError(t, l.buffer().Close())
			kept, at = l.buffer(), line(0)
			if collected {
				kept = nil
				require.NoError(t, finalizer.Collect(t.Context()))
				require.NoError(t, l.dev.Sync(t.Context()))
				require.Zero(t, l.frees.Stats().Live)
			}
		})
		runtime.KeepAlive(kept)
		assert.Equal(t, "streamtest: leaked: buffer (made at "+at+")", got)
	}
}

func TestCollectAndShutdownLeaveNoLeak(t *testing.T) {
	r := streamtest.New(t)
	collected, shutDown := newLibrary(t, r), newLibrary(t, r)
	collected.buffer()
	r.Collect()
	assert.Zero(t, collected.frees.Stats().Live)
	shutDown.buffer()
	assert.NoError(t, shutDown.dev.Shutdown(t.Context()))
}

func TestAFaultMustBeExpected(t *testing.T) {
	assert.Contains(t, onlyFailure(t, func(t testing.TB) {
		l := newLibrary(t, streamtest.New(t))
		l.queue().launch(streamtest.ErrFault, l.buffer().Out())
	}), "did not announce with ExpectFault")
	assert.Contains(t, onlyFailure(t, func(t testing.TB) {
		newLibrary(t, streamtest.New(t)).rig.ExpectFault()
	}), "no device is poisoned")
}

type object struct{ held *finalizer.Resource }

func TestFinalizersAloneAreChecked(t *testing.T) {
	var plain, with string
	var kept *object
	got := expect.Failures(t, func(t testing.TB) {
		errs := new(sink.Sink)
		q := finalizer.NewQueue(errs, finalizer.QueueOptions{})
		streamtest.New(t).WatchSink(errs, q)
		free := func(*object) {}

		finalizer.SetFinalizer(q, new(object), func(*object) error { return errBroken })
		plain = line(-1)
		_, err := finalizer.SetFinalizerWith(q, new(object), free, finalizer.Options{})
		with = line(-1)
		require.NoError(t, err)

		closed := new(object)
		closed.held = finalizer.SetFinalizer(q, closed, free)
		require.NoError(t, closed.held.Close())
		runtime.KeepAlive(closed)
		kept = new(object) // It is freed by hand.
		_, err = finalizer.SetFinalizerWith(q, kept, free, finalizer.Options{})
		require.NoError(t, err)
		runtime.SetFinalizer(kept, nil)
	})
	runtime.KeepAlive(kept)
	assert.ElementsMatch(t, []string{
		"streamtest: undelivered: release streamtest_test.object (made at " + plain + "): broken",
		"streamtest: leaked: streamtest_test.object (made at " + plain + ")",
		"streamtest: leaked: streamtest_test.object (made at " + with + ")",
	}, got)
}

func TestWatchingNothingIsAMistake(t *testing.T) {
	assert.Contains(t, onlyFailure(t, func(t testing.TB) { streamtest.New(t).Watch(nil) }), "cannot watch nil")
	assert.Contains(t, onlyFailure(t, func(t testing.TB) {
		streamtest.New(t).WatchSink(new(sink.Sink), new(finalizer.Queue))
	}), "NewQueue")
}
