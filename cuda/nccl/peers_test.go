package nccl

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
)

func TestCollectivesGiveTheRightValues(t *testing.T) {
	everywhere(t, func(r *rig) {
		p := r.peers(1)[0]
		c := r.join(p)
		assert.Equal(r, []int{0, 2}, []int{c.Rank(), c.Size()})
		r.sum(c, p, 1<<18)

		p.send("reduce 1 4")
		inPlace := cuda.Upload(r.s, filled(1, 4))
		AllReduce(c, r.s, inPlace, inPlace, Sum)
		assert.Equal(r, filled(3, 4), r.download(inPlace))
		p.done()

		for root := range 2 {
			p.send(fmt.Sprint("broadcast ", root))
			b := cuda.Upload(r.s, filled(1, 4))
			Broadcast(c, r.s, b, root)
			assert.Equal(r, filled(float32(root+1), 4), r.download(b))
			p.done()
		}

		p.send("foreign")
		p.done()
		p.send("reduce 1 4")
		raw, other := cuda.Upload(r.s, filled(1, 4)), must(r.dev.NewStream())(r)
		c.Run(other, "raw all-reduce", func(comm uintptr, n cuda.Native) int {
			return int(c.lib.allReduce(comm, n.Stream, raw.Addr(), raw.Addr(), 4, typeFloat32, Sum))
		}, raw.InOut())
		assert.Equal(r, filled(3, 4), r.download(raw), "read from another stream")
		p.done()
		if c.lib.version() >= launchesInBackground {
			assert.NotContains(r, c.lib.lastError(), "not in a group call", "a sound collective costs no warning")
		}

		defer r.timed("shutdown with a live communicator", time.Now())
		p.send("close")
		require.NoError(r, r.dev.Shutdown(r.ctx))
		p.done()
		if r.lib != nil {
			assert.Equal(r, []string{"destroy"}, r.lib.freed(0))
		}
	})
}

func TestTheThreadThatAGroupWasLeftOpenOnGoesOn(t *testing.T) {
	everywhere(t, func(r *rig) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		peers := r.peers(2)
		c, out := r.join(peers[0]), cuda.Upload(r.s, filled(1, 4))
		r.sum(c, peers[0], 4)
		c.Run(r.s, "half a group", func(comm uintptr, n cuda.Native) int {
			c.lib.groupStart()
			return int(c.lib.allReduce(comm, n.Stream, out.Addr(), out.Addr(), 4, typeFloat32, Sum))
		}, out.InOut())
		assert.ErrorIs(r, r.s.Sync(r.ctx), errOpenGroup)
		r.survives(c, out)
		r.sum(r.join(peers[1]), peers[1], 4)
	})
}

func TestTwoCommunicatorsShareAThread(t *testing.T) {
	everywhere(t, func(r *rig) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		peers := r.peers(2)
		comms := []*Comm{r.join(peers[0]), r.join(peers[1])}
		for i := range 6 {
			r.sum(comms[i%2], peers[i%2], 4)
		}
	})
}

// peerFailure checks that err is NCCL's own, and logs how long it took to come.
func (r *rig) peerFailure(c *Comm, when string, since time.Time, err error) {
	r.Helper()
	r.timed("MEASURED: from the peer's exit "+when+" to the error", since)
	r.Log(err)
	assert.ErrorIs(r, err, c.Err())
	failure := as[*Error](r.T, c.Err())
	assert.Contains(r, []int{2, 6}, failure.Code, "a system or a remote error")
	assert.Equal(r, "all-reduce as rank 0 of 2", failure.Op)
	assert.NotEmpty(r, failure.Message)
	assert.False(r, cuda.ResultOK(err))
}

// Each round starts by showing that a new communicator with a new peer works.
func TestTheSurvivorOfAPeersExitGoesOn(t *testing.T) {
	everywhere(t, func(r *rig) {
		const n = 1 << 18
		peers := r.peers(4)
		in := cuda.Upload(r.s, filled(1, n))
		var c *Comm
		round := func(p *peer, when string, exit func(reduce func()) time.Time) {
			c = r.join(p, Timeout(6*time.Second))
			r.sum(c, p, n)
			out := cuda.AllocOn[float32](r.s, n)
			since := exit(func() { AllReduce(c, r.s, out, in, Sum) })
			r.peerFailure(c, when, since, r.s.Sync(r.ctx))
			r.survives(c, out)
		}

		round(peers[0], "before a collective", func(reduce func()) time.Time {
			peers[0].kill()
			since := time.Now()
			reduce()
			return since
		})

		round(peers[1], "in the middle of a collective", func(reduce func()) time.Time {
			// The peer dies among its collectives, and would never make our last.
			peers[1].send(fmt.Sprint("reduce 40 ", n))
			first, _, _ := r.s.Progress().Read()
			for range 41 {
				reduce()
			}
			r.until("the ranks are at work", func() bool { _, ended, _ := r.s.Progress().Read(); return ended > first })
			since := time.Now()
			peers[1].kill()
			return since
		})

		round(peers[2], "with the stream full", func(reduce func()) time.Time {
			noop, queued := must(r.mod.Kernel("noop"))(r), make(chan struct{})
			r.s.Launch(noop, cuda.Grid1D(1, 1)) // loading it waits for running kernels
			require.NoError(r, r.s.Sync(r.ctx))
			go func() {
				defer close(queued)
				for range mostUnfinished / 2 { // Each has a verdict.
					reduce()
				}
				for range 300 {
					r.s.Launch(noop, cuda.Grid1D(1, 1))
				}
			}()
			r.until("the stream is full", func() bool { return r.dev.Stats().Unfinished >= 256 || c.Err() != nil })
			since := time.Now()
			peers[2].kill()
			<-queued
			return since
		})

		round(peers[3], "with too many collectives queued", func(reduce func()) time.Time {
			require.NoError(r, r.s.Sync(r.ctx))
			queued := make(chan struct{})
			go func() {
				defer close(queued)
				for range mostUnfinished + 1 {
					reduce()
				}
			}()
			r.until("a collective waits", func() bool { return r.dev.Stats().Unfinished > mostUnfinished || c.Err() != nil })
			since := time.Now()
			peers[3].kill()
			<-queued
			return since
		})
	})
}

func (r *rig) timesOut(c *Comm, when string) {
	r.Helper()
	start, out := time.Now(), cuda.Upload(r.s, filled(1, 4))
	AllReduce(c, r.s, out, out, Sum)
	err := r.s.Sync(r.ctx)
	r.timed(fmt.Sprintf("a timeout of %v %s", r.short, when), start)
	r.Log(err)
	require.NoError(r, r.ctx.Err())
	assert.ErrorIs(r, as[*Error](r.T, err), context.DeadlineExceeded)
	assert.ErrorContains(r, err, "GPUSINK_TIMEOUT")
	r.survives(c, out)
}

func TestAPeerThatNeverCallsGivesATimeout(t *testing.T) {
	everywhere(t, func(r *rig) {
		peers := r.peers(2)
		r.timesOut(r.join(peers[0], Timeout(r.short)), "in the first collective")

		c := r.join(peers[1], Timeout(r.short))
		r.sum(c, peers[1], 4)
		r.timesOut(c, "in a later collective")
	})
}

func TestAPeerThatNeverJoinsGivesATimeout(t *testing.T) {
	everywhere(t, func(r *rig) {
		start := time.Now()
		_, err := Join(context.Background(), r.dev, must(NewID())(r), 0, 2, Timeout(r.short))
		r.timed(fmt.Sprint("a join with a timeout of ", r.short), start)
		r.Log(err)
		assert.ErrorIs(r, err, context.DeadlineExceeded)
		assert.Equal(r, "join as rank 0 of 2", as[*Error](r.T, err).Op)

		// The attempt holds the device until NCCL's abort has joined its thread.
		defer r.timed("the abort and the shutdown", time.Now())
		require.NoError(r, r.dev.Shutdown(r.ctx))
		if r.lib != nil {
			assert.Equal(r, []string{"abort"}, r.lib.freed(0))
		}
	})
}

// NCCL connects in the first collective, and keeps trying a peer that refuses.
func TestAPeerThatExitsBeforeTheRanksConnectFailsTheCollective(t *testing.T) {
	everywhere(t, func(r *rig) {
		p := r.peers(1)[0]
		c, out := r.join(p, Timeout(r.short)), cuda.Upload(r.s, filled(1, 4))
		p.kill()
		since := time.Now()
		AllReduce(c, r.s, out, out, Sum)
		err := r.s.Sync(r.ctx)
		r.timed("MEASURED: from the peer's exit before the first collective to the error", since)
		r.Log(err)
		assert.Same(r, c.Err(), as[*Error](r.T, err))
		r.survives(c, out)
	})
}

func TestConnectingInJoinShowsAnExitBeforeTheFirstCollective(t *testing.T) {
	onGPU(t, func(r *rig) {
		p := r.peers(1)[0]
		c, out := r.join(p, Timeout(6*time.Second)), cuda.Upload(r.s, filled(1, 4))
		p.kill()
		since := time.Now()
		AllReduce(c, r.s, out, out, Sum)
		r.peerFailure(c, "before the first collective", since, r.s.Sync(r.ctx))
		r.survives(c, out)
	}, "NCCL_RUNTIME_CONNECT=0")
}

func TestAPoisonedDeviceDoesNotHang(t *testing.T) {
	hardware.TakeTurn(t)
	everywhere(t, func(r *rig) {
		p := r.peers(1)[0]
		c := r.join(p)
		r.sum(c, p, 4)
		out := cuda.Upload(r.s, filled(1, 4))
		r.s.Launch(must(r.mod.Kernel("store"))(r), cuda.Grid1D(1, 1), cuda.Value(uint64(16)))
		defer r.timed("from the fault to the end of the shutdown", time.Now())
		AllReduce(c, r.s, out, out, Sum)
		_ = as[*cuda.PoisonedError](r.T, r.s.Sync(r.ctx))
		AllReduce(c, r.s, out, out, Sum)
		assert.Error(r, c.Err())
		assert.NoError(r, c.Close())
		err := r.dev.Shutdown(r.ctx)
		_ = as[*cuda.PoisonedError](r.T, err)
		assert.NotErrorIs(r, err, context.DeadlineExceeded)
	})
}
