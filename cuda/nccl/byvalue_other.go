//go:build !(linux && amd64)

package nccl

import "github.com/gpusink/gpusink/internal/cu/dl"

// callWithID calls a function whose third parameter is an ncclUniqueId by value.
// On arm64 and Windows that is the address of a copy.
func callWithID(f *dl.Frame, fn, comm, size uintptr, id ID, rank, config uintptr) result {
	return result(f.Call(fn, comm, size, dl.Ref(f, &id), rank, config))
}
