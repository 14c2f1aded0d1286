package cudatest_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
)

func TestARunCanBeMadeToFail(t *testing.T) {
	everywhere(t, func(t *testing.T, c cudatest.Config) {
		r := cudatest.New(t, c)
		s := newStream(t, r.Device)
		y := cuda.AllocOn[int32](s, 1)
		closeAtEnd(t, y)
		r.Inject(cudatest.Fault{Op: cudatest.OpRun, Nth: 2})
		r.Hold(s)() // It does not count.
		var ran []string
		for _, name := range []string{"first", "second"} {
			s.Run(name, func(cuda.Native) error { ran = append(ran, name); return nil }, y.Out())
		}
		err := y.Download(t.Context(), s, make([]int32, 1))
		assert.ErrorAs(t, err, new(*cuda.MarkedError))
		assert.ErrorIs(t, err, code(1))
		assert.Equal(t, []string{"first"}, ran)

		r.Inject(cudatest.Fault{Op: cudatest.OpRun, Code: 700})
		s.Run("fatal", func(cuda.Native) error { return nil })
		assert.ErrorIs(t, r.AwaitFault(r.Device), code(700))
	})
}

func TestASweepFailsEachRun(t *testing.T) {
	failed := 0
	cudatest.Sweep(t, cudatest.Config{}, func(r *cudatest.Rig) error {
		s, err := r.Device.NewStream()
		if err != nil {
			return err
		}
		s.Run("library", func(cuda.Native) error { return nil })
		err = s.Sync(t.Context())
		if work := new(cuda.WorkError); errors.As(err, &work) && work.Err.Error() == "injected: "+code(304).Error() {
			failed++
		}
		return errors.Join(err, s.Close())
	})
	assert.Equal(t, 1, failed)
}

func TestARunReachesSimulatedMemoryInItsStreamsOrder(t *testing.T) {
	unguarded(t)
	r := cudatest.New(t, cudatest.Config{})
	s := newStream(t, r.Device)
	release, values := r.Hold(s), []int32{3}
	x := cuda.Upload(s, values)
	closeAtEnd(t, x)
	double := func(s *cuda.Stream) error {
		s.Run("double", func(n cuda.Native) error {
			addr := x.Addr()
			return r.Enqueue(n, func(l *cudatest.Launch) { cudatest.At[int32](l, addr, 1)[0] *= 2 })
		}, x.InOut())
		return nil
	}
	require.NoError(t, double(s))
	release()
	g, err := r.Device.Capture(t.Context(), double)
	require.NoError(t, err)
	closeAtEnd(t, g)
	s.Replay(g)
	s.Replay(g)
	require.NoError(t, x.Download(t.Context(), s, values))
	assert.Equal(t, []int32{24}, values)

	assert.ErrorContains(t, r.Enqueue(cuda.Native{}, func(*cudatest.Launch) {}), "needs the Native of a Stream.Run")
	s.Run("wild", func(n cuda.Native) error {
		return r.Enqueue(n, func(l *cudatest.Launch) { cudatest.At[int32](l, x.Addr(), 2) })
	}, x.In())
	assert.Equal(t, "wild", r.AwaitFault(r.Device).Suspects[0].Name)
}
