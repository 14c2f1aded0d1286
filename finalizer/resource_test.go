package finalizer_test

import (
	"log/slog"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/sink"
)

func TestCloseReturnsTheErrorOnce(t *testing.T) {
	f := plain(t)
	r := f.attach("a", nil, fails)
	assert.Equal(t, finalizer.Stats{Live: 1, Bytes: 10}, f.Stats())
	err := r.Close()
	assert.EqualError(t, err, `release thing "a" (10 bytes): busy`)
	assert.ErrorIs(t, err, errBusy)
	assert.Contains(t, slog.AnyValue(err).Resolve().String(), "label=a cause=busy")
	assert.NoError(t, r.Close())
	assert.False(t, r.Retain())
	assert.False(t, r.Disown())
	assert.Equal(t, []string{"a"}, f.collected())
	assert.NoError(t, f.errs.Drain())
	assert.Zero(t, f.Stats())
}

func TestErrorAfterCollectionNamesTheResourceAndItsLine(t *testing.T) {
	f := plain(t)
	o := finalizer.Options{Op: "free", Kind: "buffer", Label: "kv-cache", Bytes: 64 << 20}
	line := nextLine()
	_, err := finalizer.Attach(f.Queue, new(owner), errBusy, func(handle error) error { return handle }, o)
	require.NoError(t, err)
	f.collected()
	assert.Regexp(t, `^free buffer "kv-cache" \(64 MiB, made at \w+/resource`+line+`\): busy$`, f.errs.Drain())
}

func TestInfoDefaultsAndAGivenSite(t *testing.T) {
	f := plain(t)
	info := func(o finalizer.Options) finalizer.Info {
		r, err := finalizer.Attach(f.Queue, new(owner), 0, func(int) error { return nil }, o)
		require.NoError(t, err)
		return r.Info()
	}
	line := nextLine()
	pc := rt.Caller(0)
	assert.Contains(t, info(finalizer.Options{PC: pc}).Site(), line)
	assert.Equal(t, "finalizer_test.owner", info(finalizer.Options{PC: pc, NoSite: true}).String())
}

func TestAReachableOwnerIsNotReleased(t *testing.T) {
	f := plain(t)
	r := f.attach("a", nil, nil)
	require.NoError(t, finalizer.Collect(f.ctx))
	assert.Empty(t, f.released())
	assert.Equal(t, []string{"a"}, f.collected(), "the Resource must not keep its owner alive")
	assert.NoError(t, r.Close())
}

func TestAttachRefusesMistakes(t *testing.T) {
	f := plain(t)
	gone := f.attach("gone", nil, nil)
	require.NoError(t, gone.Close())
	o, release := new(owner), func(*owner) error { f.note("refused"); return nil }
	for _, c := range []struct {
		want          string
		q             *finalizer.Queue
		owner, handle *owner
		release       func(*owner) error
		parent        *finalizer.Resource
	}{
		{"the queue is nil", nil, o, nil, release, nil},
		{"no sink", new(finalizer.Queue), o, nil, release, nil},
		{"no sink", finalizer.NewQueue(nil, finalizer.QueueOptions{}), o, nil, release, nil},
		{"no sink", finalizer.NewQueue((*sink.Sink)(nil), finalizer.QueueOptions{}), o, nil, release, nil},
		{"the owner is nil", f.Queue, nil, nil, release, nil},
		{"the release function is nil", f.Queue, o, nil, nil, nil},
		{"the handle is the owner", f.Queue, o, o, release, nil},
		{"its parent has been released", f.Queue, o, nil, release, gone},
		{"its parent has been released", f.Queue, o, nil, release, new(finalizer.Resource)},
	} {
		r, err := finalizer.Attach(c.q, c.owner, c.handle, c.release, finalizer.Options{Parent: c.parent})
		assert.Nil(t, r)
		assert.ErrorContains(t, err, c.want)
	}
	assert.Equal(t, []string{"gone"}, f.collected())
}

func TestNilAndZeroResourcesDoNothing(t *testing.T) {
	for _, r := range []*finalizer.Resource{nil, {}} {
		r.Release()
		assert.False(t, r.Retain())
		assert.False(t, r.Disown())
		assert.NoError(t, r.Close())
		assert.Zero(t, r.Info())
	}
}

func TestRetainPutsOffTheRelease(t *testing.T) {
	for _, closed := range []bool{true, false} {
		f := plain(t)
		r := f.attach("a", nil, fails)
		require.True(t, r.Retain())
		require.True(t, r.Retain())
		if closed {
			require.NoError(t, r.Close())
		}
		assert.Empty(t, f.collected())
		assert.False(t, r.Retain())
		assert.Equal(t, finalizer.Stats{Live: 1, Bytes: 10, Held: 1}, f.Stats())
		r.Release()
		assert.Empty(t, f.released())
		r.Release()
		assert.Equal(t, []string{"a"}, f.released())
		assert.ErrorIs(t, f.errs.Drain(), errBusy)
		assert.Zero(t, f.Stats())
	}
}

func TestAStrayReleaseIsReportedAndFreesNoParent(t *testing.T) {
	f := plain(t)
	parent := f.attach("parent", nil, nil)
	f.attach("child", parent, nil)
	require.NoError(t, parent.Close())
	parent.Release()
	assert.Empty(t, f.released())
	assert.ErrorContains(t, f.errs.Drain(), "no Retain to match it")
}

func TestChildrenGoBeforeParents(t *testing.T) {
	f := plain(t)
	var parent *finalizer.Resource
	var want []string
	for i := range 50 {
		parent = f.attach(strconv.Itoa(i), parent, nil)
		want = append(want, strconv.Itoa(49-i))
	}
	assert.Equal(t, want, f.collected())
}

func TestAParentWaitsForChildrenOnAnotherQueue(t *testing.T) {
	parents, children := plain(t), plain(t)
	parent := parents.attach("parent", nil, nil)
	first := children.attach("first", parent, fails)
	require.NoError(t, parent.Close())
	second := children.attach("second", parent, nil) // closed, but still held
	require.ErrorIs(t, first.Close(), errBusy)
	assert.Empty(t, parents.released())
	require.NoError(t, second.Close())
	assert.Equal(t, []string{"parent"}, parents.released())
}

func TestDisownHoldsTheParentOnlyWhileItIsUsed(t *testing.T) {
	f := plain(t)
	parent := f.attach("parent", nil, nil)
	idle, used := f.attach("idle", parent, nil), f.attach("used", parent, nil)
	require.True(t, used.Retain())
	assert.True(t, idle.Disown())
	assert.True(t, used.Disown())
	assert.False(t, idle.Disown())
	assert.NoError(t, idle.Close())
	assert.Empty(t, f.collected())
	used.Release()
	assert.Equal(t, []string{"parent"}, f.released())
	assert.Zero(t, f.Stats())
}

func TestAPanicInCloseIsItsError(t *testing.T) {
	err := plain(t).attach("a", nil, panics).Close()
	assert.ErrorIs(t, err, errBusy)
	assert.ErrorContains(t, err, "panic: busy")
}

func TestGoexitInCloseGoesToTheSink(t *testing.T) {
	f := plain(t)
	r := f.attach("a", nil, exits)
	var wg sync.WaitGroup
	wg.Go(func() { _ = r.Close() })
	wg.Wait()
	assert.ErrorContains(t, f.errs.Drain(), "runtime.Goexit")
	assert.Zero(t, f.Stats())
}

func TestErrorsAndReleasedResourcesKeepNothingAlive(t *testing.T) {
	f := plain(t)
	o, handle := new(owner), new(owner)
	weakOwner, weakHandle := weak.Make(o), weak.Make(handle)
	r, err := finalizer.Attach(f.Queue, o, handle, func(h *owner) error { panic(h) }, finalizer.Options{})
	require.NoError(t, err)
	weakResource := weak.Make(r)
	f.collected()
	runtime.GC()
	assert.Nil(t, weakOwner.Value())
	assert.Nil(t, weakHandle.Value())
	runtime.KeepAlive(r)
	runtime.GC()
	assert.Nil(t, weakResource.Value())
	assert.ErrorContains(t, f.errs.Drain(), "panic")
}

func TestRacingEndsReleaseExactlyOnce(t *testing.T) {
	for range 20 {
		f := plain(t)
		parent := f.attach("parent", nil, nil)
		var wg sync.WaitGroup
		start := make(chan struct{})
		race := func(fn func()) { wg.Go(func() { <-start; fn() }) }
		want := []string{"parent"}
		for i := range 30 {
			var inUse sync.Mutex
			label := strconv.Itoa(i)
			want = append(want, label)
			r := f.attach(label, parent, func() error {
				assert.True(t, inUse.TryLock(), "released while retained")
				return nil
			})
			race(func() {
				for n := 0; n < 10 && r.Retain(); n++ {
					if assert.True(t, inUse.TryLock(), "retained after its release") {
						runtime.Gosched()
						inUse.Unlock()
					}
					r.Release()
				}
			})
			for range i % 3 {
				race(func() { assert.NoError(t, r.Close()) })
			}
			if i%4 == 0 {
				race(func() {
					if r.Retain() { // or the parent might be logged first
						defer r.Release()
						if r.Disown() {
							f.note(label)
						}
					}
				})
			}
		}
		race(func() { f.drop(); runtime.GC() })
		race(func() { runtime.Gosched(); assert.NoError(t, f.Shutdown(f.ctx)) })
		close(start)
		wg.Wait()
		got := f.released()
		require.ElementsMatch(t, want, got)
		require.Equal(t, "parent", got[len(got)-1])
		require.NoError(t, f.errs.Drain())
	}
}
