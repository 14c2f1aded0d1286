package main

// #cgo LDFLAGS: -lcuda -pthread
// #include <stdlib.h>
// #include "native.h"
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"time"
	"unsafe"

	"github.com/gpusink/gpusink/cuda"
)

// native runs the loops of native.c on the primary context, which it holds until
// the process ends.
type native struct {
	c         C.native
	functions map[string]C.CUfunction
}

func check(call string, code C.CUresult) error {
	if code == C.CUDA_SUCCESS {
		return nil
	}
	return fmt.Errorf("in C: %w", &cuda.DriverError{Code: int(code), Call: call})
}

func outcome(s C.status) error { return check(C.GoString(s.call), s.code) }

func openNative() (*native, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	image := C.CString(ptx)
	defer C.free(unsafe.Pointer(image))
	var c C.native
	if err := outcome(C.native_open(&c, image)); err != nil {
		return nil, err
	}
	n := &native{c, map[string]C.CUfunction{}}
	return n, n.bound(func() error { return n.find(c.module, kernelNames) })
}

func (n *native) find(module C.CUmodule, names []string) error {
	for _, name := range names {
		var f C.CUfunction
		text := C.CString(name)
		code := C.cuModuleGetFunction(&f, module, text)
		C.free(unsafe.Pointer(text))
		if err := check("cuModuleGetFunction", code); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		n.functions[name] = f
	}
	return nil
}

// load adds the kernels of another module, which lasts for one case.
func (n *native) load(t *trial, ptx []byte, names ...string) error {
	image := C.CString(string(ptx))
	defer C.free(unsafe.Pointer(image))
	return n.bound(func() error {
		var module C.CUmodule
		if err := check("cuModuleLoadData", C.cuModuleLoadData(&module, unsafe.Pointer(image))); err != nil {
			return err
		}
		t.cleanup(func() error {
			return n.bound(func() error { return check("cuModuleUnload", C.cuModuleUnload(module)) })
		})
		return n.find(module, names)
	})
}

// bound leaves no context current afterwards, so that gpusink gains nothing from it.
func (n *native) bound(fn func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := check("cuCtxPushCurrent", C.cuCtxPushCurrent(n.c.context)); err != nil {
		return err
	}
	var popped C.CUcontext
	return errors.Join(fn(), check("cuCtxPopCurrent", C.cuCtxPopCurrent(&popped)))
}

func (n *native) timed(fn func(count C.int) C.status) loop {
	return func(count int) (took time.Duration, err error) {
		err = n.bound(func() error {
			start := time.Now()
			s := fn(C.int(count))
			took = time.Since(start)
			return outcome(s)
		})
		return took, err
	}
}

func (n *native) launch(c call) C.launch {
	l := C.launch{function: n.functions[c.kernel], threads: C.uint(c.threads)}
	for i, word := range c.args {
		l.args[i] = C.uint64_t(word)
	}
	return l
}

func (n *native) inTurn(a, b call) loop {
	first, second := n.launch(a), n.launch(b)
	return n.timed(func(count C.int) C.status { return C.native_launch(n.c.stream, first, second, count) })
}

func (n *native) launchAndSync(c call) loop {
	l := n.launch(c)
	return n.timed(func(count C.int) C.status { return C.native_launch_sync(n.c.stream, l, count) })
}

func (n *native) alloc(bytes int) loop {
	return n.timed(func(count C.int) C.status { return C.native_alloc(n.c.stream, n.c.pool, C.size_t(bytes), count) })
}

func (n *native) copy(device uintptr, host []byte, up bool) loop {
	var direction C.int
	if up {
		direction = 1
	}
	return n.timed(func(count C.int) C.status {
		return C.native_copy(n.c.stream, C.CUdeviceptr(device), unsafe.Pointer(&host[0]), C.size_t(len(host)), direction, count)
	})
}

// nativeGraph is a graph that lasts for one case.
type nativeGraph struct {
	*native
	exec C.CUgraphExec
}

func (n *native) capture(t *trial, a, b call, pieces int) (*nativeGraph, error) {
	var exec C.CUgraphExec
	err := n.bound(func() error {
		return outcome(C.native_capture(n.c.stream, n.launch(a), n.launch(b), C.int(pieces), &exec))
	})
	if err != nil {
		return nil, err
	}
	t.cleanup(func() error {
		return n.bound(func() error { return check("cuGraphExecDestroy", C.cuGraphExecDestroy(exec)) })
	})
	return &nativeGraph{n, exec}, nil
}

func (g *nativeGraph) replays() loop {
	var calls C.int64_t
	return g.timed(func(count C.int) C.status { return C.native_replay(g.c.stream, g.exec, count, &calls) })
}

// calls is a loop of replays whose closing wait is off the clock.
func (g *nativeGraph) calls(count int) (time.Duration, error) {
	var ns C.int64_t
	err := g.bound(func() error { return outcome(C.native_replay(g.c.stream, g.exec, C.int(count), &ns)) })
	return time.Duration(ns), err
}

// nativeStreams is streams that last for one case.
type nativeStreams struct {
	*native
	handles []C.CUstream
}

func (n *native) streams(t *trial, count int) (*nativeStreams, error) {
	s := &nativeStreams{native: n}
	t.cleanup(func() error { return n.bound(s.destroy) })
	return s, n.bound(func() error {
		for range count {
			var h C.CUstream
			if err := check("cuStreamCreate", C.cuStreamCreate(&h, C.CU_STREAM_NON_BLOCKING)); err != nil {
				return err
			}
			s.handles = append(s.handles, h)
		}
		return nil
	})
}

func (s *nativeStreams) destroy() error {
	for _, h := range s.handles {
		if err := check("cuStreamDestroy", C.cuStreamDestroy(h)); err != nil {
			return err
		}
	}
	return nil
}

func (s *nativeStreams) spread(c call) loop {
	l := s.launch(c)
	return s.timed(func(count C.int) C.status { return C.native_spread(&s.handles[0], C.int(len(s.handles)), l, count) })
}

// threads shares the launches among a thread for each stream and its call.
func (s *nativeStreams) threads(calls []call) loop {
	launches := make([]C.launch, len(calls))
	for i, c := range calls {
		launches[i] = s.launch(c)
	}
	return func(count int) (time.Duration, error) {
		var ns C.int64_t
		err := outcome(C.native_threads(s.c.context, &s.handles[0], &launches[0], C.int(len(calls)), C.int(count/len(calls)), &ns))
		return time.Duration(ns), err
	}
}

// worstLaunch is the longest launch call on one stream while another is busy.
func (s *nativeStreams) worstLaunch(busyFor time.Duration) (time.Duration, error) {
	var worst C.int64_t
	err := s.bound(func() error {
		return outcome(C.native_worst_launch(s.handles[0], s.launch(spinCall(busyFor)), s.handles[1], s.launch(noopCall),
			C.int64_t(busyFor), &worst))
	})
	return time.Duration(worst), err
}

// awaitFault gives the time at which the driver first reports a fault on a stream.
func (n *native) awaitFault(stream uintptr, patience time.Duration) (reported time.Time, err error) {
	err = n.bound(func() error {
		code := C.native_await_fault(C.uintptr_t(stream), C.int64_t(patience))
		if code != C.CUDA_ERROR_ILLEGAL_ADDRESS {
			return fmt.Errorf("cuStreamQuery gave %d, not an illegal address", int(code))
		}
		reported = time.Now()
		return nil
	})
	if !reported.IsZero() {
		return reported, nil // even if the dead context could not be popped
	}
	return reported, err
}
