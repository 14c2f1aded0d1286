package libcuda

import (
	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

// library is a loaded driver. Nothing in it changes after load.
type library struct {
	procs
	info  driver.Info
	lacks [graphs + 1]bool
}

var _ driver.Driver = (*library)(nil)

func (l *library) Info() driver.Info { return l.info }

func (l *library) Supports(f driver.Feature) bool {
	return f >= 0 && f < driver.NumFeatures && !l.lacks[f]
}

// call calls a function that is given no Go memory.
func call(fn uintptr, args ...uintptr) driver.Result {
	if fn == 0 {
		return driver.NotSupported
	}
	return driver.Result(dl.Call(fn, args...))
}

// callIn calls a function that is given addresses from f.
func callIn(f *dl.Frame, fn uintptr, args ...uintptr) driver.Result {
	if fn == 0 {
		return driver.NotSupported
	}
	return driver.Result(f.Call(fn, args...))
}

// get calls a function whose first parameter is its one output. The output of a
// failed call is unspecified, so get gives zero.
func get[T ~int32 | ~int64 | ~uint64 | ~uintptr](fn uintptr, args ...uintptr) (T, driver.Result) {
	f := dl.NewFrame()
	defer f.Release()
	all := [dl.MaxArgs]uintptr{f.Out(0)}
	n := 1 + copy(all[1:], args)
	if r := callIn(f, fn, all[:n]...); r != driver.Success {
		return 0, r
	}
	return T(f.Word(0)), driver.Success
}

func getInt(fn uintptr, args ...uintptr) (int, driver.Result) {
	v, r := get[int32](fn, args...)
	return int(v), r
}

// getLast is get for a function whose output comes last.
func getLast[T ~int32 | ~int64 | ~uintptr](fn uintptr, args ...uintptr) (T, driver.Result) {
	f := dl.NewFrame()
	defer f.Release()
	var all [dl.MaxArgs]uintptr
	n := copy(all[:], args)
	all[n] = f.Out(0)
	if r := callIn(f, fn, all[:n+1]...); r != driver.Success {
		return 0, r
	}
	return T(f.Word(0)), driver.Success
}
