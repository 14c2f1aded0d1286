package cudatest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

var errWrong = errors.New("a read that looked clean was wrong")

// session uses the API as a careful caller would, closing all that it made.
type session struct {
	*cudatest.Rig
	ctx  context.Context
	made []io.Closer
}

func useEverything(r *cudatest.Rig) error {
	u := &session{Rig: r, ctx: context.Background()}
	err := u.run()
	for _, resource := range slices.Backward(u.made) {
		err = errors.Join(err, resource.Close())
	}
	if err != nil {
		return err
	}
	return r.Device.Trim(u.ctx)
}

func keep[C io.Closer](u *session, resource C) C {
	u.made = append(u.made, resource)
	return resource
}

func (u *session) run() error {
	mod, err := u.Device.LoadModule(u.ctx, kernels.PTX)
	if err != nil {
		return err
	}
	keep(u, mod)
	var streams [2]*cuda.Stream
	for i := range streams {
		if streams[i], err = u.Device.NewStream(); err != nil {
			return err
		}
		keep(u, streams[i])
	}
	if err := u.buffers(mod, streams[0], streams[1]); err != nil {
		return err
	}
	if err := u.globals(mod, streams[0]); err != nil {
		return err
	}
	if err := u.graph(mod, streams[1]); err != nil {
		return err
	}
	_, _, err = u.Device.Memory()
	return errors.Join(err, u.Device.Probe(u.ctx), u.Device.Sync(u.ctx))
}

func (u *session) buffers(mod *cuda.Module, first, second *cuda.Stream) error {
	scale, err := mod.Kernel("scale")
	if err != nil {
		return err
	}
	y, err := cuda.Alloc[float32](u.ctx, u.Device, 2)
	if err != nil {
		return err
	}
	keep(u, y)
	pinned, err := cuda.AllocPinned[float32](u.ctx, u.Device, 2)
	if err != nil {
		return err
	}
	keep(u, pinned)

	start := keep(u, first.RecordEvent())
	x, z := keep(u, cuda.Upload(first, []float32{1, 2})), keep(u, cuda.AllocOn[float32](second, 2))
	y.Fill(first, 0)
	first.Launch(scale, cuda.Grid1D(2, 32), x.In(), y.Out(), cuda.Value(float32(3)), cuda.Value(int32(2)))
	end := keep(u, first.RecordEvent(y.In()))
	second.WaitEvent(end)
	cuda.Copy[float32](second, z, y)
	cuda.Copy[float32](second, pinned, z)
	second.Callback(func(_ context.Context, status error) error { return status }, z.In())

	want, got := []float32{3, 6}, make([]float32, 2)
	if err := errors.Join(read(u, second, z, want), end.Wait(u.ctx), start.Wait(u.ctx)); err != nil {
		return err
	}
	if err := pinned.Access(u.ctx, func(values []float32) error { copy(got, values); return nil }); err != nil {
		return err
	}
	if !slices.Equal(got, want) {
		return errWrong
	}
	_, err = cuda.Elapsed(start, end)
	return err
}

func (u *session) globals(mod *cuda.Module, s *cuda.Stream) error {
	bump, err := mod.Kernel("bump")
	if err != nil {
		return err
	}
	counter, err := cuda.Global[int32](mod, "counter")
	if err != nil {
		return err
	}
	for range 16 { // enough for a progress word
		s.Launch(bump, one, cuda.Value(int32(1)), cuda.Indirect(counter.InOut()))
	}
	return read(u, s, counter, []int32{16, 16, 16, 16})
}

func (u *session) graph(mod *cuda.Module, s *cuda.Stream) error {
	scale, err := mod.Kernel("scale")
	if err != nil {
		return err
	}
	y := keep(u, cuda.AllocOn[float32](s, 2))
	g, err := u.Device.Capture(u.ctx, func(s *cuda.Stream) error {
		x := cuda.Upload(s, []float32{1, 2})
		s.Launch(scale, cuda.Grid1D(2, 32), x.In(), y.Out(), cuda.Value(float32(3)), cuda.Value(int32(2)))
		return nil
	})
	if err != nil {
		return err
	}
	s.Replay(keep(u, g))
	return read(u, s, y, []float32{3, 6})
}

func read[T comparable](u *session, s *cuda.Stream, b *cuda.Buffer[T], want []T) error {
	got := make([]T, len(want))
	err := b.Download(u.ctx, s, got)
	if cuda.ResultOK(err) && !slices.Equal(got, want) {
		return fmt.Errorf("%w: %v", errWrong, got)
	}
	return err
}

func TestSweepOurOwnAPI(t *testing.T) {
	sweep := func(t *testing.T, c cudatest.Config) {
		failed := 0
		cudatest.Sweep(t, c, func(r *cudatest.Rig) error {
			err := useEverything(r)
			if err != nil {
				failed++
				assert.ErrorIs(t, err, code(304))
				assert.NotErrorIs(t, err, errWrong)
			}
			return err
		})
		assert.Greater(t, failed, 50)
	}
	everywhere(t, sweep)
	t.Run("no blame", func(t *testing.T) {
		sweep(t, cudatest.Config{Kernels: standIns, Options: []cuda.DeviceOption{cuda.NoBlame()}})
	})
}

func swept(t *testing.T, c cudatest.Config, fn func(*cudatest.Rig) error) []string {
	return failures(t, func(t testing.TB) { cudatest.Sweep(t, c, fn) })
}

func TestSweepCatchesASwallowedError(t *testing.T) {
	at := line(6)
	got := swept(t, cudatest.Config{}, func(r *cudatest.Rig) error {
		b, err := cuda.Alloc[byte](t.Context(), r.Device, 1)
		if err != nil {
			return err
		}
		_ = b.Close()
		return nil
	})
	assert.Contains(t, got, "cudatest: with call 1 of MemFreeAsync failing, from "+at+":\nthe error was swallowed")
	for _, failure := range got {
		assert.Contains(t, failure, at)
	}
}

func TestSweepCatchesALeakOnAnErrorPath(t *testing.T) {
	at := line(2)
	got := swept(t, cudatest.Config{}, func(r *cudatest.Rig) error {
		a, err := cuda.Alloc[byte](t.Context(), r.Device, 1)
		if err != nil {
			return err
		}
		b, err := cuda.Alloc[byte](t.Context(), r.Device, 1)
		if err != nil {
			return err
		}
		return errors.Join(a.Close(), b.Close())
	})
	require.NotEmpty(t, got)
	for _, failure := range got {
		assert.Contains(t, failure, "leaked: buffer (1 byte, made at "+at+")")
	}
}

func TestSweepCatchesAPanic(t *testing.T) {
	got := swept(t, cudatest.Config{}, func(r *cudatest.Rig) error {
		if _, _, err := r.Device.Memory(); err != nil {
			panic("unexpected")
		}
		return nil
	})
	require.NotEmpty(t, got)
	assert.Contains(t, got[0], "panic: unexpected")
}

func TestSweepStopsIfThePlainRunFails(t *testing.T) {
	assert.Equal(t, []string{"cudatest: with nothing failing:\nEOF"},
		swept(t, cudatest.Config{}, func(*cudatest.Rig) error { return io.EOF }))
}

func TestSweepAcceptsAnErrorThatIsHandledOrLeftForTheNextSync(t *testing.T) {
	for _, options := range [][]cuda.DeviceOption{nil, {cuda.Handler(func(error) {})}} {
		assert.Empty(t, swept(t, cudatest.Config{Devices: 2, Options: options}, func(r *cudatest.Rig) error {
			s, err := r.Device.NewStream()
			if err != nil {
				return err
			}
			release := r.Hold(s)
			cuda.Upload(s, []byte{1})
			r.Collect()
			release()
			r.Collect()
			return s.Close()
		}))
	}
}

func TestSweepIgnoresARunThatNeverReachesItsFault(t *testing.T) {
	runs := 0
	assert.Empty(t, swept(t, cudatest.Config{}, func(r *cudatest.Rig) (err error) {
		if runs++; runs == 1 {
			_, _, err = r.Device.Memory()
		}
		return err
	}))
	assert.Greater(t, runs, 1)
}
