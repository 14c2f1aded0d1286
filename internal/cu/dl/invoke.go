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

func newCallback(fn any) (addr uintptr, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("make a callback: %v", p)
		}
	}()
	return purego.NewCallback(fn), nil
}
