package captured

import (
	"runtime"
	"unsafe"
	"weak"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/finalizer"
)

const debug = false

func properUse(b, other *buffer) {
	finalizer.SetFinalizer(q, b, (*buffer).Close)
	runtime.SetFinalizer(b, func(b *buffer) { b.Close() })
	finalizer.SetFinalizerWith(q, b, (*buffer).Close, none)
	runtime.SetFinalizer(b, nil)
	finalizer.Attach(q, b, 0, other.free, none)
	addr := b.addr
	runtime.AddCleanup(b, func(int) { _ = addr }, 0)
}

func copies(b *buffer) {
	finalizer.Attach(q, b, 0, b.byValue, none)
	runtime.AddCleanup(b, func(memory) {}, b.memory)
	runtime.AddCleanup(b, func(buffer) {}, *b)
	runtime.AddCleanup(b, func(uintptr) {}, uintptr(unsafe.Pointer(b)))
	runtime.AddCleanup(b, func(weak.Pointer[buffer]) {}, weak.Make(b))
}

func otherAllocations(b *buffer) {
	finalizer.Attach(q, b, 0, b.drop, none)
	finalizer.Attach(q, b, 0, b.shared.drop, none)
	runtime.AddCleanup(b, func([]byte) {}, b.host[:])
	runtime.AddCleanup(b, func(*byte) {}, &b.host[0])
	runtime.SetFinalizer(b.shared, func(*shared) { b.Close() })
	b.shared = nil
}

func compiledAway(b *buffer) {
	runtime.AddCleanup(b, func(int) { _ = unsafe.Sizeof(*b) + uintptr(len(b.name)) }, 0)
	runtime.AddCleanup(b, func(int) {
		if debug {
			b.Close()
		}
	}, 0)
}

func cleared(b *buffer) {
	runtime.SetFinalizer(b, func(*buffer) { _ = b })
	b = nil
}

func clearedOnReturn(b *buffer) {
	defer func() { b = nil }()
	runtime.SetFinalizer(b, func(*buffer) { _ = b })
}

func clearedThroughPointer(b *buffer, forget func(**buffer)) {
	runtime.SetFinalizer(b, func(*buffer) { _ = b })
	forget(&b)
}

func earlierValue(b *buffer) {
	parent := b
	b = new(buffer)
	runtime.SetFinalizer(b, func(*buffer) { parent.Close() })
}

func replacedFunction(b *buffer) {
	release := b.free
	release = func(int) error { return nil }
	finalizer.Attach(q, b, 0, release, none)
}

func editedHandle(b *buffer) {
	state := &struct{ b *buffer }{b}
	runtime.AddCleanup(b, func(any) {}, any(state))
	state.b = nil
}

var global *buffer

func notCaptured() {
	runtime.SetFinalizer(global, func(*buffer) { global.Close() })
}

func spread(arguments func() (any, any)) {
	runtime.SetFinalizer(arguments())
}

func deviceHandles(dev *cuda.Device, b, other *buffer) *cuda.Handle {
	b.handle, _ = dev.Attach(other.Close)
	dev.Attach(b.Close)
	h, _ := dev.Attach(b.Close)
	return h
}

func deviceHandleCleared(dev *cuda.Device) {
	var h *cuda.Handle
	h, _ = dev.Attach(func() error { return h.Close() })
	h = nil
}
