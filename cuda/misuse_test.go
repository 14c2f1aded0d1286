package cuda_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testgpu"
)

func TestMistakesInWorkAreNamed(t *testing.T) {
	everywhere(t, func(r *rig) {
		x, y := cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(8))
		gone := cuda.Upload(r.s, ramp(4), cuda.Label("gone"))
		pinned := must(cuda.AllocPinned[float32](r.ctx, r.dev, 4))(r)
		other := r.device(0)
		foreign := must(cuda.Alloc[float32](r.ctx, other, 4, cuda.Label("foreign")))(r)
		foreignKernel := must(must(other.LoadModule(r.ctx, tinyPTX))(r).Kernel("k"))(r)
		closedModule := must(r.dev.LoadModule(r.ctx, tinyPTX, cuda.Label("old")))(r)
		closedKernel, closedEvent := must(closedModule.Kernel("k"))(r), r.s.RecordEvent()
		r.sync(r.s)
		require.NoError(r, errors.Join(gone.Close(), closedModule.Close(), closedEvent.Close()))
		store, saxpy, noop := r.kernel("store"), r.kernel("saxpy"), r.kernel("noop")
		var none *cuda.Buffer[float32]
		grid := func(blocks, threads cuda.Dim) func() {
			return func() { r.s.Launch(noop, cuda.Grid{Blocks: blocks, Threads: threads}) }
		}
		unit := cuda.Dim{X: 1, Y: 1, Z: 1}
		type withPointer struct{ In struct{ P *int } }

		work := []testgpu.Op{
			testgpu.OpLaunchKernel, testgpu.OpMemcpyDtoDAsync, testgpu.OpMemcpyHtoDAsync, testgpu.OpMemcpyDtoHAsync,
			testgpu.OpMemsetAsync, testgpu.OpMemAllocAsync,
		}
		for _, c := range []struct {
			want    string
			mistake func()
		}{
			{"it takes 1 argument, not 0", func() { r.s.Launch(store, one) }},
			{"it takes 0 arguments, not 1", func() { r.s.Launch(noop, one, x.In()) }},
			{"argument 1 has 8 bytes, but the kernel takes 4 there; Go's int", func() { r.s.Launch(saxpy, one, cuda.Value(4), cuda.Value(1.0), x.In(), x.In()) }},
			{"argument 2 is a buffer, but the kernel takes 4 bytes", func() { r.s.Launch(saxpy, one, cuda.Value(int32(4)), x.In(), x.In(), x.In()) }},
			{"argument 1: type *int holds Go pointers", func() { r.s.Launch(store, one, cuda.Value(new(int))) }},
			{"field In.P is a *int", func() { r.s.Launch(store, one, cuda.Value(withPointer{})) }},
			{"argument 1: it is the zero Arg", func() { r.s.Launch(store, one, cuda.Arg{}) }},
			{"Indirect needs a buffer", func() { r.s.Launch(noop, one, cuda.Indirect(cuda.Value(1))) }},
			{"the grid is 0x1x1 blocks", func() { r.s.Launch(noop, cuda.Grid1D(0, 256)) }},
			{"the grid is -5x1x1 blocks", func() { r.s.Launch(noop, cuda.Grid1D(-5, 256)) }},
			{"the block is 0x1x1 threads", func() { r.s.Launch(noop, cuda.Grid1D(8, 0)) }},
			{"the grid is 4294967297x1x1 blocks, over the device's limit", grid(cuda.Dim{X: 1<<32 + 1, Y: 1, Z: 1}, unit)},
			{"the grid is 1x65536x1 blocks, over", grid(cuda.Dim{X: 1, Y: 65536, Z: 1}, unit)},
			{"the block is 2048x1x1 threads, over", grid(unit, cuda.Dim{X: 2048, Y: 1, Z: 1})},
			{"the block has 2048 threads, over the kernel's limit of 1024", grid(unit, cuda.Dim{X: 1024, Y: 2, Z: 1})},
			{"shared memory is negative", func() { r.s.Launch(noop, cuda.Grid{Blocks: unit, Threads: unit, SharedBytes: -1}) }},
			{"the kernel is nil", func() { r.s.Launch(nil, one) }},
			{"the kernel is nil", func() { r.s.Launch(new(cuda.Kernel), one) }},
			{"argument 1: the buffer is nil", func() { r.s.Launch(store, one, none.Out()) }},
			{"argument 1: the buffer is nil", func() { r.s.Launch(store, one, new(cuda.Buffer[int32]).Out()) }},
			{`buffer "gone" is closed`, func() { r.s.Launch(store, one, gone.Out()) }},
			{`module "old" is closed`, func() { r.s.Launch(closedKernel, one) }},
			{`buffer "foreign" belongs to another device`, func() { r.s.Launch(store, one, foreign.In()) }},
			{"its module belongs to another device", func() { r.s.Launch(foreignKernel, one) }},
			{"the length is negative: -1", func() { cuda.AllocOn[int32](r.s, -1) }},
			{"the length overflows", func() { cuda.AllocOn[int64](r.s, math.MaxInt/4) }},
			{"type string holds Go pointers", func() { cuda.Upload(r.s, []string{"a"}) }},
			{"has no size", func() { cuda.AllocOn[struct{}](r.s, 1) }},
			{"the source has 3 elements, but buffer has 8", func() { y.Upload(r.s, ramp(3)) }},
			{"the source has 4 elements, but the destination has 8", func() { cuda.Copy(r.s, y, x) }},
			{"overlap", func() { _ = y.ClearMark(); cuda.Copy(r.s, must(y.Slice(0, 4))(r), must(y.Slice(3, 7))(r)) }},
			{"both sides are pinned", func() { cuda.Copy(r.s, pinned, pinned) }},
			{"source: the buffer is nil", func() { cuda.Copy(r.s, y, nil) }},
			{"the buffer is nil", func() { none.Fill(r.s, 1) }},
			{"the buffer is nil", func() { none.Upload(r.s, nil) }},
			{"its stream was nil", func() { r.s.Launch(store, one, cuda.Upload(nil, ramp(1)).In()) }},
			{"the event is nil", func() { r.s.WaitEvent(nil) }},
			{"the event is closed", func() { r.s.WaitEvent(closedEvent) }},
			{"its function is nil", func() { r.s.Callback(nil) }},
			{"the function is nil", func() { r.s.Run("call", nil) }},
			{"it is a Value, which only a kernel takes", func() { r.s.Run("call", func(cuda.Native) error { return nil }, cuda.Value(1)) }},
			{"the handle is nil", func() { r.s.Run("call", func(cuda.Native) error { return nil }, (*cuda.Handle)(nil).Use()) }},
			{"the stream is nil", func() { (*cuda.Stream)(nil).Launch(noop, one) }},
			{"the stream is nil", func() { y.Fill(nil, 1) }},
		} {
			before := r.faults.Calls(work...)
			c.mistake()
			err := r.s.Sync(r.ctx)
			assert.ErrorContains(r, err, c.want)
			assert.ErrorContains(r, err, "cuda/misuse_test.go:", c.want)
			assert.True(r, errors.As(err, new(*cuda.MisuseError)) || errors.As(err, new(*cuda.ClosedError)), c.want)
			assert.Equal(r, before, r.faults.Calls(work...), "%q reached the driver", c.want)
		}
		assert.ErrorContains(r, x.Download(r.ctx, r.s, make([]float32, 5)), "the destination has 5 elements, but buffer has 4")
		assert.Equal(r, ramp(4), download(r, r.s, x), "nothing was lost")
	})
}

func TestWorkOnAClosedStreamMarksItsOutputs(t *testing.T) {
	everywhere(t, func(r *rig) {
		s, b := r.stream(cuda.Label("old")), cuda.Upload(r.s, ramp(4))
		require.NoError(r, s.Close())
		b.Fill(s, 1)
		is[*cuda.ClosedError](r, s.Sync(r.ctx))
		is[*cuda.ClosedError](r, tryDownload(r, s, b))
		err := as[*cuda.SyncError](r, tryDownload(r, r.s, b))
		assert.ErrorContains(r, err.Result, `stream "old" is closed`)
		assert.Len(r, err.Deferred, 1)
	})
}

func TestAnOutputOnAnotherDeviceIsMarked(t *testing.T) {
	r := simulated(t, testgpu.Config{Devices: 2})
	far := must(r.device(1).NewStream())(r)
	b := cuda.Upload(far, ramp(4))
	b.Fill(r.s, 1)
	assert.ErrorContains(t, r.s.Sync(r.ctx), "belongs to another device (cuda: device 1) than the stream (cuda: device 0)")
	is[*cuda.MarkedError](t, tryDownload(r, far, b))
}

func second[T any](_ T, err error) error { return err }

func TestMistakesInCallsAreReturned(t *testing.T) {
	everywhere(t, func(r *rig) {
		b := cuda.Upload(r.s, ramp(4))
		var noContext context.Context
		for want, err := range map[string]error{
			"the length is negative: -3":        second(cuda.Alloc[int32](r.ctx, r.dev, -3)),
			"the length overflows":              second(cuda.AllocPinned[int64](r.ctx, r.dev, math.MaxInt)),
			"the device is nil":                 second(cuda.Alloc[int32](r.ctx, nil, 1)),
			"the context is nil":                second(r.dev.LoadModule(noContext, tinyPTX)),
			"the range [2:5] is outside":        second(b.Slice(2, 5)),
			"the range [-1:2] is outside":       second(b.Slice(-1, 2)),
			"the range [3:2] is outside":        second(b.Slice(3, 2)),
			"part 1 has length 3, with 2":       second(b.Split(2, 3)),
			"not a whole number of 3-byte":      second(cuda.Global[[3]byte](r.mod, "counter")),
			"bytes that this device leaves":     r.kernel("noop").AllowShared(1 << 30),
			"is not an address that the driver": second(cuda.Borrow[byte](r.dev, 4096, 1, nil)),
			"per-thread default stream":         second(r.dev.BorrowStream(2, nil)),
			"the release function is nil":       second(r.dev.Attach(nil)),
		} {
			assert.ErrorContains(r, err, want)
			is[*cuda.MisuseError](r, err)
			assert.Contains(r, as[*cuda.Error](r, err).Site, "cuda/misuse_test.go:", want)
		}
		assert.ErrorContains(r, r.s.Sync(noContext), "the context is nil")
		assert.ErrorContains(r, second(cuda.Open(0, cuda.KeepDeviceMemory(-1))), "KeepDeviceMemory is negative")
		r.sync(r.s)
	})
}

func TestNilAndZeroHandlesDoNotPanic(t *testing.T) {
	ctx := t.Context()
	for _, dev := range []*cuda.Device{nil, {}} {
		_, _, memory := dev.Memory()
		for _, err := range []error{
			memory, dev.Sync(ctx), dev.Close(), dev.Err(), dev.Probe(ctx), dev.Trim(ctx), dev.Do(nil),
			second(dev.NewStream()), second(dev.Attribute(cuda.WarpSize)), second(dev.LoadModule(ctx, nil)),
		} {
			assert.ErrorContains(t, err, "the device is nil")
		}
		assert.Zero(t, dev.Stats())
		assert.Empty(t, dev.Name())
	}
	for _, s := range []*cuda.Stream{nil, {}} {
		told := make(chan error)
		s.Callback(func(_ context.Context, status error) error { told <- status; return nil })
		b := cuda.Upload(s, ramp(2))
		for _, err := range []error{<-told, s.Sync(ctx), s.Close(), second(s.Poll()), s.RecordEvent().Wait(ctx), b.Download(ctx, s, nil)} {
			assert.ErrorContains(t, err, "the stream is nil")
		}
		assert.NoError(t, b.Close())
	}
	for _, m := range []*cuda.Module{nil, {}} {
		for _, err := range []error{m.Close(), second(m.Kernel("k")), second(m.KernelNames()), second(cuda.Global[byte](m, "g"))} {
			assert.ErrorContains(t, err, "the module is nil")
		}
	}
	for _, e := range []*cuda.Event{nil, {}} {
		for _, err := range []error{e.Close(), e.Wait(ctx), second(e.Poll()), second(cuda.Elapsed(e, e))} {
			assert.ErrorContains(t, err, "the event is nil")
		}
	}
	for _, p := range []*cuda.Pinned[int32]{nil, {}} {
		for _, err := range []error{p.Close(), p.ClearMark(), p.Access(ctx, nil), second(p.Slice(0, 0))} {
			assert.ErrorContains(t, err, "the buffer is nil")
		}
	}
}
