package nccl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// patience ends a test that hangs. No test depends on how long it is.
const patience = 35 * time.Second

// loopback lets two ranks share a GPU: NCCL takes them for two hosts.
func loopback(host string) []string {
	return []string{"NCCL_HOSTID=" + host, "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1", "NCCL_DEBUG=WARN"}
}

// rig is rank 0's device, simulated or real, with the test kernels and a stream.
type rig struct {
	*testing.T
	ctx context.Context
	lib *simulated // nil on hardware
	dev *cuda.Device
	mod *cuda.Module
	s   *cuda.Stream
	// short is a timeout that a test is going to reach, but a sound collective is not.
	short time.Duration
}

// everywhere runs a test on the simulated device, and in a process of its own on a
// real GPU, since NCCL reads its environment once.
func everywhere(t *testing.T, test func(*rig), env ...string) {
	t.Run("simulated", func(t *testing.T) { test(onSimulated(t)) })
	t.Run("gpu", func(t *testing.T) { onGPU(t, test, env...) })
}

func onSimulated(t *testing.T) *rig {
	sim := testgpu.New(testgpu.Config{Devices: 6})
	kernels.Register(sim)
	t.Cleanup(func() {
		sim.Close()
		assert.Empty(t, sim.Violations())
	})
	lib := newSimulated(t, sim)
	t.Cleanup(func() { close(lib.over) })
	return (&rig{T: t, lib: lib, short: time.Second}).open()
}

func onGPU(t *testing.T, test func(*rig), env ...string) {
	if os.Getenv(peerVariable) != "" {
		servePeerProcess()
	}
	hardware.Driver(t)
	if _, err := load(); err != nil {
		hardware.Missing(t, err.Error())
	}
	isolate.Run(t, func() {
		// A call into NCCL that hangs honours no context. The peers follow us out.
		time.AfterFunc(patience+5*time.Second, func() {
			_ = pprof.Lookup("goroutine").WriteTo(os.Stdout, 1)
			os.Exit(3)
		})
		test((&rig{T: t, short: 2 * time.Second}).open())
	}, append(loopback("survivor"), env...)...)
}

func (r *rig) open() *rig {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r.Cleanup(cancel)
	r.ctx = ctx
	r.dev = r.device(0)
	r.mod = must(r.dev.LoadModule(ctx, kernels.PTX))(r)
	r.s = must(r.dev.NewStream(cuda.Label("main")))(r)
	return r
}

func (r *rig) device(ordinal int) *cuda.Device {
	dev := must(cuda.Open(ordinal, cuda.DeviceOption(setup.With(func(c *setup.Device) {
		if r.lib != nil {
			c.Driver = graphDriver{r.lib.sim, r.lib}
		}
	}))))(r)
	r.Cleanup(func() {
		var timeout *cuda.TimeoutError
		err := dev.Shutdown(r.ctx)
		assert.False(r, errors.As(err, &timeout) || ordinal == 0 && dev.Err() == nil && err != nil, "at shutdown: %v", err)
	})
	return dev
}

func must[T any](v T, err error) func(*rig) T {
	return func(r *rig) T {
		r.Helper()
		require.NoError(r, err)
		return v
	}
}

func as[E error](t *testing.T, err error) (e E) {
	t.Helper()
	require.ErrorAs(t, err, &e)
	return e
}

// timed logs a measurement.
func (r *rig) timed(what string, start time.Time) {
	r.Helper()
	r.Logf("%s: %v", what, time.Since(start).Round(100*time.Microsecond))
}

// join makes a communicator of two, with p as rank 1.
func (r *rig) join(p *peer, options ...Option) *Comm {
	r.Helper()
	defer r.timed("join", time.Now())
	id := must(NewID())(r)
	p.send(fmt.Sprintf("join %x", id[:]))
	c := must(Join(r.ctx, r.dev, id, 0, 2, options...))(r)
	p.done()
	return c
}

// filled gives n copies of v.
func filled(v float32, n int) []float32 { return slices.Repeat([]float32{v}, n) }

// sum checks one all-reduce of n elements, which also connects the ranks.
func (r *rig) sum(c *Comm, p *peer, n int) {
	r.Helper()
	defer r.timed("all-reduce and download", time.Now())
	p.send(fmt.Sprint("reduce 1 ", n))
	out := cuda.AllocOn[float32](r.s, n)
	AllReduce(c, r.s, out, cuda.Upload(r.s, filled(1, n)), Sum)
	require.True(r, slices.Equal(filled(3, n), r.download(out)), "1 + 2 in every element")
	p.done()
}

func (r *rig) download(b *cuda.Buffer[float32]) []float32 {
	r.Helper()
	got := make([]float32, b.Len())
	require.NoError(r, b.Download(r.ctx, r.s, got))
	return got
}

// survives checks the aftermath of a failed collective that should have written out.
func (r *rig) survives(c *Comm, out *cuda.Buffer[float32]) {
	r.Helper()
	defer r.timed("abort, a kernel and the release", time.Now())
	err := out.Download(r.ctx, r.s, make([]float32, out.Len()))
	assert.False(r, cuda.ResultOK(err))
	assert.ErrorIs(r, as[*cuda.MarkedError](r.T, err), c.Err())
	assert.NoError(r, r.dev.Err())

	y := cuda.AllocOn[float32](r.s, 4)
	r.s.Launch(must(r.mod.Kernel("scale"))(r), cuda.Grid1D(4, 32), cuda.Upload(r.s, filled(2, 4)).In(), y.Out(),
		cuda.Value(float32(3)), cuda.Value(int32(4)))
	assert.Equal(r, filled(6, 4), r.download(y))
	require.NoError(r, c.Close())
	require.NoError(r, r.dev.Sync(r.ctx))
}

// until polls for something that has no other signal.
func (r *rig) until(what string, done func() bool) {
	r.Helper()
	for !done() {
		require.NoError(r, r.ctx.Err(), "waiting until %s", what)
		time.Sleep(200 * time.Microsecond)
	}
}
