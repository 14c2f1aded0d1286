package testgpu

import "github.com/gpusink/gpusink/internal/cu/driver"

// StreamBeginCapture implements driver.Driver.
func (in *Injector) StreamBeginCapture(s driver.Stream, mode driver.CaptureMode) driver.Result {
	if r := in.before(OpStreamBeginCapture); r != driver.Success {
		return r
	}
	return in.inner.StreamBeginCapture(s, mode)
}

// StreamEndCapture implements driver.Driver.
func (in *Injector) StreamEndCapture(s driver.Stream) (driver.Graph, driver.Result) {
	if r := in.before(OpStreamEndCapture); r != driver.Success {
		return 0, r
	}
	return in.inner.StreamEndCapture(s)
}

// GraphInstantiate implements driver.Driver.
func (in *Injector) GraphInstantiate(g driver.Graph) (driver.GraphExec, driver.Result) {
	if r := in.before(OpGraphInstantiate); r != driver.Success {
		return 0, r
	}
	return in.inner.GraphInstantiate(g)
}

// GraphLaunch implements driver.Driver.
func (in *Injector) GraphLaunch(g driver.GraphExec, s driver.Stream) driver.Result {
	if r := in.before(OpGraphLaunch); r != driver.Success {
		return r
	}
	return in.inner.GraphLaunch(g, s)
}

// GraphExecDestroy implements driver.Driver.
func (in *Injector) GraphExecDestroy(g driver.GraphExec) driver.Result {
	if r := in.before(OpGraphExecDestroy); r != driver.Success {
		return r
	}
	return in.inner.GraphExecDestroy(g)
}

// GraphDestroy implements driver.Driver.
func (in *Injector) GraphDestroy(g driver.Graph) driver.Result {
	if r := in.before(OpGraphDestroy); r != driver.Success {
		return r
	}
	return in.inner.GraphDestroy(g)
}

// StreamCaptureTail implements driver.Driver.
func (in *Injector) StreamCaptureTail(s driver.Stream) (driver.CaptureTail, driver.Result) {
	if r := in.before(OpStreamCaptureTail); r != driver.Success {
		return driver.CaptureTail{}, r
	}
	return in.inner.StreamCaptureTail(s)
}
