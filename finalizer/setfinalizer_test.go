package finalizer_test

import (
	"errors"
	"runtime"
	"sync"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
)

// legacy is a type from a library that already had a finalizer.
type legacy struct {
	f    *fixture
	name string
	res  *finalizer.Resource
}

func (l *legacy) forget()     { l.f.note(l.name) }
func (l *legacy) free() error { l.forget(); return errBusy }

func (f *fixture) adopt(name string) *legacy {
	l := &legacy{f: f, name: name}
	l.res = finalizer.SetFinalizer(f.Queue, l, (*legacy).free)
	return l
}

func TestSetFinalizerGivesTheObjectToEitherSignature(t *testing.T) {
	f := plain(t)
	finalizer.SetFinalizer(f.Queue, &legacy{f: f, name: "plain"}, (*legacy).forget)
	line := nextLine()
	finalizer.SetFinalizer(f.Queue, &legacy{f: f, name: "failing"}, (*legacy).free)
	assert.ElementsMatch(t, []string{"plain", "failing"}, f.collected())
	assert.Regexp(t, `^release finalizer_test.legacy \(made at .*`+line+`\): busy$`, f.errs.Drain())
	assert.Zero(t, f.Stats())
}

func TestSetFinalizerSurvivesAPanicAndThenLetsTheObjectGo(t *testing.T) {
	f := plain(t)
	buffer := new([64]byte)
	gone := weak.Make(buffer)
	r := finalizer.SetFinalizer(f.Queue, &struct{ p *[64]byte }{buffer}, func(o *struct{ p *[64]byte }) { panic(o) })
	f.collected()
	runtime.GC()
	assert.Nil(t, gone.Value())
	assert.ErrorContains(t, f.errs.Drain(), "panic")
	assert.NoError(t, r.Close())
}

func TestSetFinalizerCanBeCancelledReplacedOrDisowned(t *testing.T) {
	f := plain(t)
	cancelInRuntime(f.adopt("cancelled"))
	assert.Nil(t, finalizer.SetFinalizer(f.Queue, f.adopt("removed"), (func(*legacy))(nil)))
	finalizer.SetFinalizer(f.Queue, f.adopt("replaced"), func(*legacy) { f.note("replacement") })
	disowned := f.adopt("disowned")
	assert.True(t, disowned.res.Disown())
	runtime.KeepAlive(disowned)
	assert.Equal(t, []string{"replacement"}, f.collected())
	assert.Zero(t, f.Stats())
}

func TestSetFinalizerClosesOnceAndHonoursRetain(t *testing.T) {
	f := plain(t)
	closed, retained := f.adopt("closed"), f.adopt("retained")
	assert.ErrorIs(t, closed.res.Close(), errBusy)
	assert.NoError(t, closed.res.Close())
	r := retained.res
	require.True(t, r.Retain())
	runtime.KeepAlive(retained)
	assert.Equal(t, []string{"closed"}, f.collected())
	r.Release()
	assert.Equal(t, []string{"closed", "retained"}, f.released())
}

func TestShutdownLeavesALiveAdoptedObjectAlone(t *testing.T) {
	f := plain(t)
	l := f.adopt("a")
	require.NoError(t, f.Shutdown(f.ctx))
	assert.Empty(t, f.released())
	runtime.KeepAlive(l)
	assert.Equal(t, []string{"a"}, f.collected())
}

func TestSetFinalizerWithNoQueueStillReleases(t *testing.T) {
	f := plain(t)
	assert.Nil(t, finalizer.SetFinalizer(f.Queue, (*legacy)(nil), (*legacy).free))
	assert.Nil(t, finalizer.SetFinalizer(nil, &legacy{f: f, name: "a"}, (*legacy).free))
	assert.Equal(t, []string{"a"}, f.collected())
}

func TestSetFinalizerRacesCloseWithCollection(t *testing.T) {
	const objects = 300
	f := plain(t)
	var wg sync.WaitGroup
	for i := range objects {
		r := f.adopt("a").res
		wg.Go(func() { _ = r.Close() }) // the error comes here or to the sink
		wg.Go(func() { _ = r.Close() })
		if i%30 == 0 {
			wg.Go(runtime.GC)
		}
	}
	wg.Wait()
	assert.Len(t, f.collected(), objects)
	assert.Zero(t, f.Stats())
}

// forms are the two ways to set a finalizer. Each release is logged as name.
var forms = map[string]func(f *fixture, l *legacy, name string) *finalizer.Resource{
	"plain": func(f *fixture, l *legacy, name string) *finalizer.Resource {
		return finalizer.SetFinalizer(f.Queue, l, func(l *legacy) { l.f.note(name) })
	},
	"with": func(f *fixture, l *legacy, name string) *finalizer.Resource {
		r, err := finalizer.SetFinalizerWith(f.Queue, l, func(l *legacy) { l.f.note(name) }, finalizer.Options{})
		require.NoError(f.t, err)
		return r
	},
}

func TestAReplacedFinalizerReleasesNothing(t *testing.T) {
	ends := map[string]func(old, latest *finalizer.Resource) error{
		"old first":    func(old, latest *finalizer.Resource) error { return errors.Join(old.Close(), latest.Close()) },
		"latest first": func(old, latest *finalizer.Resource) error { return errors.Join(latest.Close(), old.Close()) },
		"only old":     func(old, _ *finalizer.Resource) error { return old.Close() },
		"neither":      func(_, _ *finalizer.Resource) error { return nil },
	}
	for oldForm, setOld := range forms {
		for latestForm, setLatest := range forms {
			for order, end := range ends {
				t.Run(oldForm+" then "+latestForm+", "+order, func(t *testing.T) {
					f, other := plain(t), plain(t)
					l := &legacy{f: f}
					require.NoError(t, end(setOld(other, l, "old"), setLatest(f, l, "latest")))
					assert.Zero(t, other.Stats())
					runtime.KeepAlive(l)
					assert.Equal(t, []string{"latest"}, f.collected())
				})
			}
		}
	}
}

func TestCloseAfterEachWayOfCancelling(t *testing.T) {
	for form, set := range forms {
		t.Run(form, func(t *testing.T) {
			f := plain(t)
			l := &legacy{f: f}
			removed := set(f, l, "removed")
			finalizer.SetFinalizer(f.Queue, l, (func(*legacy))(nil))
			assert.Zero(t, f.Stats())
			require.NoError(t, removed.Close())

			disowned := set(f, l, "disowned")
			assert.True(t, disowned.Disown())
			require.NoError(t, disowned.Close())

			cancelled := set(f, l, "cancelled in the runtime")
			cancelInRuntime(l)
			assert.Empty(t, f.collected())
			require.NoError(t, cancelled.Close())
			runtime.KeepAlive(l)
			assert.Equal(t, []string{"cancelled in the runtime"}, f.collected())
		})
	}
}

func TestAFinalizerMaySetAnother(t *testing.T) {
	for form, set := range forms {
		t.Run(form, func(t *testing.T) {
			f := plain(t)
			finalizer.SetFinalizer(f.Queue, &legacy{f: f}, func(l *legacy) { l.res = set(f, l, "second") })
			assert.Empty(t, f.collected())
			assert.Equal(t, []string{"second"}, f.collected())
		})
	}
}

func TestEndedFinalizersLeaveTheRegistry(t *testing.T) {
	for form, set := range forms {
		t.Run(form, func(t *testing.T) {
			f := plain(t)
			f.collected()
			before := finalizer.Registered()
			for range 100 {
				closed, disowned := &legacy{f: f}, &legacy{f: f}
				require.NoError(t, set(f, closed, "closed").Close())
				require.True(t, set(f, disowned, "disowned").Disown())
				runtime.KeepAlive([]*legacy{closed, disowned})
				set(f, &legacy{f: f}, "collected")
			}
			assert.Len(t, f.collected(), 200)
			assert.LessOrEqual(t, finalizer.Registered(), before)
		})
	}
}
