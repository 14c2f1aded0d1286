package nccl

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

const peerFailed = "rank 0 sent data from work that failed there"

// lookup gives a function that fills four elements with 1, and fails a check if one of ids is not 0.
func (r *rig) lookup() func(s *cuda.Stream, out *cuda.Buffer[float32], ids *cuda.Buffer[int32]) {
	embed, table := must(must(r.dev.LoadModule(r.ctx, kernels.ChecksPTX))(r).Kernel("embed"))(r), cuda.Upload(r.s, filled(1, 1))
	return func(s *cuda.Stream, out *cuda.Buffer[float32], ids *cuda.Buffer[int32]) {
		s.Launch(embed, cuda.Grid1D(4, 32), cuda.Check(), ids.In(), table.In(), cuda.Value(int32(1)), out.Out(), cuda.Value(int32(4)))
	}
}

func TestAPeerHearsOfACheckThatFailsWithTheCollectiveQueued(t *testing.T) {
	r, c, p, x := connected(t)
	lookup := r.lookup()
	release := r.hold(r.s)
	lookup(r.s, x, cuda.Upload(r.s, []int32{0, 7, 0, 0}))
	AllReduce(c, r.s, x, x, Sum)
	p.send("reduce 1 4")
	release()
	assert.Contains(t, <-p.replies, peerFailed)
	assert.ErrorContains(t, r.s.Sync(r.ctx), "token 7")
	r.sum(c, p, 4)
}

func TestAPeerHearsOfACheckThatFailsInAReplay(t *testing.T) {
	everywhere(t, func(r *rig) {
		p := r.peers(1)[0]
		c, lookup := r.join(p), r.lookup()
		ids, in, out := cuda.Upload(r.s, make([]int32, 4)), cuda.AllocOn[float32](r.s, 4), cuda.AllocOn[float32](r.s, 4)
		p.send("capture 4")
		g := must(r.dev.Capture(r.ctx, func(s *cuda.Stream) error {
			lookup(s, in, ids)
			AllReduce(c, s, in, in, Sum)
			AllReduce(c, s, out, in, Sum)
			return nil
		}))(r)
		p.done()
		for _, id := range []int32{0, 7, 0} {
			ids.Fill(r.s, id)
			r.s.Replay(g)
			p.send("replay 1 6")
			if err := r.s.Sync(r.ctx); id == 0 {
				require.NoError(r, err)
				p.done()
			} else {
				assert.ErrorContains(r, err, "token 7")
				assert.Contains(r, <-p.replies, peerFailed)
			}
		}
	})
}

func TestTheUsersOwnCallSendsNothingThatACheckFails(t *testing.T) {
	r, c, _, x := connected(t)
	r.lookup()(r.s, x, cuda.Upload(r.s, []int32{0, 7, 0, 0}))
	c.Run(r.s, "send", func(uintptr, cuda.Native) int { t.Error("it was sent"); return 0 }, x.In())
	assert.ErrorContains(t, r.s.Sync(r.ctx), "token 7")
	assert.ErrorIs(t, c.Err(), errSkipped)
	_ = r.dev.Sync(r.ctx) // It repeats the communicator's end.
}

func TestTheUsersOwnCallCannotBeCapturedBehindACheck(t *testing.T) {
	r, c, _, x := connected(t)
	lookup, ids := r.lookup(), cuda.Upload(r.s, make([]int32, 4))
	_, err := r.dev.Capture(r.ctx, func(s *cuda.Stream) error {
		lookup(s, x, ids)
		c.Run(s, "send", func(comm uintptr, n cuda.Native) int { return reduceInto(c, x, comm, n) }, x.InOut())
		return nil
	})
	assert.ErrorContains(t, err, "the peers could not be told")
	assert.NoError(t, c.Err())
}

// pair joins two streams, and connects them.
func (r *rig) pair(streams ...*cuda.Stream) (comms [2]*Comm) {
	id := must(NewID())(r)
	var wg sync.WaitGroup
	for rank, s := range streams {
		wg.Go(func() {
			comms[rank] = must(Join(r.ctx, s.Device(), id, rank, 2))(r)
			b := cuda.Upload(s, filled(1, 4))
			AllReduce(comms[rank], s, b, b, Sum)
			assert.NoError(r, s.Sync(r.ctx))
		})
	}
	wg.Wait()
	return comms
}

func TestAVerdictIsPassedOnThroughASecondCommunicator(t *testing.T) {
	r := onSimulated(t)
	middle, far := must(r.device(1).NewStream())(r), must(r.device(2).NewStream())(r)
	inner, outer := r.pair(r.s, middle), r.pair(middle, far)
	lookup, ids := r.lookup(), cuda.Upload(r.s, []int32{0, 7, 0, 0})
	sums := map[*cuda.Stream]*cuda.Buffer[float32]{}
	for s, comms := range map[*cuda.Stream][]*Comm{r.s: {inner[0]}, middle: {inner[1], outer[0], outer[0]}, far: {outer[1], outer[1]}} {
		b := cuda.Upload(s, filled(1, 4))
		sums[s] = b
		s.Replay(must(s.Device().Capture(r.ctx, func(c *cuda.Stream) error {
			if s == r.s {
				lookup(c, b, ids)
			}
			for _, comm := range comms {
				AllReduce(comm, c, b, b, Sum)
			}
			return nil
		}))(r))
	}
	for s, b := range sums {
		assert.ErrorAs(t, b.Download(r.ctx, s, make([]float32, 4)), new(*cuda.MarkedError))
	}
}

func TestAGraphThatAlternatesBetweenCommunicatorsIsRefused(t *testing.T) {
	r := onSimulated(t)
	first, second := r.pair(r.s, must(r.device(1).NewStream())(r))[0], r.pair(r.s, must(r.device(2).NewStream())(r))[0]
	b := cuda.Upload(r.s, filled(1, 4))
	for _, comms := range [][]*Comm{{first, second, first}, {first, second, first, first}} {
		_, err := r.s.Device().Capture(r.ctx, func(c *cuda.Stream) error {
			for _, comm := range comms {
				AllReduce(comm, c, b, b, Sum)
			}
			return nil
		})
		assert.ErrorContains(t, err, "both before and after another communicator")
	}
}

func TestTheUsersOwnCallDoesNotPassOnABadSum(t *testing.T) {
	r := onSimulated(t)
	peer := must(r.device(1).NewStream())(r)
	c, lookup := r.pair(r.s, peer), r.lookup()
	x, y := cuda.Upload(r.s, filled(1, 4)), cuda.Upload(peer, filled(2, 4))
	release := r.hold(r.s)
	lookup(r.s, x, cuda.Upload(r.s, []int32{0, 7, 0, 0}))
	AllReduce(c[0], r.s, x, x, Sum)
	AllReduce(c[1], peer, y, y, Sum)
	go release()
	c[1].Run(peer, "send", func(uintptr, cuda.Native) int { t.Error("it was sent"); return 0 }, y.In())
	assert.ErrorContains(t, peer.Sync(r.ctx), peerFailed)
	assert.ErrorContains(t, r.s.Sync(r.ctx), "token 7")
	_ = peer.Device().Sync(r.ctx) // It repeats the communicator's end.
}
