package main

import (
	"cmp"
	"errors"
	"fmt"
)

// Error is a status other than success.
type Error struct {
	Call string // Call is empty for the status with which a command ended.
	Code int32
}

const (
	deviceNotAvailable  = -2
	outOfResources      = -5
	failedDependency    = -14
	invalidCommandQueue = -36
	invalidMemObject    = -38
	invalidGroupSize    = -54
	nvidiaFault         = -9999
)

var statusNames = map[int32]string{
	-1:                  "CL_DEVICE_NOT_FOUND",
	deviceNotAvailable:  "CL_DEVICE_NOT_AVAILABLE",
	-4:                  "CL_MEM_OBJECT_ALLOCATION_FAILURE",
	outOfResources:      "CL_OUT_OF_RESOURCES",
	-6:                  "CL_OUT_OF_HOST_MEMORY",
	-11:                 "CL_BUILD_PROGRAM_FAILURE",
	failedDependency:    "CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST",
	-30:                 "CL_INVALID_VALUE",
	invalidCommandQueue: "CL_INVALID_COMMAND_QUEUE",
	invalidMemObject:    "CL_INVALID_MEM_OBJECT",
	-46:                 "CL_INVALID_KERNEL_NAME",
	-51:                 "CL_INVALID_ARG_SIZE",
	invalidGroupSize:    "CL_INVALID_WORK_GROUP_SIZE",
	-61:                 "CL_INVALID_BUFFER_SIZE",
	-1001:               "CL_PLATFORM_NOT_FOUND_KHR",
}

func (e *Error) Error() string {
	if e.Call == "" { // Drivers choose these freely, so the name of the code could mislead.
		return fmt.Sprintf("the command ended with status %d", e.Code)
	}
	return fmt.Sprintf("%s: %s (%d)", e.Call, cmp.Or(statusNames[e.Code], "status"), e.Code)
}

// isFatal says which errors end a context. OpenCL leaves that to each driver, and these are NVIDIA's.
func isFatal(err error) bool {
	var e *Error
	if !errors.As(err, &e) {
		return false
	}
	switch e.Code {
	case deviceNotAvailable, nvidiaFault:
		return true
	case invalidCommandQueue: // No queue is used after its release, so the driver has dropped it.
		return true
	}
	return false
}

// AbsentError says that there is no OpenCL device, and how to get one.
type AbsentError struct{ Err error }

func (e *AbsentError) Error() string {
	return fmt.Sprintf(`no OpenCL: %v
  install your GPU's OpenCL driver, or PoCL, which runs on the CPU:
    micromamba create --prefix DIR --channel conda-forge pocl-cpu ocl-icd
    export OPENCL_LIBRARY=DIR/lib/libOpenCL.so.1 OCL_ICD_VENDORS=DIR/etc/OpenCL/vendors`, e.Err)
}

func (e *AbsentError) Unwrap() error { return e.Err }
