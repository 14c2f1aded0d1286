package nccl

import (
	"encoding/binary"
	"slices"

	"github.com/gpusink/gpusink/internal/cu/dl"
)

// callWithID calls a function whose third parameter is an ncclUniqueId by value.
// System V copies it to the stack, and it takes no register. So the other four
// come first, then two words to fill the registers, then its sixteen.
func callWithID(f *dl.Frame, fn, comm, size uintptr, id ID, rank, config uintptr) result {
	args := []uintptr{comm, size, rank, config, 0, 0}
	for word := range slices.Chunk(id[:], 8) {
		args = append(args, uintptr(binary.LittleEndian.Uint64(word)))
	}
	return result(f.Call(fn, args...))
}
