package cudatest

import (
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gpusink/gpusink/internal/driver"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/site"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// sweepCode is CUDA_ERROR_OPERATING_SYSTEM. Unlike invalid value or out of memory, it
// is never an answer, never retried and never fatal, so every call has to report it.
const sweepCode driver.Result = 304

// mostCalls bounds the calls whose number grows with the time spent waiting.
var mostCalls = map[testgpu.Op]int{testgpu.OpEventQuery: 32, testgpu.OpStreamQuery: 32, testgpu.OpCtxPushCurrent: 256}

// Sweep runs fn once as it is, and then again for each driver call from open to shutdown,
// and each run of a callback, with that one failing. Every run has a new Rig. The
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
	e, err := plain.run(c, fn)
	if err != nil {
		e.complain("%v", err)
	}
	for _, err := range e.undelivered {
		e.complain("undelivered: %v", err)
	}
	if len(e.problems) > 0 {
		t.Errorf("cudatest: with nothing failing:\n%s", strings.Join(e.problems, "\n"))
		return
	}

	runs := 0
	for _, s := range subjects() {
		calls := s.injector(plain).Calls(s.op)
		if most, polls := mostCalls[s.op]; polls {
			calls = min(calls, most)
		}
		for nth := 1; nth <= calls; nth++ {
			where, e := s.fail(t, c, fn, nth)
			if where != "" {
				runs++
			}
			if len(e.problems) > 0 {
				t.Errorf("cudatest: with call %d of %s failing, %s:\n%s", nth, s.name, where, strings.Join(e.problems, "\n"))
			}
			if e.stuck {
				return
			}
		}
	}
	t.Logf("cudatest: failed %s in turn", report.Count(runs, "call"))
}

// subject is one kind of call. Polls vary in number from run to run, so calls can be
// told apart only by counting each kind by itself.
type subject struct {
	name     string
	op       testgpu.Op
	injector func(*Rig) *testgpu.Injector
}

func subjects() []subject {
	// Nothing can recover from a failure to restore a thread, and the others cannot fail.
	spared := []testgpu.Op{testgpu.OpCtxPopCurrent, testgpu.OpExchangeCaptureMode, testgpu.OpInfo, testgpu.OpSupports}
	all := []subject{{"a callback", testgpu.OpStreamAddCallback, func(r *Rig) *testgpu.Injector { return r.callbacks }}}
	for _, op := range testgpu.Ops() {
		if !slices.Contains(spared, op) {
			all = append(all, subject{string(op), op, func(r *Rig) *testgpu.Injector { return r.faults }})
		}
	}
	return all
}

// fail makes one run. where is empty if the run made too few calls to reach its fault.
func (s subject) fail(t testing.TB, c Config, fn func(*Rig) error, nth int) (where string, _ *ending) {
	t.Helper()
	r := newRig(t, c)
	in := s.injector(r)
	var calls atomic.Int64
	var line atomic.Pointer[string]
	in.Observe(func(op testgpu.Op) {
		if op == s.op && calls.Add(1) == int64(nth) {
			found := userLine()
			line.Store(&found)
		}
	})
	in.Add(testgpu.Rule{Ops: []testgpu.Op{s.op}, Nth: nth, Code: sweepCode})
	e, err := r.run(c, fn)
	if line.Load() == nil {
		return "", &ending{stuck: e.stuck}
	}
	if err == nil && len(e.undelivered) == 0 && !r.handled && !e.stuck {
		e.complain("the error was swallowed")
	}
	return *line.Load(), e
}

// run opens the devices, calls fn and takes the rig down, even if fn ends the test.
func (r *Rig) run(c Config, fn func(*Rig) error) (e *ending, err error) {
	defer func() {
		recovered := recover()
		if e = r.end(); recovered != nil {
			err = report.Panic(recovered)
			e.complain("%v\n%s", err, debug.Stack())
		}
	}()
	if err := r.open(c); err != nil {
		return nil, err
	}
	return nil, fn(r)
}

// userLine says which line of the code under test is making a driver call.
func userLine() string {
	module := strings.TrimSuffix(reflect.TypeFor[Rig]().PkgPath(), "cuda/cudatest")
	ours := []string{"runtime.", "testing.", "sync.", module + "internal/",
		module + "cuda.", module + "cuda/cudatest.", module + "stream.", module + "finalizer."}
	pcs := make([]uintptr, 64)
	for _, pc := range pcs[:runtime.Callers(2, pcs)] {
		frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
		if !slices.ContainsFunc(ours, func(prefix string) bool { return strings.HasPrefix(frame.Function, prefix) }) {
			return "from " + site.Line(pc)
		}
	}
	return "in the background"
}
