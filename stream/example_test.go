package stream_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"

	"github.com/gpusink/gpusink/stream"
)

// worker is a tiny backend: one goroutine that runs functions in order.
type worker struct {
	work         chan func()
	queued, done atomic.Int64
}

func newWorker() *worker {
	w := &worker{work: make(chan func(), 256)}
	go func() {
		for fn := range w.work {
			fn()
			w.done.Add(1)
		}
	}()
	return w
}

func (w *worker) enqueue(fn func()) error {
	w.queued.Add(1)
	w.work <- fn
	return nil
}

func (w *worker) NewMarker() (stream.Marker, error) { return &position{worker: w}, nil }
func (w *worker) Close() error                      { close(w.work); return nil }

// position is the worker's marker.
type position struct {
	worker *worker
	at     int64
}

func (p *position) Place() error           { p.at = p.worker.queued.Load(); return nil }
func (p *position) Reached() (bool, error) { return p.worker.done.Load() >= p.at, nil }
func (p *position) Close() error           { return nil }

func Example() {
	ctx := context.Background()
	dev, err := stream.NewDevice(stream.Config{NoBlame: true}) // keeps line numbers out of the output
	if err != nil {
		log.Fatal(err)
	}
	w := newWorker()
	s, err := dev.NewStream(w, stream.Options{Label: "main"})
	if err != nil {
		log.Fatal(err)
	}

	x := dev.NewData(stream.DataOptions{Label: "x"})
	s.Submit(&stream.Work{Name: "load"}, func() error { return errors.New("no such file") }, x.Out())
	s.Submit(&stream.Work{Name: "use"}, func() error { return w.enqueue(func() { fmt.Println("skipped, since x is bad") }) }, x.In())
	s.Submit(&stream.Work{Name: "greet"}, func() error { return w.enqueue(func() { fmt.Println("independent work runs") }) })

	fmt.Println(s.Sync(ctx))
	fmt.Println(dev.Shutdown(ctx))
	// Output:
	// independent work runs
	// work "load", launch 1 on stream "main": no such file
	// <nil>
}
