package libcuda

import "github.com/gpusink/gpusink/internal/cu/driver"

func (l *library) StreamBeginCapture(s driver.Stream, mode driver.CaptureMode) driver.Result {
	return call(l.streamBeginCapture, uintptr(s), uintptr(mode))
}

func (l *library) StreamEndCapture(s driver.Stream) (driver.Graph, driver.Result) {
	return getLast[driver.Graph](l.streamEndCapture, uintptr(s))
}

func (l *library) GraphInstantiate(g driver.Graph) (driver.GraphExec, driver.Result) {
	return get[driver.GraphExec](l.graphInstantiateWithFlags, uintptr(g), 0)
}

func (l *library) GraphLaunch(g driver.GraphExec, s driver.Stream) driver.Result {
	return call(l.graphLaunch, uintptr(g), uintptr(s))
}

func (l *library) GraphExecDestroy(g driver.GraphExec) driver.Result {
	return call(l.graphExecDestroy, uintptr(g))
}

func (l *library) GraphDestroy(g driver.Graph) driver.Result { return call(l.graphDestroy, uintptr(g)) }
