//go:build cgo

package tiny

import (
	"runtime"
	"runtime/cgo"
)

type context cgo.Incomplete

func opaque(owner *struct{ handle *context }) {
	runtime.AddCleanup(owner, func(int) {}, 0) // want `owner of type`
}
