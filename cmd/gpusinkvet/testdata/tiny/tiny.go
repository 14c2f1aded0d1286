package tiny

import (
	"runtime"
	"unsafe"

	"github.com/gpusink/gpusink/finalizer"
)

var q *finalizer.Queue

type buffer struct{ ptr uintptr }

func (*buffer) free() error { return nil }

func free(uintptr) error { return nil }

func reported(b *buffer) {
	finalizer.SetFinalizer(q, b, (*buffer).free)                          // want `owner of type buffer has under 16 bytes and no pointers`
	finalizer.SetFinalizerWith(q, b, (*buffer).free, finalizer.Options{}) // want `owner of type buffer`
	finalizer.Attach(q, b, b.ptr, free, finalizer.Options{})              // want `owner of type buffer`
	runtime.SetFinalizer(&buffer{}, (*buffer).free)                       // want `owner of type buffer`
	runtime.AddCleanup(new([15]byte), func(int) {}, 0)                    // want `owner of type \[15\]byte`
	runtime.AddCleanup(new(struct{}), func(int) {}, 0)                    // want `owner of type struct`
	runtime.AddCleanup(new([0]*int), func(int) {}, 0)                     // want `owner of type`
}

func silent[T any](b *buffer, unknown any, large *[4]buffer) {
	runtime.SetFinalizer(b, nil)
	finalizer.SetFinalizer(q, b, (func(*buffer))(nil))
	runtime.SetFinalizer(unknown, (*buffer).free)
	runtime.AddCleanup(new([16]byte), func(int) {}, 0)
	runtime.AddCleanup(new(struct{ _ *int }), func(int) {}, 0)
	runtime.AddCleanup(new([1]unsafe.Pointer), func(int) {}, 0)
	runtime.AddCleanup(new(func()), func(int) {}, 0)
	runtime.AddCleanup(new(T), func(int) {}, 0)
	runtime.AddCleanup(new(struct{ _ [0]T }), func(int) {}, 0)
	first := &large[0]
	runtime.SetFinalizer(first, (*buffer).free)
}
