package nccl

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
)

// captureSums captures two all-reduces, so that out is twice the sum of the ranks' inputs.
func captureSums(ctx context.Context, c *Comm, dev *cuda.Device, out, in *cuda.Buffer[float32]) (*cuda.Graph, error) {
	return dev.Capture(ctx, func(s *cuda.Stream) error {
		once := cuda.AllocOn[float32](s, in.Len())
		AllReduce(c, s, once, in, Sum)
		AllReduce(c, s, out, once, Sum)
		return nil
	}, cuda.Label("sums"))
}

// graphRig is two ranks that have each captured their sums. The peer's input is all 2.
type graphRig struct {
	*rig
	p       *peer
	c       *Comm
	g       *cuda.Graph
	in, out *cuda.Buffer[float32]
}

func (r *rig) captured(n int, options ...Option) *graphRig {
	x := &graphRig{rig: r, p: r.peers(1)[0], in: cuda.Upload(r.s, filled(1, n)), out: cuda.AllocOn[float32](r.s, n)}
	x.c = r.join(x.p, options...)
	x.p.send(fmt.Sprint("capture ", n))
	x.g = must(captureSums(r.ctx, x.c, r.dev, x.out, x.in))(r)
	x.p.done()
	x.replays(r.s, 1, 1)
	return x
}

// replays checks so many replays on both ranks, with this rank's input all value.
func (x *graphRig) replays(s *cuda.Stream, times, value int) {
	x.Helper()
	want := 2 * (value + 2)
	x.p.send(fmt.Sprint("replay ", times, " ", want))
	x.in.Fill(s, float32(value))
	for range times {
		s.Replay(x.g)
	}
	require.True(x, slices.Equal(filled(float32(want), x.out.Len()), x.download(x.out)), "%d in every element", want)
	x.p.done()
}

// aborted checks that the communicator's abort ends, though the test still has the graph open.
func (x *graphRig) aborted() {
	x.Helper()
	x.until("the abort has returned", func() bool {
		if !x.c.calls.TryLock() {
			return false
		}
		defer x.c.calls.Unlock()
		return x.c.handle == 0
	})
	x.freedBy("abort")
	x.s.Replay(x.g)
	assert.ErrorContains(x, x.s.Sync(x.ctx), `graph "sums" is closed`)
	require.NoError(x, x.c.Close())
	require.NoError(x, x.dev.Sync(x.ctx))
	require.NoError(x, x.g.Close())
}

func (x *graphRig) freedBy(how string) {
	x.Helper()
	if x.lib != nil {
		assert.Equal(x, []string{how}, x.lib.freed(0))
		assert.Equal(x, how != "", x.lib.gone())
	}
}

func TestReplaysGiveTheRightSums(t *testing.T) {
	everywhere(t, func(r *rig) {
		x := r.captured(1 << 12)
		x.replays(r.s, mostUnfinished+10, 5)
		r.sum(x.c, x.p, 4)
		x.replays(must(r.dev.NewStream())(r), 3, 7)
		assert.NoError(r, x.c.Err())
	})
}

func TestAPeersExitFailsAnUnfinishedReplay(t *testing.T) {
	everywhere(t, func(r *rig) {
		x := r.captured(1<<18, Timeout(6*time.Second))
		copied := cuda.AllocOn[float32](r.s, x.out.Len())
		r.s.Replay(x.g)
		cuda.Copy(r.s, copied, x.out)
		since := time.Now()
		x.p.kill()
		err := r.s.Sync(r.ctx)
		r.timed("MEASURED: from the peer's exit during a replay to the error", since)
		failure := as[*Error](r.T, err)
		assert.Contains(r, []int{2, 6}, failure.Code, "a system or a remote error")
		assert.Equal(r, "all-reduce in a graph as rank 0 of 2", failure.Op)
		for _, b := range []*cuda.Buffer[float32]{x.out, copied} {
			assert.ErrorIs(r, as[*cuda.MarkedError](r.T, b.Download(r.ctx, r.s, make([]float32, b.Len()))), x.c.Err())
		}
		assert.Equal(r, float32(1), r.download(x.in)[0], "an input is never marked")
		x.aborted()
	})
}

func TestAPeerThatNeverReplaysGivesATimeout(t *testing.T) {
	everywhere(t, func(r *rig) {
		x := r.captured(4, Timeout(r.short))
		r.s.Replay(x.g)
		assert.ErrorIs(r, as[*Error](r.T, r.s.Sync(r.ctx)), context.DeadlineExceeded)
		require.NoError(r, r.ctx.Err())
		x.aborted()
	})
}

func TestASkippedReplayAbortsTheCommunicator(t *testing.T) {
	everywhere(t, func(r *rig) {
		x := r.captured(4)
		r.s.Launch(must(r.mod.Kernel("store"))(r), cuda.Grid{}, x.in.Out())
		r.s.Replay(x.g)
		assert.ErrorIs(r, x.c.Err(), errSkipped)
		assert.Error(r, r.s.Sync(r.ctx))
		assert.False(r, cuda.ResultOK(x.out.Download(r.ctx, r.s, make([]float32, 4))))
		require.NoError(r, x.in.ClearMark())
		x.aborted()
	})
}

func TestAFailedCollectiveOutsideAGraphClosesTheGraph(t *testing.T) {
	everywhere(t, func(r *rig) {
		x := r.captured(4)
		// This abort is made inside the call, on the caller's own thread.
		x.c.Run(r.s, "refused", func(uintptr, cuda.Native) int { return int(invalidUsage) })
		assert.Same(r, x.c.Err(), as[*Error](r.T, r.s.Sync(r.ctx)))
		x.aborted()
	})
}

// The abort holds the stream's queue while it waits for the graph, and so for the replay.
func TestAFailedCollectiveBehindAnUnfinishedReplayEndsBoth(t *testing.T) {
	for _, blame := range []string{"on", "off"} {
		t.Run("blame "+blame, func(t *testing.T) {
			t.Setenv("GPUSINK_BLAME", blame)
			everywhere(t, func(r *rig) {
				x := r.captured(4)
				r.s.Replay(x.g)
				x.c.queue(r.s, collective{name: "refused", mistake: func() error { return nil }, call: func(uintptr, cuda.Native) int { return int(invalidUsage) }})
				assert.ErrorIs(r, r.s.Sync(r.ctx), x.c.Err())
				assert.ErrorIs(r, as[*cuda.MarkedError](r.T, x.out.Download(r.ctx, r.s, make([]float32, 4))), x.c.Err())
				x.aborted()
			})
		})
	}
}

func TestAMistakeInACaptureSparesTheCommunicator(t *testing.T) {
	everywhere(t, func(r *rig) {
		x := r.captured(4)
		_, err := r.dev.Capture(r.ctx, func(s *cuda.Stream) error {
			AllReduce(x.c, s, x.out, x.in, Op(99))
			return nil
		})
		assert.ErrorContains(r, err, `call "all-reduce", from nccl/graph_test.go:`)
		assert.ErrorContains(r, err, "there is no reduction 99")
		x.replays(r.s, 1, 3)
	})
}

func TestAFailureDuringACaptureEndsTheCommunicatorAndItsGraphs(t *testing.T) {
	r := onSimulated(t)
	x := r.captured(4)
	_, err := r.dev.Capture(r.ctx, func(s *cuda.Stream) error {
		AllReduce(x.c, s, x.out, x.in, Sum)
		x.c.Run(s, "refused", func(uintptr, cuda.Native) int { return int(invalidUsage) })
		return nil
	})
	require.Error(t, x.c.Err())
	assert.ErrorIs(t, err, x.c.Err())
	x.aborted()
}

func TestACommunicatorIsDestroyedAfterItsGraphs(t *testing.T) {
	for name, end := range map[string]func(*graphRig){
		"the graph is closed first": func(x *graphRig) {
			require.NoError(x, x.g.Close())
			x.p.send("close")
			require.NoError(x, x.c.Close())
			require.NoError(x, x.dev.Sync(x.ctx))
		},
		"the communicator is closed first": func(x *graphRig) {
			require.NoError(x, x.c.Close())
			x.s.Replay(x.g)
			assert.ErrorContains(x, x.dev.Sync(x.ctx), `"NCCL rank 0 of 2" is closed`)
			x.freedBy("")
			x.p.send("close")
			require.NoError(x, x.g.Close())
			require.NoError(x, x.dev.Sync(x.ctx))
		},
		"both are collected": func(x *graphRig) {
			x.p.send("close")
			x.c, x.g = nil, nil
			require.NoError(x, finalizer.Collect(x.ctx))
			require.NoError(x, x.dev.Sync(x.ctx))
		},
		"the device shuts down under a replay": func(x *graphRig) {
			x.s.Replay(x.g)
			x.p.send("replay 1 6")
			x.p.send("close")
			require.NoError(x, x.dev.Shutdown(x.ctx))
			x.p.done()
		},
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r *rig) {
				x := r.captured(4)
				end(x)
				x.p.done()
				x.freedBy("destroy")
				runtime.KeepAlive(x)
			})
		})
	}
}

func TestReplaysOnManyStreamsKeepFewLanes(t *testing.T) {
	r := onSimulated(t)
	x := r.captured(4)
	for range 4 * mostLanes {
		s := must(r.dev.NewStream())(r)
		x.replays(s, 1, 1)
		require.NoError(t, s.Sync(r.ctx))
		require.NoError(t, s.Close())
	}
	x.c.mu.Lock()
	defer x.c.mu.Unlock()
	assert.LessOrEqual(t, len(x.c.lanes), mostLanes+1)
}

func TestACommunicatorForgetsTheGraphsThatAreGone(t *testing.T) {
	r := onSimulated(t)
	x := r.captured(4)
	for range 3 {
		require.NoError(t, must(captureSums(r.ctx, x.c, r.dev, x.out, x.in))(r).Close())
	}
	r.until("only the live graph is known", func() bool {
		runtime.GC()
		x.c.mu.Lock()
		defer x.c.mu.Unlock()
		return len(x.c.graphs) == 1
	})
	x.c.abandon(errSkipped)
	x.aborted()
}

// A dead device destroys no graph, so NCCL's abort may never return.
func TestAPoisonedDeviceWithAGraphDoesNotHang(t *testing.T) {
	hardware.TakeTurn(t)
	everywhere(t, func(r *rig) {
		x := r.captured(4)
		r.s.Launch(must(r.mod.Kernel("store"))(r), cuda.Grid1D(1, 1), cuda.Value(uint64(16)))
		r.s.Replay(x.g)
		_ = as[*cuda.PoisonedError](r.T, r.s.Sync(r.ctx))
		err := r.dev.Shutdown(r.ctx)
		_ = as[*cuda.PoisonedError](r.T, err)
		require.NoError(r, r.ctx.Err())
		if r.lib != nil {
			r.until("the peers can hear of it", func() bool { return r.lib.freed(0)[0] == "abort" })
		}
		runtime.KeepAlive(x)
	})
}
