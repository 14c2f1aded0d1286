//go:build (linux || windows) && (amd64 || arm64)

package dl

import (
	"fmt"

	"github.com/ebitengine/purego"
)

// CallWith is CallWord for a caller that has heap memory of its own for the arguments.
func CallWith(fn uintptr, args []uintptr) uintptr {
	r, _, _ := purego.SyscallN(fn, args...)
	return r
}

// Bind makes *fn call the C function at addr. It is slower than a Frame, but can pass a struct by value.
func Bind[F any](fn *F, addr uintptr) { purego.RegisterFunc(fn, addr) }

func newCallback(fn any) (addr uintptr, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("make a callback: %v", p)
		}
	}()
	return purego.NewCallback(fn), nil
}
