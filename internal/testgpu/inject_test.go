package testgpu_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// absent is a driver that panics if a call reaches it.
type absent struct {
	driver.Driver
}

// quick answers the hot calls without allocating.
type quick struct{ driver.Driver }

func (quick) LaunchKernel(*driver.Launch) driver.Result     { return driver.Success }
func (quick) StreamQuery(driver.Stream) driver.Result       { return driver.Success }
func (quick) CtxPopCurrent() driver.Result                  { return driver.Success }
func (quick) PrimaryCtxRelease(driver.Device) driver.Result { return driver.Success }

// failures makes n queries, and lists those that failed, from 1.
func failures(in *testgpu.Injector, n int) (failed []int) {
	for i := 1; i <= n; i++ {
		if in.StreamQuery(0) != driver.Success {
			failed = append(failed, i)
		}
	}
	return failed
}

func TestEveryMethodFailsAsItsOwnOp(t *testing.T) {
	var methods []testgpu.Op
	for all, i := reflect.TypeFor[absent](), 0; i < all.NumMethod(); i++ {
		methods = append(methods, testgpu.Op(all.Method(i).Name))
	}
	assert.ElementsMatch(t, methods, testgpu.Ops())

	for _, op := range methods {
		in := testgpu.Inject(absent{})
		in.Add(testgpu.Rule{Ops: []testgpu.Op{op}, Code: driver.NotPermitted})
		method := reflect.ValueOf(in).MethodByName(string(op))
		args := make([]reflect.Value, method.Type().NumIn())
		for i := range args {
			args[i] = reflect.Zero(method.Type().In(i))
		}
		for _, out := range method.Call(args) {
			if r, ok := reflect.TypeAssert[driver.Result](out); ok {
				assert.Equal(t, driver.NotPermitted, r, op)
			} else {
				assert.True(t, out.IsZero(), op)
			}
		}
		assert.Equal(t, []testgpu.Injection{{Op: op, Code: driver.NotPermitted, Call: 1}}, in.Injected())
	}
}

func TestNthCountsMatchingCallsSinceAdd(t *testing.T) {
	in := testgpu.Inject(quick{})
	in.StreamQuery(0)
	in.Add(testgpu.Rule{Nth: 3})
	in.Add(testgpu.Rule{Nth: 4, Ops: []testgpu.Op{testgpu.OpStreamQuery}, Code: driver.OutOfMemory})
	in.LaunchKernel(new(driver.Launch))
	in.CtxPopCurrent()
	assert.Equal(t, []int{2, 4}, failures(in, 6))
	assert.Equal(t, []testgpu.Injection{
		{Op: testgpu.OpStreamQuery, Code: driver.InvalidValue, Call: 3},
		{Op: testgpu.OpStreamQuery, Code: driver.OutOfMemory, Call: 4},
	}, in.Injected())
	assert.Equal(t, 8, in.Calls())
	assert.Equal(t, 2, in.Calls(testgpu.OpLaunchKernel, testgpu.OpCtxPopCurrent))
}

func TestEmptyOpsSpareSomeCalls(t *testing.T) {
	simulate(t, testgpu.Config{}, func(g *sim) {
		in := testgpu.Inject(g.Driver)
		remove := in.Add(testgpu.Rule{})
		assert.True(g.t, in.Info().Simulated)
		assert.True(g.t, in.Supports(driver.Pools))
		g.ok(result(in.ExchangeCaptureMode(driver.CaptureGlobal)))
		g.ok(in.CtxPopCurrent())
		g.is(driver.InvalidValue, in.StreamDestroy(g.s))
		remove()
		remove()
		g.ok(in.StreamDestroy(g.s))
	})
}

func TestChanceFollowsItsSeed(t *testing.T) {
	trial := func(seed uint64) []int {
		in := testgpu.Inject(quick{})
		in.Add(testgpu.Rule{Chance: 0.25, Seed: seed})
		return failures(in, 1000)
	}
	assert.InDelta(t, 250, len(trial(1)), 50)
	assert.Equal(t, trial(1), trial(1))
	assert.NotEqual(t, trial(1), trial(2))
}

func TestFatalCodeSticks(t *testing.T) {
	in := testgpu.Inject(quick{})
	remove := in.Add(testgpu.Rule{Nth: 2, Code: driver.IllegalAddress})
	assert.Equal(t, []int{2, 3, 4}, failures(in, 4))
	remove()
	assert.Equal(t, driver.IllegalAddress, in.MemFree(1))
	assert.Equal(t, driver.Success, in.CtxPopCurrent())
	assert.Equal(t, driver.Success, in.PrimaryCtxRelease(0))
	assert.Len(t, in.Injected(), 1)
}

func TestObserverRunsFirstAndMayUseTheInjector(t *testing.T) {
	in := testgpu.Inject(quick{})
	var seen []testgpu.Op
	in.Observe(func(op testgpu.Op) {
		if seen = append(seen, op); op == testgpu.OpLaunchKernel {
			in.Add(testgpu.Rule{Nth: 1})
		}
	})
	assert.Equal(t, driver.Success, in.StreamQuery(0))
	assert.Equal(t, driver.InvalidValue, in.LaunchKernel(new(driver.Launch)))
	in.Observe(nil)
	in.StreamQuery(0)
	assert.Equal(t, []testgpu.Op{testgpu.OpStreamQuery, testgpu.OpLaunchKernel}, seen)
}

func TestPassingThroughAllocatesNothing(t *testing.T) {
	in, l := testgpu.Inject(quick{}), new(driver.Launch)
	in.Add(testgpu.Rule{Chance: 0.5, Nth: 1 << 30})
	in.Observe(func(testgpu.Op) {})
	assert.Zero(t, testing.AllocsPerRun(100, func() { in.LaunchKernel(l) }))
}

func TestRuleString(t *testing.T) {
	assert.Equal(t, "fail call 3 of MemAlloc or MemFree with out of memory (CUDA_ERROR_OUT_OF_MEMORY, 2)",
		testgpu.Rule{Ops: []testgpu.Op{testgpu.OpMemAlloc, testgpu.OpMemFree}, Nth: 3, Code: driver.OutOfMemory}.String())
	assert.Equal(t, "fail each call, by chance 0.1 (seed 7), with invalid value (CUDA_ERROR_INVALID_VALUE, 1)",
		testgpu.Rule{Chance: 0.1, Seed: 7}.String())
}
