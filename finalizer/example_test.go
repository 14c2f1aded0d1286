package finalizer_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/sink"
)

func Example() {
	type Buffer struct{ *finalizer.Resource }
	var errs sink.Sink
	queue := finalizer.NewQueue(&errs, finalizer.QueueOptions{})

	free := func(address uintptr) error { return fmt.Errorf("invalid address %#x", address) }
	allocate := func(label string, address uintptr) *Buffer {
		b := new(Buffer)
		var err error
		b.Resource, err = finalizer.Attach(queue, b, address, free,
			finalizer.Options{Op: "free", Kind: "buffer", Label: label, Bytes: 64 << 20, NoSite: true})
		if err != nil {
			log.Fatal(err)
		}
		return b
	}

	weights := allocate("weights", 0x1000)
	allocate("kv-cache", 0x2000) // never closed

	// A program need not force a collection; this one wants its error now.
	ctx := context.Background()
	if err := errors.Join(finalizer.Collect(ctx), queue.Flush(ctx)); err != nil {
		log.Fatal(err)
	}
	fmt.Println("from the sink:", errs.Drain())
	fmt.Println("from Close:", weights.Close())
	// Output:
	// from the sink: free buffer "kv-cache" (64 MiB): invalid address 0x2000
	// from Close: free buffer "weights" (64 MiB): invalid address 0x1000
}
