package finalizer_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
)

func TestARefusedShutdownChangesNothing(t *testing.T) {
	f := plain(t)
	bystander := f.attach("bystander", nil, nil)
	err := f.attach("a", nil, func() error { return f.Shutdown(f.ctx) }).Close()
	assert.ErrorContains(t, err, "would wait for itself")
	for _, r := range []*finalizer.Resource{bystander, f.attach("later", nil, nil)} {
		require.True(t, r.Retain(), r.Info())
		r.Release()
	}
}

func TestReleasesOnTwoQueuesCannotWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := plain(t), plain(t)
		g := newGate()
		b.queue(b.attach("b", nil, func() error { _ = g.pass(); return a.Flush(a.ctx) }))
		a.queue(a.attach("a", nil, func() error { return b.Shutdown(b.ctx) }))
		synctest.Wait()
		g.open()
		assert.Equal(t, []string{"a"}, a.released())
		assert.NoError(t, a.errs.Drain(), "the first wait goes on")
		assert.ErrorContains(t, b.errs.Drain(), "would wait for itself")
	})
}

func TestAReleaseMayWaitForAQueueThatDoesNotWaitForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := plain(t), plain(t)
		g := newGate()
		b.queue(b.attach("earlier", nil, g.pass))
		a.queue(a.attach("a", nil, func() error { return b.Flush(b.ctx) }))
		synctest.Wait()
		closed := make(chan error)
		go func() { closed <- b.attach("later", nil, func() error { return a.Flush(a.ctx) }).Close() }()
		synctest.Wait()
		g.open()
		assert.NoError(t, <-closed)
		assert.NoError(t, a.errs.Drain())
	})
}

func TestOnlyAUserLetsAParentTakeChildrenAfterShutdown(t *testing.T) {
	f, other := plain(t), plain(t)
	parent := f.attach("parent", nil, nil)
	require.True(t, parent.Retain())
	require.Error(t, f.Shutdown(ended()))
	child := other.attach("child", parent, nil)
	parent.Release()
	_, err := finalizer.Attach(other.Queue, new(owner), 0, func(int) error { return nil }, finalizer.Options{Parent: parent})
	assert.ErrorContains(t, err, "parent has been released")
	require.NoError(t, child.Close())
	assert.Equal(t, []string{"parent"}, f.released())
}
