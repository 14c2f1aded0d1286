package cuda_test

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

func TestManyReplaysOfALongGraphFitBehindASlowKernel(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.skipIfSanitized(fillsQueue)
		noop := r.kernel("noop")
		words := r.faults.Calls(testgpu.OpStreamWriteValue32)
		g := r.capture(func(s *cuda.Stream) {
			for range 2000 {
				s.Launch(noop, one)
			}
		})
		assert.Equal(r, words, r.faults.Calls(testgpu.OpStreamWriteValue32))
		assert.Equal(r, 2000/16, r.faults.Calls(testgpu.OpWriterLaunch))
		release := r.hold(r.s)
		for range 20 {
			r.s.Replay(g)
		}
		release()
		r.sync(r.s)
	})
}

func TestReplaysKeepTheirDeadlineWhateverTheirPieces(t *testing.T) {
	for name, piece := range map[string]func(*rig, *cuda.Stream, *cuda.Buffer[float32]){
		"kernels":     func(r *rig, s *cuda.Stream, _ *cuda.Buffer[float32]) { s.Launch(r.kernel("noop"), one) },
		"fills":       func(_ *rig, s *cuda.Stream, b *cuda.Buffer[float32]) { b.Fill(s, 1) },
		"cooperative": func(r *rig, s *cuda.Stream, _ *cuda.Buffer[float32]) { s.Launch(r.kernel("noop"), team(2, 0, true)) },
		"library": func(r *rig, s *cuda.Stream, b *cuda.Buffer[float32]) {
			s.Run("library", func(n cuda.Native) error {
				r.ok(r.base.MemsetAsync(driver.Ptr(b.Addr()), 0, 4, 4, driver.Stream(n.Stream)))
				return nil
			}, b.Out())
		},
		"uploads": func(_ *rig, s *cuda.Stream, b *cuda.Buffer[float32]) { b.Upload(s, ramp(4)) },
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(r *rig) {
				r.skipIfSanitized(fillsQueue)
				b := cuda.Upload(r.s, ramp(4))
				g := r.capture(func(s *cuda.Stream) {
					for range 50 {
						piece(r, s, b)
						s.Launch(r.kernel("noop"), one)
					}
				})
				release := r.hold(r.s)
				hurried := r.s.WithContext(soon(r))
				for range 400 {
					hurried.Replay(g)
				}
				require.NoError(r, r.ctx.Err(), "a replay stayed in the driver until the kernel gave up")
				release()
				is[*cuda.WorkError](r, r.s.Sync(r.ctx))
			})
		})
	}
}

func TestAGraphStillTellsItsProgressWithNoCompilerForPTX(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	r.faults.Add(testgpu.Rule{Ops: []testgpu.Op{testgpu.OpWriterLoad}, Code: driver.JITCompilerNotFound})
	dev := r.device(0)
	k := must(must(dev.LoadModule(r.ctx, kernels.PTX))(r).Kernel("store"))(r)
	b := must(cuda.Alloc[int32](r.ctx, dev, 1))(r)
	g := must(dev.Capture(r.ctx, func(s *cuda.Stream) error {
		for range 40 {
			s.Launch(k, one, b.Out())
		}
		s.Launch(k, one, cuda.Value(uint64(16)))
		return nil
	}))(r)
	s := must(dev.NewStream())(r)
	s.Replay(g)
	pieces := as[*cuda.PoisonedError](t, s.Sync(r.ctx)).Suspects[0].Pieces
	require.Len(t, pieces, 9)
	assert.EqualValues(t, 33, pieces[0].Launch)
	r.dirty = true
}

func TestCollectedReleasesWaitForTheEndOfEveryCapture(t *testing.T) {
	everywhere(t, func(r *rig) {
		var released atomic.Int32
		release := func() error { released.Add(1); return nil }
		peer := r.device(0)
		noop := r.kernel("noop")
		r.capture(func(s *cuda.Stream) {
			s.Launch(noop, one)
			must(r.dev.Attach(release))(r)
			must(peer.Attach(release))(r)
			r.collect()
			r.capture(func(inner *cuda.Stream) { inner.Launch(noop, one) })
			synced := make(chan error)
			go func() { synced <- errors.Join(r.dev.Sync(r.ctx), peer.Sync(r.ctx)) }()
			require.NoError(r, <-synced)
			assert.Zero(r, released.Load())
		})
		require.NoError(r, errors.Join(r.dev.Sync(r.ctx), peer.Sync(r.ctx)))
		assert.EqualValues(r, 2, released.Load())
	})
}

func TestAReleaseThatWasPutOffStillReportsAndStillRunsAtShutdown(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	failure, peer := errors.New("no good"), r.device(0)
	fail := func() error { return failure }
	r.capture(func(s *cuda.Stream) {
		s.Launch(r.kernel("noop"), one)
		must(r.dev.Attach(fail, cuda.Label("blas")))(r)
		must(peer.Attach(fail))(r)
		r.collect()
		assert.ErrorIs(t, peer.Shutdown(r.ctx), failure)
	})
	err := r.dev.Sync(r.ctx)
	assert.ErrorIs(t, err, failure)
	assert.ErrorContains(t, err, `handle "blas"`)
}

// Its caller may go on to free what the release needs.
func TestACloseIsNotPutOffByACapture(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	h := must(r.dev.Attach(func() error { return assert.AnError }))(r)
	r.capture(func(s *cuda.Stream) {
		s.Launch(r.kernel("noop"), one)
		assert.ErrorIs(t, h.Close(), assert.AnError)
	})
}

func TestACaptureWaitsForARunningReleaseButNotForEver(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	running, end := make(chan struct{}), make(chan struct{})
	h := must(r.dev.Attach(func() error { close(running); <-end; return nil }))(r)
	closed := make(chan error)
	go func() { closed <- h.Close() }()
	<-running
	ctx := soon(r)
	_, err := r.dev.Capture(ctx, func(s *cuda.Stream) error {
		assert.Error(t, ctx.Err(), "it began beside the release")
		return nil
	})
	require.Error(t, err)
	r.capture(func(s *cuda.Stream) { s.Launch(r.kernel("noop"), one) })
	close(end)
	assert.NoError(t, <-closed)
}

// allocatingGraph has a library take and free so many bytes inside it, and is replayed once.
func (r *rig) allocatingGraph(bytes int64) *cuda.Graph {
	scratch := r.ints(1)
	var pool driver.Pool
	r.raw(func() {
		var result driver.Result
		pool, result = r.base.MemPoolCreate(0)
		r.ok(result)
	})
	r.Cleanup(func() { r.base.MemPoolDestroy(pool) })
	g := r.capture(func(s *cuda.Stream) {
		s.Run("library", func(n cuda.Native) error {
			if r.sim != nil {
				r.sim.ReserveForGraphs(0, bytes)
				r.ok(r.base.MemsetAsync(driver.Ptr(scratch.Addr()), 0, 1, 1, driver.Stream(n.Stream)))
				return nil
			}
			p, result := r.base.MemAllocAsync(pool, bytes, driver.Stream(n.Stream))
			r.ok(result)
			r.ok(r.base.MemsetAsync(p, 0, 1, bytes, driver.Stream(n.Stream)))
			r.ok(r.base.MemFreeAsync(p, driver.Stream(n.Stream)))
			return nil
		}, scratch.InOut())
	})
	r.s.Replay(g)
	r.sync(r.s)
	require.GreaterOrEqual(r, r.graphMemory(), bytes)
	return g
}

func (r *rig) graphMemory() int64 {
	bytes, result := r.base.GraphMemReserved(0)
	r.ok(result)
	return bytes
}

func TestMemoryThatALibraryTookInsideAGraphIsGivenBack(t *testing.T) {
	const limit = 64 << 20
	everywhere(t, func(r *rig) {
		require.NoError(r, r.allocatingGraph(2*limit).Close())
		require.NoError(r, r.dev.Sync(r.ctx))
		assert.Zero(r, r.graphMemory(), "over the limit, after Close alone")

		require.NoError(r, r.allocatingGraph(limit/64).Close())
		require.NoError(r, r.dev.Trim(r.ctx))
		assert.Zero(r, r.graphMemory(), "after Trim")

		open := r.allocatingGraph(limit / 64)
		require.NoError(r, r.dev.Trim(r.ctx))
		r.s.Replay(open)
		r.sync(r.s)
		require.NoError(r, r.dev.Close())
		assert.Zero(r, r.graphMemory(), "after the device's Close")
	}, cuda.KeepDeviceMemory(limit))
}
