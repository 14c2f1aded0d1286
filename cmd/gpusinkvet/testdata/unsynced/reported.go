package unsynced

import (
	"context"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/stream"
)

var (
	ctx  context.Context
	k    *cuda.Kernel
	grid cuda.Grid
)

func must[T any](v T, _ error) T { return v }

func launched(dev *cuda.Device, x *cuda.Buffer[int32]) error {
	s, err := dev.NewStream() // want `stream s is given work but is never synced, read or passed on`
	if err != nil || s == nil {
		return err
	}
	defer s.Close()
	s.Launch(k, grid, x.Out(), cuda.Value(int32(x.Len())))
	return nil
}

func run(dev *cuda.Device, e *cuda.Event) {
	s, _ := dev.NewStream() // want `stream s is given work`
	s.WaitEvent(e)
	s.Run("gemm", nil)
}

func withContext(dev *cuda.Device) {
	s, _ := dev.NewStream() // want `stream s is given work`
	s.WithContext(ctx).Launch(k, grid)
}

func syncedWithContext(dev *cuda.Device) error {
	s, _ := dev.NewStream()
	s.Launch(k, grid)
	return s.WithContext(ctx).Sync(ctx)
}

func refused(dev *cuda.Device, err error) {
	s, _ := dev.NewStream() // want `stream s is given work`
	s.Refuse("gemm", err)
}

func filled(dev *cuda.Device, x, y *cuda.Buffer[int32]) {
	s, _ := dev.NewStream() // want `stream s is given work`
	x.Fill(s, 1)
	x.Upload(s, nil)
	cuda.Copy(s, y, x)
}

func ownBuffers(dev *cuda.Device) {
	s, _ := dev.NewStream() // want `stream s is given work`
	x, y := cuda.Upload(s, []int32{1}), cuda.AllocOn[int32](s, 1)
	defer x.Close()
	s.Launch(k, grid, x.In(), y.Out(), cuda.AllocOn[int32](s, 1).Out())
}

func earlierBuffers(dev *cuda.Device) {
	s, _ := dev.NewStream() // want `stream s is given work`
	x := must(cuda.Alloc[int32](ctx, dev, 1))
	p, _ := cuda.AllocPinned[int32](ctx, dev, 1)
	defer p.Close()
	s.Launch(k, grid, x.Out(), p.Out(), cuda.Value(p.Len()))
}

func onlyInputsLeave(dev *cuda.Device, x *cuda.Buffer[int32], p *cuda.Pinned[int32], keep func(...any)) {
	s, _ := dev.NewStream() // want `stream s is given work`
	s.Launch(k, grid, x.In(), p.In())
	keep(x, p)
}

func labelled(dev *cuda.Device) {
	s, _ := dev.NewStream() // want `stream s is given work`
	s = s.With(cuda.Label("a"))
	named := s.With(cuda.Label("b"))
	named.With().Launch(k, grid)
}

func inClosure(dev *cuda.Device) {
	s, _ := dev.NewStream() // want `stream s is given work`
	func() { s.Launch(k, grid) }()
}

func deviceErrorDropped(dev *cuda.Device) {
	s, _ := dev.NewStream() // want `stream s is given work`
	defer dev.Close()
	s.Launch(k, grid)
}

type model struct{ dev *cuda.Device }

func (m *model) finish() error { return m.dev.Sync(ctx) }

func deviceInField(m *model) {
	s, _ := m.dev.NewStream() // want `stream s is given work`
	x, _ := cuda.Alloc[int32](ctx, m.dev, 1)
	x.Fill(s, 1)
}

func wrongStreamSynced(dev *cuda.Device, other *cuda.Stream) {
	s, _ := dev.NewStream() // want `stream s is given work`
	s.Launch(k, grid)
	_ = other.Sync(ctx)
}

func throughMust(dev *cuda.Device) {
	s := must(dev.NewStream()) // want `stream s is given work`
	s.Launch(k, grid)
}

func declaredFirst(dev *cuda.Device) {
	var s *cuda.Stream
	s, _ = dev.NewStream() // want `stream s is given work`
	s.Launch(k, grid)
}

func ownBackend(dev *stream.Device, b stream.Backend, in *stream.Data) {
	s, _ := dev.NewStream(b, stream.Options{}) // want `stream s is given work`
	defer s.Close()
	out := dev.NewData(stream.DataOptions{})
	s.Write(nil, 0, nil, out.Out())
	s.Submit(nil, nil, in.In(), out.InOut())
}
