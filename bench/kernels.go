package main

import (
	"math"
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// secondNoop lets two empty kernels take turns, so that nobody gains from repeats.
const secondNoop = `
.visible .entry noop2()
{
	ret;
}
`

// smallPTX is a module that is quick to compile.
const smallPTX = ".version 7.0\n.target sm_75\n.address_size 64\n" + secondNoop

var (
	ptx         = string(kernels.PTX) + secondNoop
	kernelNames = []string{"noop", "noop2", "saxpy", "spin", "store", "late_store", "check_index", "trap"}
)

var oneThread = cuda.Grid1D(1, 1)

// call is a launch of one block, for C and the peer.
type call struct {
	kernel  string
	threads int
	args    []uint64
}

var (
	noopCall  = call{kernel: "noop", threads: 1}
	noop2Call = call{kernel: "noop2", threads: 1}
)

func spinCall(d time.Duration) call { return call{"spin", 1, []uint64{uint64(d)}} }

func saxpyCall(n int, a float32, x, y uintptr) call {
	return call{"saxpy", n, []uint64{uint64(n), uint64(math.Float32bits(a)), uint64(x), uint64(y)}}
}
