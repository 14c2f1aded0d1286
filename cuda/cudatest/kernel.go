package cudatest

import (
	"fmt"
	"log/slog"
	"maps"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// Launch is one run of a kernel written in Go, which does the work of the whole grid
// on a goroutine of its stream's. The Launch, and the slices got from it, are good
// until the kernel returns. A kernel that blocks must return when the test's context
// ends.
type Launch struct {
	Grid cuda.Grid

	call *testgpu.Call
}

func newLaunch(c *testgpu.Call) *Launch {
	dim := func(d [3]uint32) cuda.Dim { return cuda.Dim{X: int(d[0]), Y: int(d[1]), Z: int(d[2])} }
	return &Launch{call: c, Grid: cuda.Grid{
		Blocks: dim(c.Grid), Threads: dim(c.Block), SharedBytes: int(c.Shared), Cluster: dim(c.Team.Cluster), Cooperative: c.Team.Cooperative != 0,
	}}
}

// Fail poisons the device with a fatal CUresult, such as 710 for a failed assert. It
// does not return.
func (l *Launch) Fail(code int) {
	if driver.Result(code).Severity() == driver.Recoverable {
		panic(fmt.Sprintf("a kernel cannot fail with %v, which is not fatal; use Rig.Inject", driver.Result(code)))
	}
	l.call.Fail(driver.Result(code))
}

// Check is GPUSINK_CHECK, where argument i is the [cuda.Check]. It gives back ok. If that is false,
// the launch fails at its next synchronization point with a [*cuda.CheckError], which has the
// caller's line. The format is C's, and takes up to eight integers or floats.
func (l *Launch) Check(i int, ok bool, format string, values ...any) bool {
	if !ok {
		l.failCheck(i, check.Ordinary, format, values)
	}
	return ok
}

// CheckFatal is GPUSINK_CHECK_FATAL. If ok is false it poisons the device, or with the guard on
// fails the launch, and does not return.
func (l *Launch) CheckFatal(i int, ok bool, format string, values ...any) {
	if !ok {
		l.failCheck(i, check.Fatal, format, values)
	}
}

func (l *Launch) failCheck(i int, form check.Form, format string, values []any) {
	_, file, line, _ := runtime.Caller(2)
	r := check.Record{File: path.Base(file), Line: uint32(line), Format: format}
	for _, value := range values {
		v := slog.AnyValue(value)
		if kind := v.Kind(); kind != slog.KindInt64 && kind != slog.KindUint64 && kind != slog.KindFloat64 || len(values) > check.MostValues {
			panic(fmt.Sprintf("a check takes up to %d integers or floats, and was given %#v", check.MostValues, values))
		}
		r.Values = append(r.Values, v)
	}
	l.call.FailCheck(i, form, r)
}

// Arg is the kernel's argument i, counted from 0. T must have its size.
func Arg[T any](l *Launch, i int) T { return testgpu.Arg[T](l.call, i) }

// Slice is the first n elements of the buffer that is argument i. It faults as [At] does.
func Slice[T any](l *Launch, i, n int) []T { return testgpu.Slice[T](l.call, i, n) }

// At is the n elements at a device address, for a kernel that follows pointers. It
// poisons the device unless one live allocation holds them all, aligned for T. With the
// guard on, it ends the kernel and fails the launch with a [*cuda.GuardError] instead, also
// for memory that the launch may not reach.
func At[T any](l *Launch, addr uintptr, n int) []T { return testgpu.At[T](l.call, driver.Ptr(addr), n) }

// Global is a variable of the kernel's module. It starts as zeros, whatever its
// initializer says.
func Global[T any](l *Launch, name string) []T { return testgpu.Global[T](l.call, name) }

const ptxHeader = ".version 7.0\n.target sm_50\n.address_size 64\n"

// Declare makes a module for [cuda.Device.LoadModule], for kernels that exist only in
// [Config.Kernels]. It takes each one's name and its parameters' sizes in bytes: 8 for a
// buffer, 4 for an int32, 32 for a Check. A real GPU refuses the module, rather than run a kernel that
// does nothing.
func Declare(kernels map[string][]int) []byte {
	ptx := []byte(ptxHeader)
	for _, name := range slices.Sorted(maps.Keys(kernels)) {
		params := make([]string, len(kernels[name]))
		for i, size := range kernels[name] {
			params[i] = fmt.Sprintf(".param .align %d .b8 p%d[%d]", min(size&-size, 8), i, size)
		}
		ptx = fmt.Appendf(ptx, ".visible .entry %s(%s)\n{\n\truns_only_on_the_simulated_device;\n}\n", name, strings.Join(params, ", "))
	}
	return ptx
}
