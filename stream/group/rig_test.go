package group_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/group"
)

// patience ends a test that hangs. No test depends on how long it is.
const patience = time.Minute

var (
	one      = cuda.Grid1D(1, 1)
	errCause = errors.New("the cause")
)

// rig is a group on simulated devices. Each rank has a buffer, and a link that stands
// for a communicator: a kernel that waits on it ends only when it is aborted.
type rig struct {
	*testing.T
	ctx   context.Context
	sim   *testgpu.Driver
	g     *group.Group[*cuda.Stream]
	ranks []*rank

	mu     sync.Mutex
	bodies []func(*testgpu.Call)
}

type rank struct {
	s       *cuda.Stream
	kernel  *cuda.Kernel
	out     *cuda.Buffer[int32]
	broken  atomic.Bool
	aborted chan struct{}
}

func using(drv driver.Driver) cuda.DeviceOption { return cuda.DeviceOption(setup.WithDriver(drv)) }

func newRig(t *testing.T, ordinals []int, options ...cuda.DeviceOption) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	r := &rig{T: t, ctx: ctx, sim: testgpu.New(testgpu.Config{Devices: 3})}
	r.sim.Register("late_store", func(c *testgpu.Call) {
		r.mu.Lock()
		body := r.bodies[testgpu.Arg[uint64](c, 1)]
		r.mu.Unlock()
		body(c)
	})
	t.Cleanup(func() {
		r.sim.Close()
		assert.Empty(t, r.sim.Violations())
	})
	var streams []*cuda.Stream
	for _, dev := range must(cuda.Place(ordinals, append(options, using(r.sim))...))(t) {
		k := &rank{s: must(dev.NewStream())(t)}
		k.kernel = must(must(dev.LoadModule(ctx, kernels.PTX))(t).Kernel("late_store"))(t)
		k.out = cuda.Upload(k.s, []int32{0})
		require.NoError(t, k.s.Sync(ctx))
		r.ranks, streams = append(r.ranks, k), append(streams, k.s)
	}
	r.g = must(group.New(streams...))(t)
	r.load()
	require.NoError(t, r.g.Sync(ctx))
	return r
}

// load gives each rank its state and a new link.
func (r *rig) load() {
	for _, k := range r.ranks {
		k.out.Upload(k.s, []int32{0})
		k.broken.Store(false)
		aborted := make(chan struct{})
		k.aborted = aborted
		must(k.s.Watch(stream.Source{
			Name: "the link",
			Poll: func() error {
				if k.broken.Load() {
					return errCause
				}
				return nil
			},
			Abort: func(error) error { close(aborted); return nil },
		}))(r.T)
	}
}

// launch queues a kernel that runs body and then adds 1 to the rank's buffer.
func (r *rig) launch(rank int, body func(*testgpu.Call)) { r.launchOn(r.ranks[rank].s, rank, body) }

func (r *rig) launchOn(s *cuda.Stream, rank int, body func(*testgpu.Call)) {
	r.mu.Lock()
	n := len(r.bodies)
	r.bodies = append(r.bodies, func(c *testgpu.Call) {
		if body != nil {
			body(c)
		}
		testgpu.Slice[int32](c, 0, 1)[0]++
	})
	r.mu.Unlock()
	k := r.ranks[rank]
	s.Launch(k.kernel, one, k.out.InOut(), cuda.Value(uint64(n)))
}

func block(until <-chan struct{}) func(*testgpu.Call) {
	return func(c *testgpu.Call) {
		select {
		case <-until:
		case <-c.Done():
		}
	}
}

// stall queues a kernel that waits for a peer that never comes.
func (r *rig) stall(rank int) { r.launch(rank, block(r.ranks[rank].aborted)) }

func (r *rig) step(n int, fn func(rank int) error) error {
	return r.g.Step(r.ctx, n, func(_ context.Context, rank int, _ *cuda.Stream) error { return fn(rank) })
}

func (r *rig) read(rank int) (int32, error) {
	got, k := []int32{0}, r.ranks[rank]
	err := k.out.Download(r.ctx, k.s, got)
	return got[0], err
}

// recovers checks that the group works again after a load and a Reset.
func (r *rig) recovers() {
	r.Helper()
	r.load()
	require.NoError(r, r.g.Reset(r.ctx))
	require.NoError(r, r.step(0, func(rank int) error { r.launch(rank, nil); return nil }))
	require.NoError(r, r.g.Sync(r.ctx))
	for rank := range r.ranks {
		assert.EqualValues(r, 1, must(r.read(rank))(r.T))
	}
}

func (r *rig) await(what string, ch <-chan struct{}) {
	r.Helper()
	select {
	case <-ch:
	case <-r.ctx.Done():
		require.FailNow(r, "waiting until "+what)
	}
}

// until polls for something that has no other signal.
func (r *rig) until(what string, done func() bool) {
	r.Helper()
	for !done() {
		require.NoError(r, r.ctx.Err(), "waiting until %s", what)
		time.Sleep(200 * time.Microsecond)
	}
}

// soon is a context whose deadline passes during a wait that cannot end.
func (r *rig) soon() context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
	r.Cleanup(cancel)
	return ctx
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return v
	}
}

func as[E error](t *testing.T, err error) (e E) {
	t.Helper()
	require.ErrorAs(t, err, &e)
	return e
}

func failedAt(t *testing.T, err error, rank, step int) *group.Error {
	t.Helper()
	e := as[*group.Error](t, err)
	assert.Equal(t, []int{rank, step}, []int{e.Rank, e.Step}, "the rank and the step of: %v", err)
	assert.False(t, stream.ResultOK(err))
	return e
}
