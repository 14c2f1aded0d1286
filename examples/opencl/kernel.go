package main

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
	"unsafe"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream"
)

// Kernel is a compiled kernel. It is released by Close, or after collection.
type Kernel struct {
	name   string
	handle uintptr
	params uint32
	held   *finalizer.Resource

	mu sync.Mutex // OpenCL keeps the arguments in the kernel, so launches take turns.
	// The driver reads these through their addresses, and here they need no allocation.
	value        uint64
	items, group uintptr
}

// Build compiles OpenCL C, and gives the kernel of that name.
func (d *Device) Build(source, name string) (_ *Kernel, err error) {
	k := &Kernel{name: name}
	create := func() (uintptr, error) { return d.compile(source, name) }
	if k.handle, k.held, err = own(d, k, finalizer.Options{Kind: "kernel", Label: name}, create, d.gates.releaseWith(clReleaseKernel)); err != nil {
		return nil, err
	}
	if err := clGetKernelInfo.call(k.handle, kernelArgCount, 4, uintptr(unsafe.Pointer(&k.params)), 0); err != nil {
		return nil, errors.Join(err, k.Close())
	}
	return k, nil
}

func (d *Device) compile(source, name string) (kernel uintptr, err error) {
	text := cString(source)
	program, err := clCreateProgramWithSource.create(d.context, 1, uintptr(unsafe.Pointer(&text)), 0)
	if err != nil {
		return 0, err
	}
	defer func() { // A kernel keeps its program.
		d.core.Record(d.gates.releaseWith(clReleaseProgram)(program, finalizer.Info{Kind: "program", Label: name}))
	}()
	if err := clBuildProgram.call(program, 0, 0, 0, 0, 0); err != nil {
		log, noLog := clGetProgramBuildInfo.text(program, d.id, buildLog)
		return 0, errors.Join(fmt.Errorf("%w\n%s", err, log), noLog)
	}
	return clCreateKernel.create(program, uintptr(unsafe.Pointer(cString(name))))
}

// Close never waits. If work is using the kernel, the release follows that work.
func (k *Kernel) Close() error { return k.held.Close() }

// Arg is an argument of a launch, or the gate that it waits at.
type Arg struct {
	value  uint64 // Every supported platform is little-endian, so a short value comes first.
	size   uintptr
	use    stream.Use
	buffer *Buffer // buffer is kept from the collector until the launch holds it.
	gate   *Gate
}

// Float is a float argument.
func Float(v float32) Arg { return Arg{value: uint64(math.Float32bits(v)), size: floatBytes} }

// In is a buffer that the kernel reads.
func (b *Buffer) In() Arg { return b.arg(b.data.In()) }

// Out is a buffer that the kernel overwrites.
func (b *Buffer) Out() Arg { return b.arg(b.data.Out()) }

// InOut is a buffer that the kernel reads and writes.
func (b *Buffer) InOut() Arg { return b.arg(b.data.InOut()) }

func (b *Buffer) arg(use stream.Use) Arg {
	return Arg{value: uint64(b.handle), size: word, use: use, buffer: b}
}

// Launch queues a kernel over so many items, in groups of that size; 0 leaves the size to
// the driver. A failure comes back at the next synchronization point, and marks the outputs.
func (q *Queue) Launch(k *Kernel, items, group int, args ...Arg) {
	uses := append(make([]stream.Use, 0, 8), stream.Hold(k.held))
	for i := range args {
		uses = append(uses, args[i].use)
	}
	work := stream.Work{Kind: stream.Kernel, Op: "kernel", Name: k.name, CallerSkip: 1}
	q.stream.Submit(&work, func() error { return k.enqueue(q.backend, items, group, args) }, uses...)
	runtime.KeepAlive(k)
	runtime.KeepAlive(args)
}

func (k *Kernel) enqueue(b *backend, items, group int, args []Arg) error {
	if items < 1 || group < 0 {
		return fmt.Errorf("cannot launch %d items in groups of %d", items, group)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	var given uint32
	var gates, gate, groupSize uintptr
	for i := range args {
		if a := &args[i]; a.gate != nil {
			gate, gates = a.gate.handle, gates+1
		} else {
			k.value = a.value
			if err := clSetKernelArg.call(k.handle, uintptr(given), a.size, uintptr(unsafe.Pointer(&k.value))); err != nil {
				return fmt.Errorf("argument %d: %w", given+1, err)
			}
			given++
		}
	}
	if given != k.params || gates > 1 { // The driver would use an earlier launch's arguments.
		return fmt.Errorf("it takes %d arguments and at most one gate, and got %d and %d", k.params, given, gates)
	}
	if k.items, k.group = uintptr(items), uintptr(group); group > 0 {
		groupSize = uintptr(unsafe.Pointer(&k.group))
	}
	if gate != 0 {
		b.gates.await(gate)
	}
	return b.enqueue(clEnqueueNDRangeKernel, gate, k.handle, 1, 0, uintptr(unsafe.Pointer(&k.items)), groupSize)
}
