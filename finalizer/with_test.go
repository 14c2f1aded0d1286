package finalizer_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
)

// adoptWith stands for a library's constructor, which names its own caller.
func (f *fixture) adoptWith(name string, parent *finalizer.Resource) *legacy {
	l := &legacy{f: f, name: name}
	var err error
	l.res, err = finalizer.SetFinalizerWith(f.Queue, l, (*legacy).free,
		finalizer.Options{Op: "free", Kind: "buffer", Label: name, Bytes: 2048, Parent: parent, CallerSkip: 1})
	require.NoError(f.t, err)
	return l
}

func TestSetFinalizerWithDescribesItsResource(t *testing.T) {
	f := plain(t)
	line := nextLine()
	l := f.adoptWith("weights", nil)
	assert.Equal(t, finalizer.Stats{Live: 1, Bytes: 2048}, f.Stats())
	assert.Equal(t, []finalizer.Info{l.res.Info()}, f.Live())
	runtime.KeepAlive(l)
	assert.Equal(t, []string{"weights"}, f.collected())
	assert.Regexp(t, `^free buffer "weights" \(2 KiB, made at .*`+line+`\): busy$`, f.errs.Drain())
	assert.Zero(t, f.Stats())
}

func TestCallerSkipChoosesWhoseLineIsNamed(t *testing.T) {
	f := plain(t)
	var inner string
	attach := func(skip int) string {
		inner = nextLine()
		r, err := finalizer.Attach(f.Queue, new(owner), 0, func(int) error { return nil }, finalizer.Options{CallerSkip: skip})
		require.NoError(t, err)
		return r.Info().Site()
	}
	outer := nextLine()
	sites := []string{attach(-1), attach(0), attach(1), attach(1000)}
	for i, want := range []string{inner + "$", inner + "$", outer + "$", "^$"} {
		assert.Regexp(t, want, sites[i])
	}
}

func TestAParentFollowsChildrenHoweverTheyEnd(t *testing.T) {
	f := plain(t)
	parent := f.attach("parent", nil, nil)
	replaced := f.adoptWith("replaced", parent)
	finalizer.SetFinalizer(f.Queue, replaced, (*legacy).forget)
	cancelInRuntime(f.adoptWith("cancelled", parent))
	child := f.adoptWith("child", parent)
	require.NoError(t, parent.Close())
	assert.Empty(t, f.collected())
	runtime.KeepAlive(child)
	assert.Equal(t, []string{"child", "parent"}, f.collected())
	runtime.KeepAlive(replaced)
}

func TestNothingFromSetFinalizerWithRunsAfterShutdown(t *testing.T) {
	f := plain(t)
	parent := f.adoptWith("parent", nil)
	reachable, cancelled := f.adoptWith("reachable", parent.res), f.adoptWith("cancelled", parent.res)
	f.adoptWith("unreachable", parent.res)
	cancelInRuntime(f.adoptWith("cancelled and unreachable", parent.res))
	cancelInRuntime(cancelled)

	require.NoError(t, f.Shutdown(f.ctx))
	assert.Zero(t, f.Stats())
	assert.Regexp(t, `reachable.*\n.*reachable.*\n.*"parent"`, f.errs.Drain())
	released := f.released()
	assert.ElementsMatch(t, []string{"reachable", "unreachable", "parent"}, released)

	assert.NoError(t, reachable.res.Close())
	assert.NoError(t, cancelled.res.Close())
	runtime.KeepAlive([]*legacy{parent, reachable, cancelled})
	assert.Equal(t, released, f.collected())
}

func TestShutdownWaitsForAFinalizerThatTheRuntimeHolds(t *testing.T) {
	f := plain(t)
	g := newGate()
	runtime.SetFinalizer(new(owner), func(*owner) { _ = g.pass() })
	runtime.GC()
	<-g.entered
	f.adoptWith("behind", nil)

	ctx, cancel := context.WithCancel(f.ctx)
	go func() { runtime.GC(); runtime.GC(); cancel() }()
	var stuck *finalizer.StuckError
	err := f.Shutdown(ctx)
	g.open()
	require.ErrorAs(t, err, &stuck)
	assert.Len(t, stuck.Held, 1)
	require.NoError(t, f.Shutdown(f.ctx))
	assert.Equal(t, []string{"behind"}, f.released())
}

func TestAShutdownThatIsGivenUpRunsNoCancelledFinalizer(t *testing.T) {
	f := plain(t)
	l := f.adoptWith("cancelled", nil)
	cancelInRuntime(l)
	_ = f.Shutdown(ended()) // Its collection may or may not end first.
	require.NoError(t, f.Shutdown(f.ctx))
	assert.Empty(t, f.released())
	runtime.KeepAlive(l)
}

var global legacy

func TestSetFinalizerWithRefusesAndChangesNothing(t *testing.T) {
	f, down := plain(t), plain(t)
	require.NoError(t, down.Shutdown(f.ctx))
	parent, gone, l := f.attach("parent", nil, nil), f.attach("gone", nil, nil), f.adopt("earlier")
	require.NoError(t, gone.Close())
	for want, c := range map[string]struct {
		q      *finalizer.Queue
		obj    *legacy
		fn     func(*legacy)
		parent *finalizer.Resource
	}{
		"queue is nil":             {nil, l, (*legacy).forget, parent},
		"owner is nil":             {f.Queue, nil, (*legacy).forget, parent},
		"function is nil":          {f.Queue, l, nil, parent},
		"parent has been released": {f.Queue, l, (*legacy).forget, gone},
		"has been shut down":       {down.Queue, l, (*legacy).forget, parent},
		"global variable":          {f.Queue, &global, (*legacy).forget, parent},
	} {
		r, err := finalizer.SetFinalizerWith(c.q, c.obj, c.fn, finalizer.Options{Parent: c.parent})
		assert.Nil(t, r)
		assert.ErrorContains(t, err, want)
	}

	require.NoError(t, parent.Close())
	assert.ErrorIs(t, l.res.Close(), errBusy)
	assert.Equal(t, []string{"gone", "parent", "earlier"}, f.collected())
}

func TestShutdownRacesSettingClosingAndCollection(t *testing.T) {
	for range 30 {
		f := plain(t)
		var made, released atomic.Int64
		var wg, started sync.WaitGroup
		for range 4 {
			started.Add(1)
			wg.Go(func() {
				for i := range 2000 {
					if i == 10 {
						started.Done()
					}
					o := new(owner)
					r, err := finalizer.SetFinalizerWith(f.Queue, o, func(*owner) { released.Add(1) }, finalizer.Options{})
					if err != nil {
						return
					}
					if made.Add(1); i%2 == 0 {
						assert.NoError(t, r.Close())
					}
					runtime.Gosched()
				}
			})
		}
		started.Wait()
		require.NoError(t, f.Shutdown(f.ctx))
		byThen := released.Load()
		wg.Wait()
		f.collected()
		require.Equal(t, made.Load(), byThen)
		require.Equal(t, byThen, released.Load())
	}
}
