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

func (l *library) GraphOtherNodes(g driver.Graph) (others int, r driver.Result) {
	count, r := getLast[int64](l.graphGetNodes, uintptr(g), 0)
	if count == 0 {
		return 0, r
	}
	f := dl.NewFrame()
	defer f.Release()
	nodes := make([]uintptr, count)
	r = callIn(f, l.graphGetNodes, uintptr(g), dl.Ref(f, &nodes[0]), f.In(0, uint64(count)))
	for i := 0; i < len(nodes) && r == driver.Success; i++ {
		var kind int32
		if kind, r = getLast[int32](l.graphNodeGetType, nodes[i]); kind != kernelNode {
			others++
		}
	}
	return others, r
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

func (l *library) GraphMemReserved(d driver.Device) (int64, driver.Result) {
	return getLast[int64](l.deviceGetGraphMemAttribute, uintptr(d), graphMemReservedNow)
}

func (l *library) GraphMemTrim(d driver.Device) driver.Result {
	return call(l.deviceGraphMemTrim, uintptr(d))
}

// writerPTX is old enough for every driver that has graphs.
const writerPTX = `.version 7.0
.target sm_50
.address_size 64
.visible .entry gpusink_progress(.param .u64 word, .param .u32 value)
{
	.reg .u64 %word;
	.reg .u32 %value;
	ld.param.u64 %word, [word];
	ld.param.u32 %value, [value];
	st.volatile.global.u32 [%word], %value;
	ret;
}
` + "\x00"

func (l *library) WriterLoad() (m driver.Module, f driver.Function, r driver.Result) {
	if m, _, r = l.ModuleLoad([]byte(writerPTX)); r == driver.Success {
		f, r = l.ModuleGetFunction(m, "gpusink_progress")
	}
	return m, f, r
}

func (l *library) WriterLaunch(f driver.Function, s driver.Stream, dst driver.Ptr, value uint32) driver.Result {
	frame := dl.NewFrame()
	defer frame.Release()
	params := &[...]uintptr{frame.In(0, uint64(dst)), frame.In(1, uint64(value))}
	return callIn(frame, l.launchKernel, uintptr(f), 1, 1, 1, 1, 1, 1, 0, uintptr(s), dl.Ref(frame, params), 0)
}
