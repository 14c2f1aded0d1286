package testgpu

import (
	"slices"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// Op names a method of driver.Driver.
type Op string

// The operations.
const (
	OpInfo                Op = "Info"
	OpSupports            Op = "Supports"
	OpTakeLog             Op = "TakeLog"
	OpDeviceGetCount      Op = "DeviceGetCount"
	OpDeviceGet           Op = "DeviceGet"
	OpDeviceGetName       Op = "DeviceGetName"
	OpDeviceGetAttribute  Op = "DeviceGetAttribute"
	OpDeviceTotalMem      Op = "DeviceTotalMem"
	OpPrimaryCtxRetain    Op = "PrimaryCtxRetain"
	OpPrimaryCtxRelease   Op = "PrimaryCtxRelease"
	OpCtxPushCurrent      Op = "CtxPushCurrent"
	OpCtxPopCurrent       Op = "CtxPopCurrent"
	OpCtxGetCurrent       Op = "CtxGetCurrent"
	OpCtxGetDevice        Op = "CtxGetDevice"
	OpStackLimit          Op = "StackLimit"
	OpSetStackLimit       Op = "SetStackLimit"
	OpExchangeCaptureMode Op = "ExchangeCaptureMode"
	OpMemGetInfo          Op = "MemGetInfo"
	OpMemAlloc            Op = "MemAlloc"
	OpMemFree             Op = "MemFree"
	OpPointerInfo         Op = "PointerInfo"
	OpMemHostAlloc        Op = "MemHostAlloc"
	OpMemFreeHost         Op = "MemFreeHost"
	OpMemPoolCreate       Op = "MemPoolCreate"
	OpMemPoolSetThreshold Op = "MemPoolSetThreshold"
	OpMemPoolUsage        Op = "MemPoolUsage"
	OpMemPoolTrimTo       Op = "MemPoolTrimTo"
	OpMemPoolDestroy      Op = "MemPoolDestroy"
	OpMemAllocAsync       Op = "MemAllocAsync"
	OpMemFreeAsync        Op = "MemFreeAsync"
	OpMemcpyHtoDAsync     Op = "MemcpyHtoDAsync"
	OpMemcpyDtoHAsync     Op = "MemcpyDtoHAsync"
	OpMemcpyDtoDAsync     Op = "MemcpyDtoDAsync"
	OpMemsetAsync         Op = "MemsetAsync"
	OpStreamCreate        Op = "StreamCreate"
	OpStreamDestroy       Op = "StreamDestroy"
	OpStreamQuery         Op = "StreamQuery"
	OpStreamSynchronize   Op = "StreamSynchronize"
	OpStreamWaitEvent     Op = "StreamWaitEvent"
	OpStreamWriteValue32  Op = "StreamWriteValue32"
	OpStreamWaitValue32   Op = "StreamWaitValue32"
	OpStreamCaptureTail   Op = "StreamCaptureTail"
	OpStreamAddCallback   Op = "StreamAddCallback"
	OpStreamGetCtx        Op = "StreamGetCtx"
	OpStreamIsCapturing   Op = "StreamIsCapturing"
	OpEventCreate         Op = "EventCreate"
	OpEventDestroy        Op = "EventDestroy"
	OpEventRecord         Op = "EventRecord"
	OpEventSynchronize    Op = "EventSynchronize"
	OpEventQuery          Op = "EventQuery"
	OpEventElapsedTime    Op = "EventElapsedTime"
	OpModuleLoad          Op = "ModuleLoad"
	OpModuleUnload        Op = "ModuleUnload"
	OpModuleGetFunction   Op = "ModuleGetFunction"
	OpModuleGetGlobal     Op = "ModuleGetGlobal"
	OpModuleFunctionNames Op = "ModuleFunctionNames"
	OpFuncGetParamInfo    Op = "FuncGetParamInfo"
	OpFuncGetAttribute    Op = "FuncGetAttribute"
	OpFuncSetAttribute    Op = "FuncSetAttribute"
	OpLaunchKernel        Op = "LaunchKernel"
	OpStreamBeginCapture  Op = "StreamBeginCapture"
	OpStreamEndCapture    Op = "StreamEndCapture"
	OpGraphInstantiate    Op = "GraphInstantiate"
	OpGraphLaunch         Op = "GraphLaunch"
	OpGraphExecDestroy    Op = "GraphExecDestroy"
	OpGraphDestroy        Op = "GraphDestroy"
	OpDumps               Op = "Dumps"
	OpOccupancyBlocks     Op = "OccupancyBlocks"
	OpOccupancyClusters   Op = "OccupancyClusters"
	OpGraphMemReserved    Op = "GraphMemReserved"
	OpGraphOtherNodes     Op = "GraphOtherNodes"
	OpGraphMemTrim        Op = "GraphMemTrim"
	OpWriterLoad          Op = "WriterLoad"
	OpWriterLaunch        Op = "WriterLaunch"

	OpStreamCreateWithPriority Op = "StreamCreateWithPriority"
	OpStreamGetPriority        Op = "StreamGetPriority"
)

var allOps = []Op{
	OpInfo, OpSupports, OpTakeLog, OpDeviceGetCount, OpDeviceGet, OpDeviceGetName, OpDeviceGetAttribute,
	OpDeviceTotalMem, OpPrimaryCtxRetain, OpPrimaryCtxRelease, OpCtxPushCurrent, OpCtxPopCurrent,
	OpCtxGetCurrent, OpCtxGetDevice, OpStackLimit, OpSetStackLimit, OpExchangeCaptureMode, OpMemGetInfo, OpMemAlloc, OpMemFree,
	OpPointerInfo, OpMemHostAlloc, OpMemFreeHost, OpMemPoolCreate, OpMemPoolSetThreshold,
	OpMemPoolUsage, OpMemPoolTrimTo, OpMemPoolDestroy, OpMemAllocAsync, OpMemFreeAsync,
	OpMemcpyHtoDAsync, OpMemcpyDtoHAsync, OpMemcpyDtoDAsync, OpMemsetAsync, OpStreamCreate,
	OpStreamCreateWithPriority, OpStreamGetPriority,
	OpStreamDestroy, OpStreamQuery, OpStreamSynchronize, OpStreamWaitEvent, OpStreamWriteValue32,
	OpStreamAddCallback, OpStreamGetCtx, OpStreamIsCapturing, OpEventCreate, OpEventDestroy,
	OpEventRecord, OpEventQuery, OpEventSynchronize, OpEventElapsedTime, OpModuleLoad, OpModuleUnload,
	OpModuleGetFunction, OpModuleGetGlobal, OpModuleFunctionNames, OpFuncGetParamInfo,
	OpFuncGetAttribute, OpFuncSetAttribute, OpLaunchKernel, OpStreamBeginCapture,
	OpStreamEndCapture, OpGraphInstantiate, OpGraphLaunch, OpGraphExecDestroy, OpGraphDestroy,
	OpDumps, OpStreamWaitValue32, OpStreamCaptureTail,
	OpOccupancyBlocks, OpOccupancyClusters, OpGraphMemReserved, OpGraphMemTrim, OpGraphOtherNodes, OpWriterLoad, OpWriterLaunch,
}

// Ops lists every operation.
func Ops() []Op { return slices.Clone(allOps) }

// feature is the optional feature that op belongs to, if any.
func (op Op) feature() (driver.Feature, bool) {
	switch op {
	case OpMemPoolCreate, OpMemPoolSetThreshold, OpMemPoolUsage, OpMemPoolTrimTo, OpMemPoolDestroy,
		OpMemAllocAsync, OpMemFreeAsync:
		return driver.Pools, true
	case OpStreamWriteValue32, OpStreamWaitValue32:
		return driver.WriteValue, true
	case OpStreamAddCallback:
		return driver.Callbacks, true
	case OpFuncGetParamInfo:
		return driver.ParamInfo, true
	case OpModuleFunctionNames:
		return driver.FunctionNames, true
	case OpOccupancyBlocks, OpOccupancyClusters:
		return driver.Teams, true
	}
	return 0, false
}

// spared is true if only a rule that names op can fail it.
func (op Op) spared() bool {
	return op == OpInfo || op == OpSupports || op == OpTakeLog || op == OpCtxPopCurrent || op == OpExchangeCaptureMode || op == OpDumps
}

// survivesFault is true if op still works on a poisoned device.
func (op Op) survivesFault() bool {
	switch op {
	case OpDeviceGetCount, OpDeviceGet, OpDeviceGetName, OpDeviceGetAttribute, OpDeviceTotalMem,
		OpPrimaryCtxRelease, OpCtxPushCurrent, OpCtxGetCurrent, OpCtxGetDevice:
		return true
	}
	return op.spared()
}
