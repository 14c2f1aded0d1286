package model_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// The simulator reads only the declarations.
var ptx = []byte(`.version 7.0
.target sm_75
.address_size 64
.visible .entry mix(.param .u32 id, .param .u32 n, .param .u32 keep, .param .u64 src, .param .u64 dst) { ret; }
.visible .entry tick(.param .u32 id) { ret; }
.visible .entry last(.param .align 8 .b8 check[32], .param .u32 graph) { ret; }
.visible .entry fault() { ret; }
`)

func mix(id, src, kept uint32) uint32 { return 31*src + 7*kept + id + 1 }

// mostOps bounds a program's history.
const mostOps = 1024

// witness is what kernels, callbacks, releases and the handler report to. It refers
// to no handle, so that they can be collected.
type witness struct {
	// Atomics, since a lock would order the kernels and hide their races.
	runs     [mostOps]atomic.Int32
	faulting atomic.Bool // kernels that were queued may never run

	mu         sync.Mutex
	told       map[int]error
	handled    []error
	complaints []string
}

func (v *witness) register(sim *testgpu.Driver) {
	sim.Register("mix", func(c *testgpu.Call) {
		id, n, keep := testgpu.Arg[uint32](c, 0), int(testgpu.Arg[uint32](c, 1)), testgpu.Arg[uint32](c, 2)
		src, dst := testgpu.Slice[uint32](c, 3, n), testgpu.Slice[uint32](c, 4, n)
		for i := range dst {
			dst[i] = mix(id, src[i], keep*dst[i])
		}
		if id < mostOps { // A graph's pieces are no ops.
			v.runs[id].Add(1)
		}
	})
	sim.Register("tick", func(c *testgpu.Call) { v.runs[testgpu.Arg[uint32](c, 0)].Add(1) })
	sim.Register("fault", func(c *testgpu.Call) { c.Fail(driver.IllegalAddress) })
}

func (v *witness) complain(format string, args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.complaints = append(v.complaints, fmt.Sprintf(format, args...))
}

func (v *witness) complaintsSoFar() []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Clone(v.complaints)
}

// expectRun complains of each op that has not run yet.
func (v *witness) expectRun(what string, ids []int) {
	for _, id := range ids {
		if v.runs[id].Load() == 0 {
			v.complain("%s came before op %d", what, id)
		}
	}
}

func (v *witness) tell(id int, status error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.told[id] = status
}

func (v *witness) status(id int) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.told[id]
}

func (v *witness) handle(err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.handled = append(v.handled, err)
}

func (v *witness) takeHandled() []error {
	v.mu.Lock()
	defer v.mu.Unlock()
	errs := v.handled
	v.handled = nil
	return errs
}
