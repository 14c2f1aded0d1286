package finalizer

import (
	"reflect"

	"github.com/gpusink/gpusink/internal/report"
)

// tinySize is the runtime's maxTinySize. Smaller objects with no pointers share an allocation,
// which is collected only when all of them are unreachable. Under the race detector they share
// none, but they are reported there too, so that tests find what would leak without it.
const tinySize = 16

var errTiny = report.New("its owner has under 16 bytes and no pointers, so the runtime may never collect it; " +
	"give the owner's type a pointer, such as a field that keeps the *finalizer.Resource")

// reportTiny records a mistake if T is an owner that may never be collected. It does so once
// for each type, so that the reports cannot crowd the failures of releases out of the sink.
func reportTiny[T any](r *Resource) {
	t := reflect.TypeFor[T]()
	if t.Size() >= tinySize {
		return
	}
	if _, seen := r.queue.smallOwners.LoadOrStore(t, nil); !seen && !holds(t, isHeapPointer) {
		r.queue.recordWithoutWaiting(&Error{Op: "attach", Resource: r.Info(), Err: report.Errorf("%v: %w", t, errTiny)})
	}
}

// holds reports whether t, or a field or an element inside it, matches.
func holds(t reflect.Type, matches func(reflect.Type) bool) bool {
	switch t.Kind() {
	case reflect.Array:
		return t.Len() > 0 && holds(t.Elem(), matches)
	case reflect.Struct:
		for i := range t.NumField() {
			if holds(t.Field(i).Type, matches) {
				return true
			}
		}
	}
	return matches(t)
}

// isHeapPointer leaves out a pointer to an incomplete C type, as most drivers' handles are
// under cgo. The runtime takes that for a number.
func isHeapPointer(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer:
		return !holds(t.Elem(), func(t reflect.Type) bool { return t.PkgPath() == "runtime/cgo" && t.Name() == "Incomplete" })
	case reflect.Chan, reflect.Func, reflect.Interface, reflect.Map, reflect.Slice, reflect.String, reflect.UnsafePointer:
		return true
	}
	return false
}
