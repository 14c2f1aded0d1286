package finalizer_test

import (
	"errors"
	"os"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
)

// checkOwner drops every other one of many owners, in each form. Each that was dropped must be
// released, unless the type is reported, and the report must cost no release and no error.
func checkOwner[T any](t *testing.T, tiny bool) {
	const owners = 200
	type form func(*finalizer.Queue, *T, func() error) (*finalizer.Resource, error)
	for name, register := range map[string]form{
		"SetFinalizer": func(q *finalizer.Queue, o *T, free func() error) (*finalizer.Resource, error) {
			return finalizer.SetFinalizer(q, o, func(*T) error { return free() }), nil
		},
		"SetFinalizerWith": func(q *finalizer.Queue, o *T, free func() error) (*finalizer.Resource, error) {
			return finalizer.SetFinalizerWith(q, o, func(*T) error { return free() }, finalizer.Options{})
		},
		"Attach": func(q *finalizer.Queue, o *T, free func() error) (*finalizer.Resource, error) {
			return finalizer.Attach(q, o, 0, func(int) error { return free() }, finalizer.Options{})
		},
	} {
		t.Run(reflect.TypeFor[T]().String()+"/"+name, func(t *testing.T) {
			if tiny && strings.Contains(os.Getenv("GODEBUG"), "checkfinalizers=1") {
				t.Skip("the runtime would abort for the very mistake that this test makes")
			}
			f, freed := plain(t), new(atomic.Int64)
			all, held := make([]*T, owners), make([]*finalizer.Resource, owners)
			for i := range all {
				all[i] = new(T)
			}
			for i := range all {
				var err error
				held[i], err = register(f.Queue, all[i], func() error { freed.Add(1); return nil })
				require.NoError(t, err)
			}
			for i := 0; i < owners; i += 2 {
				all[i] = nil
			}
			f.collected()
			if err := f.errs.Drain(); tiny {
				assert.Regexp(t, `^attach .*tiny_test.go:\d+\): .*under 16 bytes and no pointers[^\n]*$`, err)
			} else {
				require.NoError(t, err)
				assert.EqualValues(t, owners/2, freed.Load())
			}
			for _, r := range held {
				require.NoError(t, r.Close())
			}
			runtime.KeepAlive(all)
			f.collected()
			assert.EqualValues(t, owners, freed.Load())
		})
	}
}

func TestAnOwnerIsReleasedOrReported(t *testing.T) {
	checkOwner[struct{ address uintptr }](t, true)
	checkOwner[byte](t, true)
	checkOwner[[15]byte](t, true)
	checkOwner[struct {
		_ [0]func()
		_ int32
	}](t, true)

	checkOwner[[16]byte](t, false)
	checkOwner[owner](t, false)
	checkOwner[[1]struct{ _ unsafe.Pointer }](t, false)
	checkOwner[map[int]int](t, false)
	checkOwner[func()](t, false)
}

func TestOwnersWithNoSize(t *testing.T) { checkNoSize[struct{}](t) }

// checkNoSize is generic so that gpusinkvet does not report it.
func checkNoSize[T any](t *testing.T) {
	f := plain(t)
	_, err := finalizer.SetFinalizerWith(f.Queue, new(T), func(*T) {}, finalizer.Options{})
	assert.ErrorContains(t, err, "no size")
	_, err = finalizer.Attach(f.Queue, new(T), 0, func(int) error { return nil }, finalizer.Options{})
	require.NoError(t, err)
	assert.ErrorContains(t, f.errs.Drain(), "struct {}: its owner has under 16 bytes")

	// They share an address, but must not replace each other's finalizers.
	a := finalizer.SetFinalizer(f.Queue, new(T), func(*T) { f.note("a") })
	b := finalizer.SetFinalizer(f.Queue, new(T), func(*T) { f.note("b") })
	require.NoError(t, errors.Join(a.Close(), b.Close()))
	assert.Equal(t, []string{"a", "b"}, f.released())
}
