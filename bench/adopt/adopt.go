// Package adopt gives gorgonia.org/cu, which keeps its own bindings, synchronization points and safe cleanup.
package adopt

import (
	"errors"
	"runtime"
	"slices"
	"unsafe"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream"
	"gorgonia.org/cu"
)

var fatal = []error{cu.IllegalAddress, cu.MisalignedAddress, cu.InvalidAddressSpace, cu.InvalidPc,
	cu.IllegalInstruction, cu.HardwareStackError, cu.Assert, cu.LaunchTimeout, cu.LaunchFailed}

// GPU is a stream in a context. Its Sync returns what failed, cleanups included.
type GPU struct {
	*stream.Device
	stream *stream.Stream
	queue  *queue
	frees  *finalizer.Queue
}

// New follows s, which stays the caller's. As with all of cu, call Alloc on a
// locked thread that has ctx current.
func New(ctx cu.CUContext, s cu.Stream) (*GPU, error) {
	bind := func() (func(), error) { return func() { _, _ = cu.PopCurrentCtx() }, cu.PushCurrentCtx(ctx) }
	dev, err := stream.NewDevice(stream.Config{Bind: bind, Sticky: true, FatalStops: true, Fatal: func(err error) bool {
		return slices.ContainsFunc(fatal, func(code error) bool { return errors.Is(err, code) })
	}})
	if err != nil {
		return nil, err
	}
	g := &GPU{Device: dev, queue: &queue{s}, frees: finalizer.NewQueue(dev, finalizer.QueueOptions{Bind: bind})}
	dev.Manage(g.frees)
	g.stream, err = dev.NewStream(g.queue, stream.Options{})
	return g, err
}

// Buffer is device memory that is freed after its kernels, on collection or at Shutdown.
type Buffer struct {
	Ptr  cu.DevicePtr
	held *finalizer.Resource
}

// Alloc allocates device memory.
func (g *GPU) Alloc(bytes int64) (*Buffer, error) {
	ptr, err := cu.MemAlloc(bytes)
	if err != nil {
		return nil, err
	}
	b := &Buffer{Ptr: ptr}
	free := func(b *Buffer) error { return cu.MemFree(b.Ptr) }
	if b.held, err = finalizer.SetFinalizerWith(g.frees, b, free, finalizer.Options{CallerSkip: 1}); err != nil {
		return nil, errors.Join(err, free(b))
	}
	return b, nil
}

// Launch queues a kernel, and holds the buffers until it ends.
func (g *GPU) Launch(name string, f cu.Function, blocks, threads int, params []unsafe.Pointer, buffers ...*Buffer) {
	var uses []stream.Use
	for _, b := range buffers {
		uses = append(uses, stream.Hold(b.held))
	}
	g.stream.Submit(&stream.Work{Op: "kernel", Name: name, CallerSkip: 1},
		func() error { return f.Launch(blocks, 1, 1, threads, 1, 1, 0, g.queue.Stream, params) }, uses...)
	runtime.KeepAlive(buffers)
}

type queue struct{ cu.Stream }

func (q *queue) NewMarker() (stream.Marker, error) {
	event, err := cu.MakeEvent(cu.DisableTiming)
	return &marker{event, q.Stream}, err
}

type marker struct {
	event  cu.Event
	stream cu.Stream
}

func (m *marker) Place() error { return m.event.Record(m.stream) }
func (m *marker) Close() error { return cu.DestroyEvent(&m.event) }

func (m *marker) Reached() (bool, error) {
	if err := m.event.Query(); !errors.Is(err, cu.NotReady) {
		return err == nil, err
	}
	return false, nil
}
