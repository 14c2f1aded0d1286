package kernels

import (
	_ "embed" // It is for StepPTX.

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// StepPTX is step.cu, compiled. The first argument of its kernel is three int32s that start as zeros.
//
//go:embed step.ptx
var StepPTX []byte

// Fault is a way in which the kernel "step" can fault.
type Fault struct {
	Name string
	How  int32 // This is the kernel's last argument.
	Code driver.Result
	Line int
}

// The faults of the kernel "step".
var (
	BadLoad    = Fault{"load", 0, driver.IllegalAddress, 15}
	Misaligned = Fault{"misaligned", 1, driver.MisalignedAddress, 16}
	Assert     = Fault{"assert", 2, driver.Assert, 18}
	Trap       = Fault{"trap", 3, driver.LaunchFailed, 19}
	LastStore  = Fault{"last store", 4, driver.IllegalAddress, 20}
)

func step(c *testgpu.Call) {
	const actingThread = 37
	count := testgpu.Slice[int32](c, 0, 3)
	if c.Block[0] <= actingThread {
		return
	}
	if count[0] != testgpu.Arg[int32](c, 1) {
		count[0]++
		return
	}
	fault := []Fault{BadLoad, Misaligned, Assert, Trap, LastStore}[testgpu.Arg[int32](c, 2)]
	if fault == LastStore {
		c.LastAct()
	}
	c.Fail(fault.Code)
}
