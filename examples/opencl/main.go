// Command opencl is a small OpenCL library built on packages sink, finalizer and stream,
// and a demo of the failures that it reports. It needs no cgo.
//
// This file is the demo, and the others are the library. All that package stream needs
// is in backend.go, which docs/backend.md explains.
//
// OPENCL_LIBRARY names a loader other than the system's, and OPENCL_PLATFORM picks a
// platform by part of its name.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/gpusink/gpusink/finalizer"
)

const scaleSource = `kernel void scale(global const float *x, global float *y, float a) {
	size_t i = get_global_id(0);
	y[i] = a * x[i];
}`

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

type demo struct {
	dev           *Device
	compute, copy *Queue
	scale         *Kernel
	x, y          *Buffer
}

func run(ctx context.Context, out io.Writer) (err error) {
	var d demo
	if d.dev, err = Open(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.dev.Shutdown(ctx)) }() // This releases all that is left.
	var errs [5]error
	d.compute, errs[0] = d.dev.NewQueue("compute")
	d.copy, errs[1] = d.dev.NewQueue("copy")
	d.scale, errs[2] = d.dev.Build(scaleSource, "scale")
	d.x, errs[3] = d.dev.NewBuffer("x", 4)
	d.y, errs[4] = d.dev.NewBuffer("y", 4)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}

	values := []float32{1, 2, 3, 4}
	d.copy.Write(d.x, values)
	d.compute.Launch(d.scale, 4, 0, d.x.In(), d.y.Out(), Float(2))
	if err := d.copy.Read(ctx, d.y, values); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(out, "On %s, twice [1 2 3 4] is %v.\n", d.dev.Name(), values); err != nil {
		return err
	}

	for _, scene := range []struct {
		title string
		play  func(context.Context) (shown, err error)
	}{
		{"A failed enqueue", d.failedEnqueue},
		{"A failed callback", d.failedCallback},
		{"A failed release", d.failedRelease},
		{"A timeout", d.timeout},
		{"A command that fails after it was queued", d.lateFailure},
	} {
		shown, err := scene.play(ctx)
		if err != nil || shown == nil {
			return errors.Join(fmt.Errorf("%q did not go as planned", scene.title), shown, err)
		}
		if note := Notes(); note != nil {
			shown = fmt.Errorf("%w\nthe driver adds: %w", shown, note)
		}
		if _, err := fmt.Fprintf(out, "\n%s:\n  %s\n", scene.title, strings.ReplaceAll(shown.Error(), "\n", "\n  ")); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) failedEnqueue(ctx context.Context) (shown, err error) {
	d.compute.Launch(d.scale, 4, 3, d.x.In(), d.y.Out(), Float(2)) // Groups of 3 do not make 4.
	return d.compute.Sync(ctx), nil
}

func (d *demo) failedCallback(ctx context.Context) (shown, err error) {
	d.compute.Callback(func(context.Context, error) error { return errors.New("nobody is listening") })
	return d.compute.Sync(ctx), nil
}

func (d *demo) failedRelease(ctx context.Context) (shown, err error) {
	// Other code ignored a failed clCreateBuffer, and the buffer is dropped with no Close.
	if _, err := d.dev.Adopt("theirs", 0, 1024); err != nil {
		return nil, err
	}
	if err := finalizer.Collect(ctx); err != nil {
		return nil, err
	}
	return d.dev.Sync(ctx), nil
}

func (d *demo) timeout(ctx context.Context) (shown, err error) {
	gate, err := d.dev.NewGate("slow input")
	if err != nil {
		return nil, err
	}
	d.compute.Launch(d.scale, 4, 0, d.x.In(), d.y.Out(), Float(3), gate.Wait())
	soon, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	shown = d.compute.Sync(soon)
	return shown, errors.Join(gate.Open(), d.compute.Sync(ctx))
}

func (d *demo) lateFailure(ctx context.Context) (shown, err error) {
	gate, err := d.dev.NewGate("lost input")
	if err != nil {
		return nil, err
	}
	d.compute.Launch(d.scale, 4, 0, d.x.In(), d.y.Out(), Float(4), gate.Wait())
	if err := gate.Fail(); err != nil {
		return nil, err
	}
	return errors.Join(d.compute.Sync(ctx), d.copy.Read(ctx, d.y, make([]float32, 4))), nil
}
