package nccl

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/stream/group"
)

// connected gives a communicator whose peer has made one collective and makes no more.
func connected(t *testing.T, options ...Option) (*rig, *Comm, *peer, *cuda.Buffer[float32]) {
	r := onSimulated(t)
	p := r.peers(1)[0]
	c := r.join(p, options...)
	r.sum(c, p, 4)
	return r, c, p, cuda.Upload(r.s, filled(1, 4))
}

// hold keeps a stream busy until release is called.
func (r *rig) hold(s *cuda.Stream) (release func()) {
	released := make(chan struct{})
	r.lib.sim.Register("trap", func(c *testgpu.Call) {
		select {
		case <-released:
		case <-c.Done():
		}
	})
	s.Launch(must(r.mod.Kernel("trap"))(r), cuda.Grid1D(1, 1))
	release = sync.OnceFunc(func() { close(released) })
	r.Cleanup(release)
	return release
}

func TestAMistakeMarksTheOutputAndEndsTheCommunicator(t *testing.T) {
	for want, mistake := range map[string]func(*rig, *Comm, *cuda.Buffer[float32]){
		"the source has 3 elements, but the destination has 4": func(r *rig, c *Comm, out *cuda.Buffer[float32]) {
			AllReduce(c, r.s, out, cuda.Upload(r.s, filled(1, 3)), Sum)
		},
		"overlap in part": func(r *rig, c *Comm, out *cuda.Buffer[float32]) {
			AllReduce(c, r.s, must(out.Slice(0, 3))(r), must(out.Slice(1, 4))(r), Sum)
		},
		"no reduction 9":  func(r *rig, c *Comm, out *cuda.Buffer[float32]) { AllReduce(c, r.s, out, out, 9) },
		"no rank 2":       func(r *rig, c *Comm, out *cuda.Buffer[float32]) { Broadcast(c, r.s, out, 2) },
		"buffer is nil":   func(r *rig, c *Comm, out *cuda.Buffer[float32]) { AllReduce(c, r.s, out, nil, Sum) },
		"stream is nil":   func(_ *rig, c *Comm, out *cuda.Buffer[float32]) { AllReduce(c, nil, out, out, Sum) },
		"function is nil": func(r *rig, c *Comm, out *cuda.Buffer[float32]) { c.Run(r.s, "gather", nil, out.Out()) },
		"invalid usage (ncclInvalidUsage, 5)": func(r *rig, c *Comm, out *cuda.Buffer[float32]) {
			c.Run(r.s, "gather", func(uintptr, cuda.Native) int { return 5 }, out.Out())
		},
		"panic: oops": func(r *rig, c *Comm, out *cuda.Buffer[float32]) {
			c.Run(r.s, "gather", func(uintptr, cuda.Native) int { panic("oops") }, out.Out())
		},
		"ncclInvalidUsage, 5": func(r *rig, c *Comm, out *cuda.Buffer[float32]) {
			c.Run(r.s, "an end with no start", func(uintptr, cuda.Native) int { return int(c.lib.groupEnd()) }, out.Out())
		},
		"skipped after": func(r *rig, c *Comm, out *cuda.Buffer[float32]) {
			AllReduce(c, r.s, out, cuda.AllocOn[float32](r.s, 1<<40), Sum)
		},
	} {
		t.Run(want, func(t *testing.T) {
			r, c, p, out := connected(t)
			mistake(r, c, out)
			err := out.Download(r.ctx, r.s, make([]float32, 4))
			assert.ErrorContains(t, as[*cuda.MarkedError](t, err), want)
			assert.Error(t, c.Err())

			p.send("reduce 1 4")
			assert.Contains(t, <-p.replies, "ncclRemoteError", "the peer is not left waiting")
		})
	}
}

func TestErrorsNameTheCallAndTheLine(t *testing.T) {
	r, c, p, out := connected(t)
	p.kill()
	AllReduce(c, r.s, out, out, Sum)
	err := r.s.Sync(r.ctx)
	assert.Contains(t, as[*cuda.WorkError](t, err).Work.Site, "nccl/comm_test.go:")
	failure := as[*Error](t, err)
	assert.EqualError(t, failure, `nccl: all-reduce as rank 0 of 2: a peer exited or the network failed (ncclRemoteError, 6)
  NCCL's last message: connection closed by the peer
  see gpusink/docs/troubleshooting.md#nccl-failure`)
	var log strings.Builder
	slog.New(slog.NewTextHandler(&log, nil)).Error("failed", "err", failure)
	assert.Contains(t, log.String(), "err.code=6")

	again := cuda.Upload(r.s, filled(1, 4))
	AllReduce(c, r.s, again, again, Sum)
	assert.ErrorIs(t, r.s.Sync(r.ctx), failure, "a later collective is refused with it")
}

func TestJoinRefusesBadArguments(t *testing.T) {
	r := onSimulated(t)
	id := must(NewID())(r)
	refused := func(want string) func(*Comm, error) {
		return func(_ *Comm, err error) { assert.ErrorContains(t, err, want) }
	}
	refused("from 0 to one less")(Join(r.ctx, r.dev, id, 2, 2))
	refused("the ID is empty")(Join(r.ctx, r.dev, ID{}, 0, 2))
	refused("the device is nil")(Join(r.ctx, nil, id, 0, 2))
	refused("above zero")(Join(r.ctx, r.dev, id, 0, 2, Timeout(0)))
	refused("is nil")(Borrow(r.dev, 0, nil, nil))
	t.Setenv("GPUSINK_TIMEOUT", "soon")
	refused(`GPUSINK_TIMEOUT is "soon"`)(Join(r.ctx, r.dev, id, 0, 2))

	out := cuda.Upload(r.s, filled(1, 4))
	AllReduce(nil, r.s, out, out, Sum)
	assert.ErrorContains(t, out.Download(r.ctx, r.s, make([]float32, 4)), "not made by Join")
}

func TestTheVariableIsTheDefaultTimeout(t *testing.T) {
	r := onSimulated(t)
	id := must(NewID())(r)
	var wg sync.WaitGroup
	wg.Go(func() {
		other, err := Join(r.ctx, r.device(2), id, 1, 2, Timeout(patience))
		assert.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, other.Close()) })
	})
	t.Setenv("GPUSINK_TIMEOUT", "0.02")
	c := must(Join(r.ctx, r.dev, id, 0, 2))(r)
	wg.Wait()
	r.timesOut(c, "from the variable")
	assert.ErrorContains(t, c.Err(), "no progress for 20ms")
}

func TestWaitsEndOnAClockThatStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := onSimulated(t)
		_, err := Join(context.Background(), r.dev, must(NewID())(r), 0, 2, Timeout(time.Second))
		assert.ErrorIs(t, err, context.DeadlineExceeded)

		c, out := r.join(r.peers(1)[0], Timeout(time.Second)), cuda.Upload(r.s, filled(1, 4))
		AllReduce(c, r.s, out, out, Sum)
		assert.ErrorIs(t, c.Err(), context.DeadlineExceeded)
		assert.ErrorIs(t, r.dev.Shutdown(r.ctx), c.Err())
	})
}

func TestTimeBehindOtherWorkDoesNotCount(t *testing.T) {
	r, c, p, out := connected(t, Timeout(time.Second))
	release := r.hold(r.s)
	AllReduce(c, r.s, out, out, Sum)
	longer, cancel := context.WithTimeout(r.ctx, 1200*time.Millisecond)
	defer cancel()
	_ = as[*cuda.TimeoutError](t, r.s.Sync(longer))
	p.send("reduce 1 4")
	release()
	assert.Equal(t, filled(3, 4), r.download(out))
}

func TestAFailureReachesOnlyTheStreamsWithACollectiveUnfinished(t *testing.T) {
	r, c, p, out := connected(t)
	release := r.hold(r.s)
	unrelated := cuda.Upload(r.s, filled(7, 4))
	streams := make([]*cuda.Stream, mostLanes+4)
	outs := make([]*cuda.Buffer[float32], len(streams))
	for i := range streams {
		streams[i] = must(r.dev.NewStream())(r)
		outs[i] = cuda.Upload(streams[i], filled(1, 4))
		AllReduce(c, streams[i], outs[i], outs[i], Sum)
	}
	p.kill()
	for i, s := range streams {
		assert.ErrorIs(t, as[*cuda.MarkedError](t, outs[i].Download(r.ctx, s, make([]float32, 4))), c.Err())
	}
	release()
	assert.Equal(t, filled(7, 4), r.download(unrelated))
	assert.Equal(t, filled(1, 4), r.download(out))
}

func TestIdleStreamsAreLetGoEachTimeTheirNumberDoubles(t *testing.T) {
	r, c, _, _ := connected(t)
	passes := 0
	for range 20 * mostLanes {
		s, before := must(r.dev.NewStream())(r), c.busyLanes
		r.hold(s)
		c.Run(s, "nothing", func(uintptr, cuda.Native) int { return 0 })
		if c.busyLanes != before {
			passes++
		}
	}
	assert.Equal(t, 5, passes)
}

func TestACollectiveQueuedJustAfterAFailIsNotClean(t *testing.T) {
	for range 20 {
		t.Run("", func(t *testing.T) {
			r, c, _, out := connected(t)
			require.NoError(t, r.s.Sync(r.ctx))
			cause := errors.New("given up")
			r.s.Fail(cause)
			AllReduce(c, r.s, out, out, Sum)
			assert.ErrorIs(t, as[*cuda.MarkedError](t, out.Download(r.ctx, r.s, make([]float32, 4))), cause)
		})
	}
}

func TestCloseLetsUnfinishedCollectivesEnd(t *testing.T) {
	r, c, p, out := connected(t)
	AllReduce(c, r.s, out, out, Sum)
	require.NoError(t, c.Close())
	require.NoError(t, c.Close())
	AllReduce(c, r.s, cuda.AllocOn[float32](r.s, 4), out, Sum)
	assert.Equal(t, []string{""}, r.lib.freed(0))

	p.send("reduce 1 4")
	got := make([]float32, 4)
	err := out.Download(r.ctx, r.s, got)
	assert.True(t, cuda.ResultOK(err))
	_ = as[*cuda.ClosedError](t, err)
	assert.Equal(t, filled(3, 4), got)
	require.NoError(t, r.dev.Sync(r.ctx))
	assert.Equal(t, []string{"destroy"}, r.lib.freed(0))
}

// slowDestroy waits as freeing device memory does.
type slowDestroy struct {
	library
	gpuIdle chan struct{}
}

func (l slowDestroy) destroy(comm uintptr) result {
	<-l.gpuIdle
	return l.library.destroy(comm)
}

func TestCloseDoesNotWaitForTheRelease(t *testing.T) {
	r, c, _, _ := connected(t)
	slow := slowDestroy{c.lib, make(chan struct{})}
	c.lib = slow
	require.NoError(t, c.Close())
	close(slow.gpuIdle)
	require.NoError(t, r.dev.Sync(r.ctx))
	assert.Equal(t, []string{"destroy"}, r.lib.freed(0))
}

func TestACollectedCommunicatorIsReleased(t *testing.T) {
	r, _, _, _ := connected(t)
	require.NoError(t, finalizer.Collect(r.ctx))
	require.NoError(t, r.dev.Sync(r.ctx))
	assert.Equal(t, []string{"destroy"}, r.lib.freed(0))
}

func TestShutdownEndsACollectiveThatHangs(t *testing.T) {
	r, c, _, out := connected(t, Timeout(time.Second))
	AllReduce(c, r.s, out, out, Sum)
	assert.ErrorIs(t, as[*Error](t, r.dev.Shutdown(r.ctx)), context.DeadlineExceeded)
	assert.Equal(t, []string{"abort"}, r.lib.freed(0))
}

func TestABorrowedCommunicatorIsLeftToItsOwner(t *testing.T) {
	r, owner, p, out := connected(t)
	var aborts, dones atomic.Int32
	borrow := func(dev *cuda.Device) (*Comm, error) {
		return Borrow(dev, owner.handle, func() error { aborts.Add(1); return owner.abort() }, func() { dones.Add(1) })
	}
	_, err := borrow(r.device(3))
	assert.ErrorContains(t, err, "it is on device 0, not device 3")

	c := must(borrow(r.dev))(r)
	p.send("foreign")
	p.done()
	r.sum(c, p, 4)
	require.NoError(t, c.Close())
	require.NoError(t, r.dev.Sync(r.ctx))
	assert.Equal(t, []int32{0, 1}, []int32{aborts.Load(), dones.Load()})
	assert.Equal(t, []string{""}, r.lib.freed(0))

	c = must(borrow(r.dev))(r)
	p.kill()
	AllReduce(c, r.s, out, out, Sum)
	assert.Equal(t, 6, as[*Error](t, r.s.Sync(r.ctx)).Code)
	r.survives(c, out)
	assert.Equal(t, []int32{1, 2}, []int32{aborts.Load(), dones.Load()})
}

// Step 0 is where the ranks connect, so there the others wait inside their calls.
func TestAGroupsFailureEndsItsCollectives(t *testing.T) {
	const size = 3
	for failing := range size * 2 {
		t.Run("", func(t *testing.T) {
			r := onSimulated(t)
			streams := make([]*cuda.Stream, size)
			for rank := range streams {
				streams[rank] = must(r.device(rank + 1).NewStream())(r)
			}
			g := must(group.New(streams...))(r)
			comms, data := make([]*Comm, size), make([]*cuda.Buffer[float32], size)
			load := func() {
				id := must(NewID())(r)
				var wg sync.WaitGroup
				for rank, s := range streams {
					wg.Go(func() {
						var err error
						comms[rank], err = Join(r.ctx, s.Device(), id, rank, size)
						assert.NoError(t, err)
						data[rank] = cuda.Upload(s, filled(1, 4))
					})
				}
				wg.Wait()
			}
			cause := errors.New("no more input")
			run := func(failing int) error {
				for step := range 2 {
					_ = g.Step(r.ctx, step, func(_ context.Context, rank int, s *cuda.Stream) error {
						if step*size+rank == failing {
							return cause
						}
						AllReduce(comms[rank], s, data[rank], data[rank], Sum)
						return nil
					})
				}
				return g.Sync(r.ctx)
			}

			load()
			failure := as[*group.Error](t, run(failing))
			assert.Equal(t, []int{failing % size, failing / size}, []int{failure.Rank, failure.Step})
			assert.ErrorIs(t, failure, cause)

			load()
			err := g.Reset(r.ctx) // one rank may have seen another's abort before its own
			require.True(t, cuda.ResultOK(err), err)
			require.NoError(t, run(-1))
			assert.NoError(t, expectAll(r.ctx, streams[0], data[0], size*size))
		})
	}
}

func TestACollectedCommunicatorIsKeptUntilTheDeviceIsIdle(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"idle":     func(r *rig) { r.until("it is destroyed", func() bool { return r.lib.freed(0)[0] != "" }) },
		"shutdown": func(r *rig) { require.NoError(r, r.dev.Shutdown(r.ctx)) },
	} {
		t.Run(name, func(t *testing.T) {
			r, c, _, _ := connected(t)
			release, inner := r.hold(r.s), c.comm
			r.until("it is collected", func() bool { require.NoError(t, finalizer.Collect(r.ctx)); return inner.closed.Load() })
			assert.Empty(t, r.lib.freed(0)[0])
			release()
			end(r)
			assert.Equal(t, "destroy", r.lib.freed(0)[0])
		})
	}
}

func TestACollectiveFromInsideRunIsRefusedAndEndsTheCommunicator(t *testing.T) {
	r, c, _, out := connected(t)
	other := must(r.dev.NewStream())(r)
	c.Run(r.s, "mine", func(uintptr, cuda.Native) int { AllReduce(c, other, out, out, Sum); return 0 })
	assert.ErrorAs(t, other.Sync(r.ctx), new(*cuda.MisuseError))
	assert.ErrorContains(t, r.s.Sync(r.ctx), "it would wait for itself")
	r.until("it is aborted", func() bool { return r.lib.freed(0)[0] == "abort" })
}

func TestACollectiveFromInsideACapturedRunFailsOnlyTheCapture(t *testing.T) {
	r, c, _, out := connected(t)
	_, err := r.dev.Capture(r.ctx, func(s *cuda.Stream) error {
		c.Run(s, "mine", func(uintptr, cuda.Native) int { AllReduce(c, s, out, out, Sum); return 0 })
		return nil
	})
	assert.ErrorAs(t, err, new(*cuda.MisuseError))
	assert.NoError(t, c.Err())
}

func TestARunThatWaitsForAnotherGoroutinesCollectiveTimesOut(t *testing.T) {
	r := onSimulated(t)
	c := must(Join(r.ctx, r.dev, must(NewID())(r), 0, 1, Timeout(time.Second)))(r)
	other := must(r.dev.NewStream())(r)
	out := cuda.Upload(other, filled(1, 4))
	c.Run(r.s, "mine", func(uintptr, cuda.Native) int {
		var inner sync.WaitGroup
		inner.Go(func() { AllReduce(c, other, out, out, Sum) })
		inner.Wait()
		return 0
	})
	assert.ErrorIs(t, other.Sync(r.ctx), context.DeadlineExceeded)
	assert.Error(t, r.s.Sync(r.ctx))
}
