package finalizer_test

import (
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
	runtime.SetFinalizer(f.adopt("cancelled"), nil)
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
