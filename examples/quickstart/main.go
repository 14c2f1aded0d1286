// Quickstart launches a kernel with a bad pointer, and prints who did it.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/gpusink/gpusink/cuda"
)

const ptx = `.version 7.0
.target sm_75
.address_size 64
.entry store(.param .u64 p) { .reg .u64 a; ld.param.u64 a, [p]; st.global.u32 [a], 1; }`

func main() {
	ctx := context.Background()
	dev := must(cuda.Open(0))
	store := must(must(dev.LoadModule(ctx, []byte(ptx))).Kernel("store"))
	s := must(dev.NewStream(cuda.Label("decode")))

	out := cuda.AllocOn[int32](s, 1) // freed by Close, or after collection
	s.Launch(store, cuda.Grid1D(1, 1), out.Out())
	s.Launch(store, cuda.Grid1D(1, 1), cuda.Value(uint64(16)))
	fmt.Println(s.Sync(ctx)) // the one place to check
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
