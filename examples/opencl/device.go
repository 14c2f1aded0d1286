package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream"
)

// Device is an OpenCL context with one device. It is safe for concurrent use.
type Device struct {
	name        string
	id, context uintptr
	order       *order
	gates       *gates
	core        *stream.Device
	releases    *finalizer.Queue    // Their failures go to core.
	root        *finalizer.Resource // root is the context, and the parent of all else.
}

// Open opens the first device of the first platform whose name contains OPENCL_PLATFORM.
func Open() (*Device, error) {
	id, name, err := findDevice(os.Getenv("OPENCL_PLATFORM"))
	if err != nil {
		return nil, err
	}
	o := new(order)
	d := &Device{name: name, id: id, order: o}
	if d.core, err = stream.NewDevice(config()); err != nil {
		return nil, err
	}
	d.gates = &gates{order: o, record: d.core.Record, shut: map[uintptr]bool{}}
	if d.context, err = clCreateContext.create(0, 1, uintptr(unsafe.Pointer(&id)), noteCallback(), 0); err != nil {
		return nil, err
	}
	// The context has a queue of its own, which shuts down last.
	last := finalizer.NewQueue(d.core, finalizer.QueueOptions{})
	d.releases = finalizer.NewQueue(d.core, finalizer.QueueOptions{})
	d.core.Manage(d.releases)
	d.core.Manage(last)
	release := func(context uintptr) error { return errors.Join(o.release(), clReleaseContext.call(context)) }
	if d.root, err = finalizer.Attach(last, d, d.context, release, finalizer.Options{Kind: "context", CallerSkip: 1}); err != nil {
		return nil, errors.Join(err, clReleaseContext.call(d.context))
	}
	return d, nil
}

// config is not Sticky, since work can succeed behind a command that failed.
func config() stream.Config {
	return stream.Config{Name: "the OpenCL device", Fatal: isFatal, Remedy: "its context is lost: restart the process"}
}

func findDevice(wanted string) (id uintptr, name string, err error) {
	if err := load(); err != nil {
		return 0, "", err
	}
	platforms, err := clGetPlatformIDs.handles()
	if err != nil {
		return 0, "", &AbsentError{err}
	}
	var seen []string
	for _, p := range platforms {
		platform, err := clGetPlatformInfo.text(p, platformName)
		if err != nil {
			return 0, "", err
		}
		if seen = append(seen, platform); !strings.Contains(platform, wanted) {
			continue
		}
		if ids, err := clGetDeviceIDs.handles(p, allDevices); err == nil && len(ids) > 0 {
			name, err = clGetDeviceInfo.text(ids[0], deviceName)
			return ids[0], name + " (" + platform + ")", err
		}
	}
	return 0, "", &AbsentError{fmt.Errorf("of the platforms %q, none has a device and matches OPENCL_PLATFORM=%q", seen, wanted)}
}

// Name names the device and its platform.
func (d *Device) Name() string { return d.name }

// Sync waits for every queue and for the releases that are due, and returns all that failed.
func (d *Device) Sync(ctx context.Context) error { return d.core.Sync(ctx) }

// Shutdown is Sync, and then releases everything.
func (d *Device) Shutdown(ctx context.Context) error { return d.core.Shutdown(ctx) }

// use runs fn while the context cannot be released.
func (d *Device) use(fn func() error) error {
	if err := d.core.Usable(); err != nil {
		return err
	}
	if !d.root.Retain() {
		return d.core.Usable()
	}
	defer d.root.Release()
	return d.core.Check(fn())
}

// own makes a handle, and has it released by Close or once owner is collected. Its errors
// name the line that called own's caller.
func own[T any](d *Device, owner *T, o finalizer.Options, create func() (uintptr, error), release func(uintptr, finalizer.Info) error) (handle uintptr, held *finalizer.Resource, err error) {
	o.Parent, o.CallerSkip = d.root, 4
	err = d.use(func() (err error) {
		if handle, err = create(); err != nil {
			return fmt.Errorf("make %s %q: %w", o.Kind, o.Label, err)
		}
		what := new(atomic.Pointer[finalizer.Info]) // A Shutdown can run the release before Attach returns.
		what.Store(&finalizer.Info{Kind: o.Kind, Label: o.Label})
		free := func(handle uintptr) error { return release(handle, *what.Load()) }
		if held, err = finalizer.Attach(d.releases, owner, handle, free, o); err != nil {
			return errors.Join(err, free(handle))
		}
		info := held.Info()
		what.Store(&info)
		return nil
	})
	return handle, held, err
}
