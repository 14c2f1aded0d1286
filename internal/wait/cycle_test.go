package wait_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/wait"
)

func refused(on ...wait.Target) bool {
	done, err := wait.Commit(on...)
	done()
	return err != nil
}

// condition is a Cond with its mutex.
type condition struct {
	mu   sync.Mutex
	cond wait.Cond
}

func (c *condition) wait(ctx context.Context, on ...wait.Target) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cond.Wait(ctx, &c.mu, on...)
}

func TestAJobCannotWaitForItself(t *testing.T) {
	var js, others wait.Jobs
	js.Stop(js.Enter())
	ticket := js.Enter()
	assert.True(t, refused(js.All()))
	assert.True(t, refused(wait.Target{}, others.All(), js.UpTo(ticket)))
	assert.False(t, refused(wait.Target{}, others.All(), js.UpTo(ticket-1)))
	assert.False(t, refused())
	assert.ErrorIs(t, new(condition).wait(t.Context(), js.All()), wait.ErrCycle)
	js.Stop(ticket)
	assert.False(t, refused(js.All()))
}

func TestExactlyOneWaitOfARingIsRefused(t *testing.T) {
	for _, size := range []int{2, 3, 50} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			ring, results := make([]wait.Jobs, size), make(chan error, size)
			var entered sync.WaitGroup
			entered.Add(size)
			for i := range ring {
				go func() {
					ring[i].Enter()
					entered.Done()
					entered.Wait()
					results <- new(condition).wait(ctx, ring[(i+1)%size].All())
				}()
			}
			synctest.Wait()
			require.Len(t, results, 1)
			assert.ErrorIs(t, <-results, wait.ErrCycle)
		})
	}
}

func TestAWaitStopsCountingAtItsBroadcast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mine, theirs wait.Jobs
		var c condition
		mine.Enter()
		go func() {
			theirs.Enter()
			assert.NoError(t, c.wait(t.Context(), mine.All()))
		}()
		synctest.Wait()
		assert.True(t, refused(theirs.All()))
		c.mu.Lock()
		defer c.mu.Unlock()
		c.cond.Broadcast()
		assert.False(t, refused(theirs.All()))
	})
}

func TestACommitCountsAcrossTheWaitsWithinIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mine, theirs, idle wait.Jobs
		ctx, cancel := context.WithCancel(t.Context())
		next := make(chan struct{})
		mine.Enter()
		go func() {
			theirs.Enter()
			done, err := wait.Commit(mine.All())
			assert.NoError(t, err)
			assert.NoError(t, new(condition).wait(ctx, idle.All()))
			<-next
			done()
			<-next
		}()
		for _, step := range []func(){cancel, func() { close(next) }} {
			synctest.Wait()
			assert.True(t, refused(theirs.All()))
			step()
		}
		synctest.Wait()
		assert.False(t, refused(theirs.All()))
	})
}

func TestAGoroutineCanJoinOnlyAJobThatIsRunning(t *testing.T) {
	var js wait.Jobs
	js.Join(1)
	assert.False(t, refused(js.All()))

	js.Start(1, rt.Goroutine()+1)
	leave := js.Join(1)
	js.Join(1)()
	assert.True(t, refused(js.All()), "leaving an inner Join keeps the outer one")
	leave()
	assert.False(t, refused(js.All()))

	js.Join(1)
	js.Stop(1)
	assert.False(t, refused(js.All()))
}

func TestJobsAreFoundThroughAnInterface(t *testing.T) {
	type queue struct{ wait.Owner }
	q := new(queue)
	wait.JobsOf(q).Enter()
	assert.True(t, refused(wait.JobsOf(wait.HasJobs(q)).All()))
	assert.False(t, refused(wait.JobsOf(new(queue)).All()))
}

func TestAJobCountsUntilItStopsHoweverManyRun(t *testing.T) {
	for _, n := range []int{5, 200} {
		for mine := range n {
			var js wait.Jobs
			for ticket := range n {
				if ticket == mine {
					js.Start(uint64(ticket), rt.Goroutine())
				} else {
					js.Start(uint64(ticket), 0)
				}
			}
			running := true
			for i := range n {
				ticket := i * 7 % n // This visits each one, out of order.
				js.Stop(uint64(ticket))
				running = running && ticket != mine
				require.Equal(t, running, refused(js.All()))
			}
		}
	}
}
