// Package driver is the part of the CUDA driver API that gpusink uses, as an
// interface. The real library and the simulated device both sit behind it.
//
// Each method is one driver call, named after it, with the driver's own rules
// about threads and contexts. Addresses are unified: a Ptr may name device
// memory or pinned host memory.
package driver

// Handles, as the driver issues them.
type (
	// Device is a CUdevice.
	Device int32
	// Context is a CUcontext.
	Context uintptr
	// Stream is a CUstream. Zero is the current context's default stream.
	Stream uintptr
	// Event is a CUevent.
	Event uintptr
	// Module is a CUmodule.
	Module uintptr
	// Function is a CUfunction.
	Function uintptr
	// Pool is a CUmemoryPool.
	Pool uintptr
	// Graph is a CUgraph.
	Graph uintptr
	// GraphExec is a CUgraphExec.
	GraphExec uintptr
	// Ptr is a CUdeviceptr.
	Ptr uint64
)

// Info describes a loaded driver.
type Info struct {
	Path      string // the library's file; empty when simulated
	Version   int    // 1000*major + 10*minor
	Simulated bool
}

// Launch is one kernel launch. It must live on the heap, and serves one call at a
// time. The driver has copied it by the time LaunchKernel returns.
type Launch struct {
	Function    Function
	Grid, Block [3]uint32
	Shared      uint32
	Stream      Stream
	Team        Team
	// Params holds the arguments at the kernel's own offsets, and ends with the
	// last one: the driver refuses a longer buffer with 701.
	Params []byte
	// Starts, unless it is empty, says where each argument starts in Params. They may
	// then lie anywhere in it, and the driver moves them to the kernel's offsets.
	// A cooperative launch needs Starts, since the driver cannot capture one otherwise.
	Starts []int
	Placed bool // The arguments are at the kernel's offsets all the same, so the binding may pass them whole.
	// Bounds is for the simulated device alone, which has no guarded code: it is the guard's table, if any.
	Bounds []byte
	// Then, unless it is zero, is recorded behind a launch that succeeds, with Recorded as the result.
	Then     Event
	Recorded Result

	// Frame is the binding's, which builds its call here rather than in pooled memory.
	Frame struct {
		Calls    [16]uintptr
		Extra    [6]uintptr
		Pointers []uintptr
		Config   [25]uint64
	}
}

// Team says which of a launch's blocks run at the same time. The zero value promises nothing.
type Team struct {
	Cluster     [3]uint32 // Each cluster has this many blocks. It is all zeros for no clusters.
	Cooperative uint32    // It is 1 if all blocks run at once.
}

// ClusterBlocks counts the blocks of a cluster, and is 0 for none.
func (t Team) ClusterBlocks() int { return int(t.Cluster[0]) * int(t.Cluster[1]) * int(t.Cluster[2]) }

// Driver is a loaded and initialized CUDA driver. It is safe for concurrent
// use. A method of a Feature that it lacks returns NotSupported.
type Driver interface {
	Info() Info
	Supports(Feature) bool
	// TakeLog gives, and forgets, the last two errors that the driver logged during the
	// calling goroutine's calls, oldest first. It does not call the driver.
	TakeLog() []string

	DeviceGetCount() (int, Result)
	DeviceGet(ordinal int) (Device, Result)
	DeviceGetName(Device) (string, Result)
	DeviceGetAttribute(Device, Attribute) (int, Result)
	DeviceTotalMem(Device) (int64, Result)

	PrimaryCtxRetain(Device) (Context, Result)
	PrimaryCtxRelease(Device) Result
	CtxPushCurrent(Context) Result
	CtxPopCurrent() Result
	CtxGetCurrent() (Context, Result)
	CtxGetDevice() (Device, Result)
	// StackLimit is the bytes of stack that each thread has at least. Setting it waits for the device.
	StackLimit() (int64, Result)
	SetStackLimit(bytes int64) Result
	ExchangeCaptureMode(CaptureMode) (old CaptureMode, r Result)

	MemGetInfo() (free, total int64, r Result)
	MemAlloc(bytes int64) (Ptr, Result)
	MemFree(Ptr) Result
	// PointerInfo gives the mapped part of the allocation that holds p. An address that
	// is unknown, or only reserved, gives InvalidValue. It needs a context.
	PointerInfo(p Ptr) (base Ptr, bytes int64, ordinal int, r Result)
	// MemHostAlloc gives portable, mapped, pinned memory: its address and its bytes.
	MemHostAlloc(bytes int64) (Ptr, []byte, Result)
	MemFreeHost(Ptr) Result

	MemPoolCreate(Device) (Pool, Result)
	MemPoolSetThreshold(p Pool, bytes int64) Result
	MemPoolUsage(Pool) (reserved, used int64, r Result)
	MemPoolTrimTo(p Pool, bytes int64) Result
	MemPoolDestroy(Pool) Result
	MemAllocAsync(p Pool, bytes int64, s Stream) (Ptr, Result)
	MemFreeAsync(Ptr, Stream) Result

	// The host side of a copy is memory from MemHostAlloc.
	MemcpyHtoDAsync(dst, src Ptr, bytes int64, s Stream) Result
	MemcpyDtoHAsync(dst, src Ptr, bytes int64, s Stream) Result
	MemcpyDtoDAsync(dst, src Ptr, bytes int64, s Stream) Result
	// MemsetAsync writes count values of width bytes each: 1, 2 or 4.
	MemsetAsync(dst Ptr, value uint32, width int, count int64, s Stream) Result

	// StreamCreate makes a non-blocking stream.
	StreamCreate() (Stream, Result)
	// StreamCreateWithPriority is StreamCreate with a priority, which it clamps to the device's
	// range. Lower is more urgent, and the default of 0 is the least urgent.
	StreamCreateWithPriority(priority int32) (Stream, Result)
	StreamGetPriority(Stream) (int32, Result)
	StreamDestroy(Stream) Result
	StreamQuery(Stream) Result
	StreamSynchronize(Stream) Result
	StreamWaitEvent(Stream, Event) Result
	StreamWriteValue32(s Stream, dst Ptr, value uint32) Result
	// StreamWaitValue32 holds the stream until the word at p is at least value.
	StreamWaitValue32(s Stream, p Ptr, value uint32) Result
	// StreamAddCallback runs fn once on the driver's thread, also behind a fault.
	// fn must not block, panic or call the driver.
	StreamAddCallback(s Stream, fn func(Result)) Result
	StreamGetCtx(Stream) (Context, Result)
	StreamIsCapturing(Stream) (CaptureStatus, Result)

	EventCreate(timing bool) (Event, Result)
	EventDestroy(Event) Result
	EventRecord(Event, Stream) Result
	EventQuery(Event) Result
	EventSynchronize(Event) Result
	EventElapsedTime(start, end Event) (milliseconds float32, r Result)

	// ModuleLoad takes a checked image, PTX with its final NUL, and gives the
	// JIT compiler's error log.
	ModuleLoad(image []byte) (m Module, log string, r Result)
	ModuleUnload(Module) Result
	ModuleGetFunction(m Module, name string) (Function, Result)
	ModuleGetGlobal(m Module, name string) (p Ptr, bytes int64, r Result)
	// ModuleFunctionNames lists a module's kernels.
	ModuleFunctionNames(Module) ([]string, Result)
	// FuncGetParamInfo gives InvalidValue past the last parameter.
	FuncGetParamInfo(f Function, index int) (offset, bytes int, r Result)
	FuncGetAttribute(Function, FuncAttribute) (int, Result)
	FuncSetAttribute(f Function, a FuncAttribute, value int) Result
	LaunchKernel(*Launch) Result
	// OccupancyBlocks counts the launch's blocks that one multiprocessor can hold at once.
	OccupancyBlocks(*Launch) (int, Result)
	// OccupancyClusters counts the launch's clusters that the device can hold at once.
	OccupancyClusters(*Launch) (int, Result)

	// Dumps says what a fault does in the current context.
	Dumps() DumpSettings

	Graphs
}

// DumpSettings is the driver's settings for core dumps.
type DumpSettings struct {
	On      bool
	Resumes bool // The process is not aborted after a dump.
}

// CaptureStatus is a CUstreamCaptureStatus.
type CaptureStatus int32

// The states of a stream.
const (
	NotCapturing CaptureStatus = iota
	Capturing
	CaptureRuined // It lasts until the capture is ended.
)

// CaptureTail stands for the nodes that a capture's next one would follow. It changes whenever the stream is given a node.
type CaptureTail struct {
	First uintptr
	Count int
}

// Graphs is the part of a Driver that captures work and replays it.
type Graphs interface {
	StreamBeginCapture(Stream, CaptureMode) Result
	StreamCaptureTail(Stream) (CaptureTail, Result)
	StreamEndCapture(Stream) (Graph, Result)
	// GraphOtherNodes counts the nodes that are no kernels, such as copies.
	GraphOtherNodes(Graph) (int, Result)
	GraphInstantiate(Graph) (GraphExec, Result)
	GraphLaunch(GraphExec, Stream) Result
	GraphExecDestroy(GraphExec) Result
	GraphDestroy(Graph) Result
	// GraphMemReserved is the memory that the driver holds for the allocations inside graphs, in use or not.
	GraphMemReserved(Device) (int64, Result)
	GraphMemTrim(Device) Result

	// WriterLoad is ModuleLoad of the binding's own kernel, which writes one word.
	WriterLoad() (Module, Function, Result)
	// WriterLaunch does what StreamWriteValue32 does. Only with kernels alone is a long graph as quick to launch as a short one.
	WriterLaunch(f Function, s Stream, dst Ptr, value uint32) Result
}
