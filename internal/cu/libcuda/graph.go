package libcuda

import (
	"encoding/binary"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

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

func (l *library) StreamCaptureTail(s driver.Stream) (tail driver.CaptureTail, r driver.Result) {
	f := dl.NewFrame()
	defer f.Release()
	r = callIn(f, l.streamGetCaptureInfo, uintptr(s), f.Out(0), 0, 0, f.Out(1), f.Out(2))
	if r == driver.Success && f.Word(2) > 0 {
		tail = driver.CaptureTail{First: uintptr(binary.NativeEndian.Uint64(dl.Bytes(uintptr(f.Word(1)), 8))), Count: int(f.Word(2))}
	}
	return tail, r
}
