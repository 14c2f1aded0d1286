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

// GraphMemReserved implements driver.Driver.
func (in *Injector) GraphMemReserved(d driver.Device) (int64, driver.Result) {
	if r := in.before(OpGraphMemReserved); r != driver.Success {
		return 0, r
	}
	return in.inner.GraphMemReserved(d)
}

// GraphMemTrim implements driver.Driver.
func (in *Injector) GraphMemTrim(d driver.Device) driver.Result {
	if r := in.before(OpGraphMemTrim); r != driver.Success {
		return r
	}
	return in.inner.GraphMemTrim(d)
}

// WriterLoad implements driver.Driver.
func (in *Injector) WriterLoad() (driver.Module, driver.Function, driver.Result) {
	if r := in.before(OpWriterLoad); r != driver.Success {
		return 0, 0, r
	}
	return in.inner.WriterLoad()
}

// WriterLaunch implements driver.Driver.
func (in *Injector) WriterLaunch(f driver.Function, s driver.Stream, dst driver.Ptr, value uint32) driver.Result {
	if r := in.before(OpWriterLaunch); r != driver.Success {
		return r
	}
	return in.inner.WriterLaunch(f, s, dst, value)
}

// GraphOtherNodes implements driver.Driver.
func (in *Injector) GraphOtherNodes(g driver.Graph) (int, driver.Result) {
	if r := in.before(OpGraphOtherNodes); r != driver.Success {
		return 0, r
	}
	return in.inner.GraphOtherNodes(g)
}
