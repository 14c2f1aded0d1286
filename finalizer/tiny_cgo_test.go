//go:build cgo

package finalizer_test

import (
	"runtime/cgo"
	"testing"
)

func TestAPointerToAnIncompleteCTypeDoesNotSaveAnOwner(t *testing.T) {
	type context struct{ _ cgo.Incomplete }
	checkOwner[struct{ handle *context }](t, true)
}
