package finalizer_test

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/finalizer"
)

func TestMakersCannotOutrunTheWorker(t *testing.T) {
	const makers, each, backlog = 8, 100, 10
	longest := func(o finalizer.QueueOptions) (most int) {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, o)
			var mu sync.Mutex
			var all sync.WaitGroup
			for range makers {
				all.Go(func() {
					for range each {
						f.queue(f.attach("a", nil, func() error { time.Sleep(100 * time.Microsecond); return nil }))
						mu.Lock()
						most = max(most, f.Stats().Pending)
						mu.Unlock()
					}
				})
			}
			all.Wait()
			assert.Len(t, f.released(), makers*each)
		})
		return most
	}
	assert.Equal(t, makers*each, longest(finalizer.QueueOptions{Backlog: -1}))
	assert.LessOrEqual(t, longest(finalizer.QueueOptions{Backlog: backlog}), backlog+2*makers)
}

func TestABlockedReleaseDelaysOnlyOneMaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, opened, start := newFixture(t, finalizer.QueueOptions{Backlog: 1}), make(chan struct{}), time.Now()
		for range 100 {
			f.queue(f.attach("a", nil, func() error { <-opened; return nil }))
		}
		assert.Equal(t, 20*time.Millisecond, time.Since(start), "on the bubble's clock")
		close(opened)
		assert.Len(t, f.released(), 100)
	})
}

func TestACloseIsNoSignThatABlockedWorkerMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, opened, start := newFixture(t, finalizer.QueueOptions{Backlog: 1}), make(chan struct{}), time.Now()
		for range 2 {
			f.queue(f.attach("blocked", nil, func() error { <-opened; return nil }))
		}
		for range 100 {
			assert.NoError(t, f.attach("closed", nil, nil).Close())
		}
		assert.Equal(t, 20*time.Millisecond, time.Since(start), "on the bubble's clock")
		close(opened)
		assert.Len(t, f.released(), 102)
	})
}

func TestAReleaseThatMakesAResourceDoesNotWaitForItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, start := newFixture(t, finalizer.QueueOptions{Backlog: 1}), time.Now()
		for range 100 {
			f.attach("outer", nil, func() error { return f.attach("inner", nil, nil).Close() })
		}
		assert.NoError(t, f.Shutdown(f.ctx))
		assert.Zero(t, time.Since(start), "on the bubble's clock")
		assert.Len(t, f.released(), 200)
	})
}

func TestEveryFormWaitsForALongBacklogByDefault(t *testing.T) {
	for form, set := range forms {
		t.Run(form, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f, start := plain(t), time.Now()
				for range 4097 {
					f.queue(f.attach("a", nil, func() error { time.Sleep(time.Millisecond); return nil }))
				}
				assert.Zero(t, time.Since(start), "on the bubble's clock")
				l := &legacy{f: f}
				l.res = set(f, l, "late")
				assert.Equal(t, time.Millisecond, time.Since(start))
				l.res.Disown()
				runtime.KeepAlive(l)
			})
		})
	}
}

func TestAMakerThatHoldsTheReleasesLockSeldomWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, lock, start := newFixture(t, finalizer.QueueOptions{Backlog: 10}), make(chan struct{}, 1), time.Now()
		lock <- struct{}{}
		drop := func() { f.queue(f.attach("a", nil, func() error { lock <- struct{}{}; <-lock; return nil })) }
		for range 100 {
			drop()
		}
		for range 100 {
			drop()
			<-lock // The worker gets one turn between the maker's.
			lock <- struct{}{}
			synctest.Wait()
		}
		assert.LessOrEqual(t, time.Since(start), 100*time.Millisecond, "on the bubble's clock")
		<-lock
		assert.Len(t, f.released(), 200)
	})
}
