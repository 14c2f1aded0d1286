package testgpu

import "github.com/gpusink/gpusink/internal/driver"

// StreamBeginCapture implements driver.Graphs.
func (in *Injector) StreamBeginCapture(s driver.Stream, mode driver.CaptureMode) driver.Result {
	if r := in.beforeGraph(OpStreamBeginCapture); r != driver.Success {
		return r
	}
	return in.graphs.StreamBeginCapture(s, mode)
}

// StreamEndCapture implements driver.Graphs.
func (in *Injector) StreamEndCapture(s driver.Stream) (driver.Graph, driver.Result) {
	if r := in.beforeGraph(OpStreamEndCapture); r != driver.Success {
		return 0, r
	}
	return in.graphs.StreamEndCapture(s)
}

// GraphInstantiate implements driver.Graphs.
func (in *Injector) GraphInstantiate(g driver.Graph) (driver.GraphExec, driver.Result) {
	if r := in.beforeGraph(OpGraphInstantiate); r != driver.Success {
		return 0, r
	}
	return in.graphs.GraphInstantiate(g)
}

// GraphLaunch implements driver.Graphs.
func (in *Injector) GraphLaunch(g driver.GraphExec, s driver.Stream) driver.Result {
	if r := in.beforeGraph(OpGraphLaunch); r != driver.Success {
		return r
	}
	return in.graphs.GraphLaunch(g, s)
}

// GraphExecDestroy implements driver.Graphs.
func (in *Injector) GraphExecDestroy(g driver.GraphExec) driver.Result {
	if r := in.beforeGraph(OpGraphExecDestroy); r != driver.Success {
		return r
	}
	return in.graphs.GraphExecDestroy(g)
}

// GraphDestroy implements driver.Graphs.
func (in *Injector) GraphDestroy(g driver.Graph) driver.Result {
	if r := in.beforeGraph(OpGraphDestroy); r != driver.Success {
		return r
	}
	return in.graphs.GraphDestroy(g)
}
