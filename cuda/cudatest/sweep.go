package cudatest

import (
	"slices"
	"sync/atomic"
	"testing"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit"
)

// sweepCode is CUDA_ERROR_OPERATING_SYSTEM. Unlike invalid value or out of memory, it
// is never an answer, never retried and never fatal, so every call has to report it.
const sweepCode driver.Result = 304

// mostCalls bounds the calls whose number grows with the time spent waiting.
var mostCalls = map[testgpu.Op]int{testgpu.OpEventQuery: 32, testgpu.OpStreamQuery: 32, testgpu.OpCtxPushCurrent: 256}

// Sweep runs fn once as it is, and then again for each driver call from open to shutdown,
// each callback and each Stream.Run, with that one failing. Every run has a new Rig. The
// code is 304, operating system, which is not fatal. Waiting repeats some calls, so only
// the first 32 of each query and the first 256 bindings of the context are failed.
//
// The test fails for each run in which fn panicked, in which [New] would have found a
// leak, a misuse or a fault, or in which the error was swallowed: fn returned nil, no
// [cuda.Handler] got an error, and none was left for the next synchronization point. So fn
// should return what its Close calls return, too.
func Sweep(t testing.TB, c Config, fn func(*Rig) error) {
	t.Helper()
	plain := newRig(t, c)
	outcome := plain.run(c, fn)
	var kinds []testkit.Kind
	for _, s := range subjects() {
		calls := s.injector(plain).Calls(s.op)
		if most, polls := mostCalls[s.op]; polls {
			calls = min(calls, most)
		}
		kinds = append(kinds, testkit.Kind{Name: s.name, Calls: calls, Fail: func(nth int) testkit.Outcome { return s.fail(t, c, fn, nth) }})
	}
	testkit.Sweep(t, "cudatest", outcome, kinds)
}

// subject is one kind of call.
type subject struct {
	name     string
	op       testgpu.Op
	injector func(*Rig) *testgpu.Injector
}

func subjects() []subject {
	// Nothing can recover from a failure to restore a thread, and the others cannot fail.
	spared := []testgpu.Op{
		testgpu.OpCtxPopCurrent, testgpu.OpExchangeCaptureMode, testgpu.OpInfo, testgpu.OpSupports,
		testgpu.OpDumps,
	}
	all := []subject{
		{"a callback", testgpu.OpStreamAddCallback, func(r *Rig) *testgpu.Injector { return r.callbacks }},
		{"a Run", testgpu.OpStreamAddCallback, func(r *Rig) *testgpu.Injector { return r.runs }},
	}
	for _, op := range testgpu.Ops() {
		if !slices.Contains(spared, op) {
			all = append(all, subject{string(op), op, func(r *Rig) *testgpu.Injector { return r.faults }})
		}
	}
	return all
}

// fail makes one run.
func (s subject) fail(t testing.TB, c Config, fn func(*Rig) error, nth int) testkit.Outcome {
	t.Helper()
	r := newRig(t, c)
	in := s.injector(r)
	var calls atomic.Int64
	var line atomic.Pointer[string]
	in.Observe(func(op testgpu.Op) {
		if op == s.op && calls.Add(1) == int64(nth) {
			found := testkit.UserLine()
			line.Store(&found)
		}
	})
	in.Add(testgpu.Rule{Ops: []testgpu.Op{s.op}, Nth: nth, Code: sweepCode})
	o := r.run(c, fn)
	if where := line.Load(); where != nil {
		o.Where = *where
	}
	return o
}

// run opens the devices, calls fn and takes the rig down.
func (r *Rig) run(c Config, fn func(*Rig) error) testkit.Outcome {
	e, err := testkit.Run(func() error {
		if err := r.open(c); err != nil {
			return err
		}
		return fn(r)
	}, r.end)
	return testkit.Outcome{Ending: e, Err: err, Handled: r.handled}
}
