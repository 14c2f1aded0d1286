// Package raw views Go values as the bytes that a GPU sees, and back.
package raw

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"sync"
	"unsafe"
)

// Size is the size of a T in bytes.
func Size[T any]() int {
	var p *T
	return int(unsafe.Sizeof(*p))
}

// Bytes views s as bytes. T must pass Check.
func Bytes[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*Size[T]())
}

// BytesOf views *v as bytes. T must pass Check.
func BytesOf[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), Size[T]()) }

// Behind views the n bytes that follow *head, which must be a field of a larger struct.
func Behind[T any](head *T, n int) []byte {
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(head), Size[T]())), n)
}

// Word gives the bytes of v, then zeros. T must pass Check, and be no larger than the result.
func Word[T any](v T) uint64 {
	switch p := unsafe.Pointer(&v); unsafe.Sizeof(v) {
	case 4: // a wide load of narrow stores would stall the processor
		return uint64(binary.LittleEndian.Uint32((*[4]byte)(p)[:]))
	case 8:
		return binary.LittleEndian.Uint64((*[8]byte)(p)[:])
	}
	var word [8]byte
	copy(word[:], BytesOf(&v))
	return binary.LittleEndian.Uint64(word[:])
}

// Slice views b as whole elements. T must pass Check, and b be aligned for it.
func Slice[T any](b []byte) []T {
	n := len(b) / Size[T]()
	if n == 0 {
		return []T{}
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), n)
}

// verdicts maps a reflect.Type to its error, or to nil.
var verdicts sync.Map

// Check refuses a type that cannot be copied to a GPU: one that holds Go
// pointers, or has no size.
func Check[T any]() error {
	switch any((*T)(nil)).(type) { // the usual arguments need no reflection
	case *int32, *float32, *uint32, *int64, *uint64, *float64:
		return nil
	}
	t := reflect.TypeFor[T]()
	if scalar(t) {
		return nil
	}
	return checkComposite(t)
}

func scalar(t reflect.Type) bool {
	kind := t.Kind()
	return kind >= reflect.Bool && kind <= reflect.Complex128
}

func checkComposite(t reflect.Type) error {
	if v, ok := verdicts.Load(t); ok {
		err, _ := v.(error)
		return err
	}
	var err error
	if path, kind := findPointer(t, ""); kind != nil && path == "" {
		err = fmt.Errorf("type %v holds Go pointers, which a GPU cannot use", t)
	} else if kind != nil {
		err = fmt.Errorf("type %v holds Go pointers, which a GPU cannot use: field %s is a %v", t, path[1:], kind)
	} else if t.Size() == 0 {
		err = fmt.Errorf("type %v has no size", t)
	}
	verdicts.Store(t, err)
	return err
}

func findPointer(t reflect.Type, path string) (string, reflect.Type) {
	switch {
	case scalar(t):
		return "", nil
	case t.Kind() == reflect.Array:
		return findPointer(t.Elem(), path)
	case t.Kind() != reflect.Struct:
		return path, t
	}
	for i := range t.NumField() {
		if p, found := findPointer(t.Field(i).Type, path+"."+t.Field(i).Name); found != nil {
			return p, found
		}
	}
	return "", nil
}
