// Command finalizers shows the smallest adoption: a library that frees its buffers
// from runtime.SetFinalizer stops losing the errors. It needs no GPU.
//
// The three numbered places are all that changed.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/sink"
)

// 1. A place for errors that have no caller, and a queue that reports to it.
var (
	deferred sink.Sink
	releases = finalizer.NewQueue(&deferred, finalizer.QueueOptions{})
)

type buffer struct{ name string }

func newBuffer(name string) *buffer {
	b := &buffer{name}
	// 2. This was runtime.SetFinalizer(b, (*buffer).free), which ignores the result.
	finalizer.SetFinalizer(releases, b, (*buffer).free)
	return b
}

// free stands for the library's call to its driver.
func (b *buffer) free() error {
	if b.name == "stale" {
		return errors.New("invalid device pointer")
	}
	return nil
}

// synchronize is wherever the library's users already check an error.
func synchronize(ctx context.Context) error {
	// 3. Wait for the frees that are due, and return what failed.
	return errors.Join(releases.Flush(ctx), deferred.Drain())
}

func main() {
	ctx := context.Background()
	newBuffer("weights")
	newBuffer("stale")
	if err := finalizer.Collect(ctx); err != nil { // a real program leaves this to the runtime
		log.Fatal(err)
	}
	fmt.Println("first sync:", synchronize(ctx))
	fmt.Println("second sync:", synchronize(ctx))
}
