package dropped

import (
	"context"
	"os"
	"testing"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/group"
)

var ctx context.Context

func inCUDA(dev *cuda.Device, s *cuda.Stream, b *cuda.Buffer[int32]) {
	s.Sync(ctx)             // want `error of s.Sync is dropped`
	b.Download(ctx, s, nil) // want `error of b.Download is dropped`
	dev.Sync(ctx)           // want `error of dev.Sync is dropped`
	dev.Shutdown(ctx)       // want `error of dev.Shutdown is dropped`
	dev.Close()             // want `error of dev.Close is dropped`
}

func inStream(dev *stream.Device, s *stream.Stream) {
	s.Sync(ctx)                   // want `dropped`
	s.Read(ctx, nil, 0, nil, nil) // want `dropped`
	dev.Sync(ctx)                 // want `dropped`
	dev.Shutdown(ctx)             // want `dropped`
}

func inGroup[S group.Member](g *group.Group[S], member S) {
	g.Sync(ctx)      // want `dropped`
	g.Reset(ctx)     // want `dropped`
	member.Sync(ctx) // want `dropped`
}

func otherForms(s *cuda.Stream, wrapper struct{ *cuda.Stream }, dev *cuda.Device, err error) {
	defer s.Sync(ctx)           // want `dropped`
	go s.Sync(ctx)              // want `dropped`
	(s.Sync(ctx))               // want `dropped`
	wrapper.Sync(ctx)           // want `dropped`
	(*cuda.Stream).Sync(s, ctx) // want `dropped`
	if err == nil {
		dev.Close() // want `dropped`
	}
	if err != nil {
		s.Sync(ctx) // want `dropped`
	} else {
		dev.Close() // want `dropped`
	}
}

func used(s *cuda.Stream, failures chan<- error) error {
	_ = s.Sync(ctx)
	failures <- s.Sync(ctx)
	if cuda.ResultOK(s.Sync(ctx)) {
		return nil
	}
	return s.Sync(ctx)
}

func cleaningUp(t *testing.T, dev *cuda.Device, err error) {
	defer dev.Close()
	defer func() { dev.Shutdown(ctx) }()
	t.Cleanup(func() { dev.Close() })
	if dev != nil && err != nil {
		dev.Close()
	}
}

func drainingNothing(s *cuda.Stream, e *cuda.Event, g *group.Group[*cuda.Stream], f *os.File) {
	s.Poll()
	s.Close()
	e.Wait(ctx)
	g.Step(ctx, 0, nil)
	g.Close()
	f.Sync()
}
