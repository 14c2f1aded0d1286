package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/gpusink/gpusink/sink"
)

// The constants are from cl.h.
const (
	allDevices      = 0xFFFFFFFF
	platformName    = 0x0902
	deviceName      = 0x102B
	readWrite       = 1
	buildLog        = 0x1183
	kernelArgCount  = 0x1191
	executionStatus = 0x11D3

	complete = 0 // A command's status counts down to this, and is negative if it failed.
	queued   = 3 // The command has not been sent to the device yet.

	word = unsafe.Sizeof(uintptr(0))
)

// function is one of OpenCL's. Its address is set by load.
type function struct {
	name    string
	address uintptr
}

var functions []*function

func declare(name string) *function {
	f := &function{name: name}
	functions = append(functions, f)
	return f
}

// All of these are in OpenCL 1.2.
var (
	clGetPlatformIDs             = declare("clGetPlatformIDs")
	clGetPlatformInfo            = declare("clGetPlatformInfo")
	clGetDeviceIDs               = declare("clGetDeviceIDs")
	clGetDeviceInfo              = declare("clGetDeviceInfo")
	clCreateContext              = declare("clCreateContext")
	clReleaseContext             = declare("clReleaseContext")
	clCreateCommandQueue         = declare("clCreateCommandQueue")
	clReleaseCommandQueue        = declare("clReleaseCommandQueue")
	clFlush                      = declare("clFlush")
	clCreateBuffer               = declare("clCreateBuffer")
	clReleaseMemObject           = declare("clReleaseMemObject")
	clCreateProgramWithSource    = declare("clCreateProgramWithSource")
	clBuildProgram               = declare("clBuildProgram")
	clGetProgramBuildInfo        = declare("clGetProgramBuildInfo")
	clReleaseProgram             = declare("clReleaseProgram")
	clCreateKernel               = declare("clCreateKernel")
	clGetKernelInfo              = declare("clGetKernelInfo")
	clSetKernelArg               = declare("clSetKernelArg")
	clReleaseKernel              = declare("clReleaseKernel")
	clEnqueueNDRangeKernel       = declare("clEnqueueNDRangeKernel")
	clEnqueueReadBuffer          = declare("clEnqueueReadBuffer")
	clEnqueueWriteBuffer         = declare("clEnqueueWriteBuffer")
	clEnqueueMarkerWithWaitList  = declare("clEnqueueMarkerWithWaitList")
	clEnqueueBarrierWithWaitList = declare("clEnqueueBarrierWithWaitList")
	clCreateUserEvent            = declare("clCreateUserEvent")
	clSetUserEventStatus         = declare("clSetUserEventStatus")
	clGetEventInfo               = declare("clGetEventInfo")
	clWaitForEvents              = declare("clWaitForEvents")
	clRetainEvent                = declare("clRetainEvent")
	clReleaseEvent               = declare("clReleaseEvent")
)

var load = sync.OnceValue(func() error {
	symbol, err := openLibrary(cmp.Or(os.Getenv("OPENCL_LIBRARY"), loaderName()))
	if err != nil {
		return &AbsentError{err}
	}
	for _, f := range functions {
		if f.address, err = symbol(f.name); err != nil {
			return &AbsentError{fmt.Errorf("bind %s: %w", f.name, err)}
		}
	}
	return nil
})

// call is for a function that returns a status. An argument may be the address of Go
// memory, converted in the call itself, which then stays in place until call returns.
//
//go:uintptrescapes
func (f *function) call(args ...uintptr) error {
	status, _, _ := purego.SyscallN(f.address, args...)
	return f.check(int32(status))
}

// create is for a function that returns a handle, and takes the address of a status last.
//
//go:uintptrescapes
func (f *function) create(args ...uintptr) (uintptr, error) {
	status := new(int32)
	handle := f.result(append(args, 0), uintptr(unsafe.Pointer(status)))
	return handle, f.check(*status)
}

//go:uintptrescapes
func (f *function) result(args []uintptr, last uintptr) uintptr {
	args[len(args)-1] = last
	result, _, _ := purego.SyscallN(f.address, args...)
	return result
}

func (f *function) check(status int32) error {
	if status == 0 {
		return nil
	}
	return &Error{Call: f.name, Code: status}
}

// text is for a query whose answer is a string.
func (f *function) text(args ...uintptr) (string, error) {
	var size uintptr
	if err := f.query(args, 0, 0, uintptr(unsafe.Pointer(&size))); err != nil {
		return "", err
	}
	text := make([]byte, size+1)
	err := f.query(args, size, uintptr(unsafe.Pointer(&text[0])), 0)
	return strings.TrimRight(string(text), "\x00\n "), err
}

// handles is for a query whose answer is a list.
func (f *function) handles(args ...uintptr) ([]uintptr, error) {
	var n uint32
	if err := f.query(args, 0, 0, uintptr(unsafe.Pointer(&n))); err != nil || n == 0 {
		return nil, err
	}
	list := make([]uintptr, n)
	return list, f.query(args, uintptr(n), uintptr(unsafe.Pointer(&list[0])), 0)
}

//go:uintptrescapes
func (f *function) query(subject []uintptr, room, answer, size uintptr) error {
	return f.call(append(subject, room, answer, size)...)
}

func cString(s string) *byte { return &append([]byte(s), 0)[0] }

// commandStatus does not wait.
func commandStatus(event uintptr) (int32, error) {
	var status int32
	err := clGetEventInfo.call(event, executionStatus, 4, uintptr(unsafe.Pointer(&status)), 0)
	return status, err
}

// settledStatus is commandStatus for a caller that will rely on what the command wrote. To see
// that it is complete is no synchronization point, but the wait, which then returns at once, is one.
func settledStatus(event uintptr) (int32, error) {
	status, err := commandStatus(event)
	if err == nil && status == complete {
		list := [1]uintptr{event}
		err = clWaitForEvents.call(1, uintptr(unsafe.Pointer(&list)))
	}
	return status, err
}

// notes holds what drivers say on their own threads, where nothing may wait. A note
// explains a failure that a status reports too, so it is kept apart from the errors.
var notes sink.Sink

// A process can make few callbacks and frees none, so all contexts share this one.
var noteCallback = sync.OnceValue(func() uintptr {
	return purego.NewCallback(func(text *byte, _, _, _ uintptr) uintptr {
		notes.Record(errors.New(goString(text)))
		return 0
	})
})

// Notes drains what the drivers have said about failures, in their own words.
func Notes() error { return notes.Drain() }
