package cudatest_test

import (
	"context"
	"math"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
)

// unguarded is for a test that plants a fault, which the guard would catch under -race.
func unguarded(t *testing.T) { t.Setenv("GPUSINK_GUARD", "off") }

func TestTheGuardCatchesATwin(t *testing.T) {
	for _, level := range []cuda.GuardLevel{cuda.GuardOn, cuda.GuardFull} {
		r := cudatest.New(t, cudatest.Config{Options: []cuda.DeviceOption{cuda.Guard(level)}, Kernels: map[string]func(*cudatest.Launch){
			"set": func(l *cudatest.Launch) {
				n := int(cudatest.Arg[int32](l, 1))
				cudatest.Slice[int32](l, 0, n)[n-1] = 9
			},
			"follow": func(l *cudatest.Launch) {
				cudatest.At[int32](l, cudatest.Slice[uintptr](l, 0, 1)[0], int(cudatest.Arg[int32](l, 1)))
			},
			"fatal": func(l *cudatest.Launch) { l.CheckFatal(0, false, "no") },
		}})
		mod, err := r.Device.LoadModule(t.Context(), cudatest.Declare(map[string][]int{"set": {8, 4}, "follow": {8, 4}, "fatal": {32}}))
		require.NoError(t, err)
		closeAtEnd(t, mod)
		s := newStream(t, r.Device)
		run := func(name string, args ...cuda.Arg) error {
			k, err := mod.Kernel(name)
			require.NoError(t, err)
			s.Launch(k, one, args...)
			return s.Sync(t.Context())
		}
		four, five := cuda.Value(int32(4)), cuda.Value(int32(5))
		all, got := cuda.Upload(s, make([]int32, 8), cuda.Label("arena")), make([]int32, 4)
		table := cuda.Upload(s, []uintptr{all.Addr() + 16})
		pinned, err := cuda.AllocPinned[int32](t.Context(), r.Device, 4)
		require.NoError(t, err)
		closeAtEnd(t, all)
		closeAtEnd(t, table)
		closeAtEnd(t, pinned)
		parts, err := all.Split(4, 4)
		require.NoError(t, err)

		assert.NoError(t, run("set", parts[0].InOut(), four))
		assert.Regexp(t, `guard_test.go:\d+, block 0, thread 0 wrote 4 bytes at element 4 of a slice of buffer "arena", which has 4`, run("set", parts[0].InOut(), five))
		assert.ErrorContains(t, run("set", parts[1].In(), four), `at element 3 of a slice of buffer "arena", which was passed with In`)
		require.NoError(t, parts[1].Download(t.Context(), s, got))
		assert.Equal(t, make([]int32, 4), got)
		assert.ErrorIs(t, run("set", pinned.InOut(), five), cuda.ErrOutOfBounds)
		require.NoError(t, pinned.ClearMark())
		assert.ErrorContains(t, run("set", pinned.In(), cuda.Value(int32(3))), "at element 2 of the pinned memory in argument 1, which was passed with In")
		assert.NoError(t, pinned.Access(t.Context(), func(words []int32) error {
			assert.Equal(t, make([]int32, 4), words)
			return nil
		}))
		assert.ErrorIs(t, run("set", cuda.Value(all.Addr()+16), five), cuda.ErrOutOfBounds)
		assert.ErrorIs(t, run("set", cuda.Value(all.Addr()+1), four), cuda.ErrMisaligned)

		assert.NoError(t, run("follow", table.In(), four, cuda.Indirect(parts[1].In())))
		assert.ErrorIs(t, run("follow", table.In(), five, cuda.Indirect(parts[1].In())), cuda.ErrOutOfBounds)
		if err := run("follow", table.In(), four); level == cuda.GuardFull {
			assert.ErrorIs(t, err, cuda.ErrUnnamed)
		} else {
			assert.NoError(t, err)
		}
		assert.ErrorAs(t, run("fatal", cuda.Check()), new(*cuda.CheckError))
		assert.NoError(t, r.Device.Err())
	}
}

func TestATwinSeesWhatTheHostWritesToItsPinnedInput(t *testing.T) {
	watching := make(chan struct{})
	r := cudatest.New(t, cudatest.Config{Options: []cuda.DeviceOption{cuda.Guard(cuda.GuardFull)}, Kernels: map[string]func(*cudatest.Launch){
		"wait": func(l *cudatest.Launch) {
			flag := &cudatest.Slice[uint64](l, 0, 1)[0]
			for close(watching); atomic.LoadUint64(flag) == 0 && t.Context().Err() == nil; {
				runtime.Gosched()
			}
		},
	}})
	mod, err := r.Device.LoadModule(t.Context(), cudatest.Declare(map[string][]int{"wait": {8}}))
	require.NoError(t, err)
	closeAtEnd(t, mod)
	k, err := mod.Kernel("wait")
	require.NoError(t, err)
	pinned, err := cuda.AllocPinned[uint64](t.Context(), r.Device, 1)
	require.NoError(t, err)
	closeAtEnd(t, pinned)
	var flag *uint64
	require.NoError(t, pinned.Access(t.Context(), func(words []uint64) error { flag = &words[0]; return nil }))
	s := newStream(t, r.Device)
	s.Launch(k, one, pinned.In())
	<-watching
	atomic.StoreUint64(flag, 1)
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
	defer cancel()
	assert.NoError(t, s.Sync(ctx))
}

func TestFreshSimulatedMemoryIsNaN(t *testing.T) {
	unguarded(t)
	s := newStream(t, cudatest.New(t, cudatest.Config{}).Device)
	b, got := cuda.AllocOn[float32](s, 1), make([]float32, 1)
	closeAtEnd(t, b)
	require.NoError(t, b.ClearMark())
	require.NoError(t, b.Download(t.Context(), s, got))
	assert.True(t, math.IsNaN(float64(got[0])))
}
