// Command finalizers shows the smallest adoption: a library that frees its buffers
// from runtime.SetFinalizer stops losing the errors. It needs no GPU.
//
// The four numbered places are all that changed.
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

type buffer struct {
	name string
	held *finalizer.Resource // Without a pointer, a small object may never be collected.
}

func newBuffer(name string) (_ *buffer, err error) {
	b := &buffer{name: name}
	// 2. This was runtime.SetFinalizer(b, (*buffer).free), which ignores the result.
	b.held, err = finalizer.SetFinalizerWith(releases, b, (*buffer).free, finalizer.Options{Label: name, CallerSkip: 1})
	if err != nil {
		return nil, errors.Join(err, b.free())
	}
	return b, nil
}

// Close frees the buffer now, unless it has been freed.
func (b *buffer) Close() error { return b.held.Close() }

// free stands for the library's call to its driver.
func (b *buffer) free() error {
	if b.name != "weights" {
		return errors.New("invalid device pointer")
	}
	return nil
}

// synchronize is wherever the library's users already check an error.
func synchronize(ctx context.Context) error {
	// 3. Wait for the frees that are due, and return what failed.
	return errors.Join(releases.Flush(ctx), deferred.Drain())
}

// shutdown comes before the library destroys its context.
func shutdown(ctx context.Context) error {
	// 4. Free what is left, so that no free can come after the context has gone.
	return errors.Join(releases.Shutdown(ctx), deferred.Drain())
}

func main() {
	ctx := context.Background()
	must(newBuffer("weights"))
	must(newBuffer("dropped"))
	kept := must(newBuffer("kept"))
	if err := finalizer.Collect(ctx); err != nil { // A real program leaves this to the runtime.
		log.Fatal(err)
	}
	fmt.Println("first sync:", synchronize(ctx))
	fmt.Println("second sync:", synchronize(ctx))
	fmt.Println("shutdown:", shutdown(ctx))
	fmt.Println("a late Close:", kept.Close())
}

func must(b *buffer, err error) *buffer {
	if err != nil {
		log.Fatal(err)
	}
	return b
}
