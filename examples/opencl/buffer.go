package main

import (
	"context"
	"runtime"
	"sync"
	"unsafe"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream"
)

const floatBytes = 4

// Buffer is float32s on the device. It is released by Close, or after collection.
type Buffer struct {
	handle uintptr
	bytes  int64
	held   *finalizer.Resource
	data   *stream.Data
}

// NewBuffer makes room for n values.
func (d *Device) NewBuffer(label string, n int) (_ *Buffer, err error) {
	b := &Buffer{bytes: int64(n) * floatBytes}
	create := func() (uintptr, error) { return clCreateBuffer.create(d.context, readWrite, uintptr(b.bytes), 0) }
	if b.handle, b.held, err = own(d, b, b.options(label), create, d.gates.releaseWith(clReleaseMemObject)); err != nil {
		return nil, err
	}
	return b.track(d, label), nil
}

// Adopt takes over a cl_mem of n values that other code made in this context.
func (d *Device) Adopt(label string, handle uintptr, n int) (_ *Buffer, err error) {
	b := &Buffer{bytes: int64(n) * floatBytes}
	if b.handle, b.held, err = own(d, b, b.options(label), func() (uintptr, error) { return handle, nil }, d.gates.releaseWith(clReleaseMemObject)); err != nil {
		return nil, err
	}
	return b.track(d, label), nil
}

func (b *Buffer) options(label string) finalizer.Options {
	return finalizer.Options{Kind: "buffer", Label: label, Bytes: b.bytes}
}

func (b *Buffer) track(d *Device, label string) *Buffer {
	b.data = d.core.NewData(stream.DataOptions{Label: label, Bytes: b.bytes, Resource: b.held, Unwritten: true})
	return b
}

// Close never waits. If work is using the buffer, the release follows that work.
func (b *Buffer) Close() error { return b.held.Close() }

// Write queues a copy of values to the start of b. The caller may change them at once.
func (q *Queue) Write(b *Buffer, values []float32) {
	bytes := int64(len(values)) * floatBytes
	q.stream.Write(&stream.Work{Op: "write", CallerSkip: 1}, bytes, func(offset, n int64) (stream.Piece, error) {
		return q.transfer(clEnqueueWriteBuffer, b, offset, n, values[offset/floatBytes:])
	}, b.data.Out().Range(0, bytes))
	runtime.KeepAlive(b)
}

// Read fills values from the start of b. It is a synchronization point, and fails
// if the work that should have written b did.
func (q *Queue) Read(ctx context.Context, b *Buffer, values []float32) error {
	defer runtime.KeepAlive(b)
	bytes := int64(len(values)) * floatBytes
	return q.stream.Read(ctx, &stream.Work{Op: "read", CallerSkip: 1}, bytes, func(offset, n int64) (stream.Piece, error) {
		return q.transfer(clEnqueueReadBuffer, b, offset, n, nil)
	}, func(offset, n int64, p stream.Piece) {
		if n > 0 {
			copy(values[offset/floatBytes:], p.(*staging).values)
		}
	}, b.data.In().Range(0, bytes))
}

// staging is memory that the driver uses after the call has returned. The caller's own
// would not do, since a read can be given up.
type staging struct{ values []float32 }

// staged keeps each staging from the collector until its transfer is known to have ended.
var staged sync.Map

func (s *staging) Release() { staged.Delete(s) }

func (q *Queue) transfer(f *function, b *Buffer, offset, bytes int64, from []float32) (stream.Piece, error) {
	if bytes == 0 {
		return nil, nil
	}
	s := &staging{make([]float32, bytes/floatBytes)}
	copy(s.values, from)
	staged.Store(s, nil)
	const blocking = 0
	return s, q.backend.enqueue(f, 0, b.handle, blocking, uintptr(offset), uintptr(bytes), uintptr(unsafe.Pointer(&s.values[0])))
}
