package unsynced

import (
	"context"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
	"github.com/gpusink/gpusink/stream/group"
)

func noWork(dev *cuda.Device) {
	s, _ := dev.NewStream()
	s.Close()
}

func synced(dev *cuda.Device) error {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	return s.Sync(ctx)
}

func syncedByAnotherHandle(dev *cuda.Device) error {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	named := s.With()
	return named.Sync(ctx)
}

func read(dev *cuda.Device, x *cuda.Buffer[int32]) error {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	return x.Download(ctx, s, nil)
}

func returned(dev *cuda.Device) *cuda.Stream {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	return s
}

func given(dev *cuda.Device, finish func(*cuda.Stream)) {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	finish(s)
}

func stored(dev *cuda.Device, to **cuda.Stream) {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	*to = s.With()
}

func methodValue(dev *cuda.Device) func(context.Context) error {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	return s.Sync
}

func grouped(dev *cuda.Device) {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	group.New(s)
}

func onPurpose(dev *cuda.Device) {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	_ = s
}

func calledBack(dev *cuda.Device) {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	s.Callback(nil)
}

func event(dev *cuda.Device) error {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	return s.RecordEvent().Wait(ctx)
}

func deviceSynced(dev *cuda.Device) error {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	return dev.Sync(ctx)
}

func deviceClosed(dev *cuda.Device) (err error) {
	s, _ := dev.NewStream()
	defer func() { err = dev.Close() }()
	s.Launch(k, grid)
	return nil
}

func deviceGiven(dev *cuda.Device, finish func(*cuda.Device)) {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	finish(dev)
}

func deviceProbed(dev *cuda.Device) error {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	return dev.Probe(ctx)
}

func deviceInFieldGiven(r *cudatest.Rig) error {
	s, _ := r.Device.NewStream()
	s.Launch(k, grid)
	return r.AwaitFault(r.Device)
}

func holderOfDeviceAsked(m *model) error {
	s, _ := m.dev.NewStream()
	s.Launch(k, grid)
	return m.finish()
}

func outputReadElsewhere(dev *cuda.Device, x *cuda.Buffer[int32], other *cuda.Stream) error {
	s, _ := dev.NewStream()
	s.Launch(k, grid, x.Out())
	return x.Download(ctx, other, nil)
}

func outputReturned(dev *cuda.Device) *cuda.Buffer[int32] {
	s, _ := dev.NewStream()
	return cuda.Upload(s, []int32{1})
}

func outputIsResult(dev *cuda.Device) (x *cuda.Buffer[int32]) {
	s, _ := dev.NewStream()
	x = cuda.Upload(s, []int32{1})
	return
}

func outputIsPart(dev *cuda.Device, x *cuda.Buffer[int32], other *cuda.Stream) error {
	s, _ := dev.NewStream()
	part, _ := x.Slice(0, 1)
	part.Fill(s, 1)
	return x.Download(ctx, other, nil)
}

func outputInField(dev *cuda.Device, layer *struct{ out *cuda.Buffer[int32] }) {
	s, _ := dev.NewStream()
	s.Launch(k, grid, layer.out.Out())
}

func outputsUnknown(dev *cuda.Device, args []cuda.Arg) {
	s, _ := dev.NewStream()
	s.Launch(k, grid, args...)
}

func outputAccessed(dev *cuda.Device, x *cuda.Buffer[int32], p *cuda.Pinned[int32]) error {
	s, _ := dev.NewStream()
	cuda.Copy(s, p, x)
	return p.Access(ctx, nil)
}

func replaced(dev *cuda.Device, other *cuda.Stream) {
	s, _ := dev.NewStream()
	s.Close()
	s = other
	s.Launch(k, grid)
}

func namedResult(dev *cuda.Device) (s *cuda.Stream) {
	s, _ = dev.NewStream()
	s.Launch(k, grid)
	return
}

func borrowed(dev *cuda.Device) {
	s, _ := dev.BorrowStream(0, nil)
	s.Launch(k, grid)
}

func throughHelper(dev *cuda.Device) {
	s := register(dev.NewStream())
	s.Launch(k, grid)
}

func register(s *cuda.Stream, _ error) *cuda.Stream { return s }

func parameter(s *cuda.Stream) { s.Launch(k, grid) }
