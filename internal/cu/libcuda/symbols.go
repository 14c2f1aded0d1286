package libcuda

import (
	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

// procs holds the driver's functions. Those of a feature are all zero or all set.
type procs struct {
	driverGetVersion, deviceGetCount, deviceGet, deviceGetName, deviceGetAttribute         uintptr
	deviceTotalMem                                                                         uintptr
	devicePrimaryCtxRetain, devicePrimaryCtxRelease, ctxPushCurrent, ctxPopCurrent         uintptr
	ctxGetCurrent, ctxGetDevice, ctxGetLimit, ctxSetLimit, threadExchangeStreamCaptureMode uintptr
	memGetInfo, memAlloc, memFree, pointerGetAttribute, memHostAlloc, memFreeHost          uintptr
	memcpyHtoDAsync, memcpyDtoHAsync, memcpyDtoDAsync, memsetD8Async, memsetD16Async       uintptr
	memsetD32Async, memGetAddressRange                                                     uintptr
	streamCreate, streamDestroy, streamQuery, streamSynchronize, streamWaitEvent           uintptr
	streamGetCtx, streamIsCapturing, streamCreateWithPriority, streamGetPriority           uintptr
	eventCreate, eventDestroy, eventRecord, eventQuery, eventSynchronize, eventElapsedTime uintptr
	moduleLoadDataEx, moduleUnload, moduleGetFunction, moduleGetGlobal                     uintptr
	funcGetAttribute, funcSetAttribute, launchKernel                                       uintptr

	memPoolCreate, memPoolSetAttribute, memPoolGetAttribute, memPoolTrimTo uintptr
	memPoolDestroy, memAllocFromPoolAsync, memFreeAsync                    uintptr

	streamWriteValue32, streamWaitValue32 uintptr

	streamAddCallback uintptr

	coredumpGetAttribute uintptr

	logsRegisterCallback uintptr

	funcGetParamInfo uintptr

	moduleGetFunctionCount, moduleEnumerateFunctions, funcGetName uintptr

	streamBeginCapture, streamEndCapture, graphInstantiateWithFlags, graphLaunch    uintptr
	graphExecDestroy, graphDestroy, streamGetCaptureInfo                            uintptr
	graphGetNodes, graphNodeGetType, deviceGetGraphMemAttribute, deviceGraphMemTrim uintptr

	launchKernelEx, occupancyMaxActiveBlocks, occupancyMaxActiveClusters uintptr
}

// The groups of symbols that are not a driver.Feature.
const (
	coreDumps = driver.NumFeatures + iota
	graphs
	required
)

type symbol struct {
	name  string
	addr  *uintptr
	group driver.Feature
}

// symbols lists all but cuInit. A bare name that cuda.h maps to _v2 is an older
// ABI, but any other _v2 has another signature. Two are older than
// cuda.h would have them, since cuEventElapsedTime_v2 needs CUDA 12.8 and cuStreamGetCaptureInfo_v3 needs 12.3.
func (p *procs) symbols() []symbol {
	return []symbol{
		{"cuDriverGetVersion", &p.driverGetVersion, required},
		{"cuDeviceGetCount", &p.deviceGetCount, required},
		{"cuDeviceGet", &p.deviceGet, required},
		{"cuDeviceGetName", &p.deviceGetName, required},
		{"cuDeviceGetAttribute", &p.deviceGetAttribute, required},
		{"cuDeviceTotalMem_v2", &p.deviceTotalMem, required},
		{"cuDevicePrimaryCtxRetain", &p.devicePrimaryCtxRetain, required},
		{"cuDevicePrimaryCtxRelease_v2", &p.devicePrimaryCtxRelease, required},
		{"cuCtxPushCurrent_v2", &p.ctxPushCurrent, required},
		{"cuCtxPopCurrent_v2", &p.ctxPopCurrent, required},
		{"cuCtxGetCurrent", &p.ctxGetCurrent, required},
		{"cuCtxGetDevice", &p.ctxGetDevice, required},
		{"cuCtxGetLimit", &p.ctxGetLimit, required},
		{"cuCtxSetLimit", &p.ctxSetLimit, required},
		{"cuThreadExchangeStreamCaptureMode", &p.threadExchangeStreamCaptureMode, required},
		{"cuMemGetInfo_v2", &p.memGetInfo, required},
		{"cuMemAlloc_v2", &p.memAlloc, required},
		{"cuMemFree_v2", &p.memFree, required},
		{"cuPointerGetAttribute", &p.pointerGetAttribute, required},
		{"cuMemGetAddressRange_v2", &p.memGetAddressRange, required},
		{"cuMemHostAlloc", &p.memHostAlloc, required},
		{"cuMemFreeHost", &p.memFreeHost, required},
		{"cuMemcpyHtoDAsync_v2", &p.memcpyHtoDAsync, required},
		{"cuMemcpyDtoHAsync_v2", &p.memcpyDtoHAsync, required},
		{"cuMemcpyDtoDAsync_v2", &p.memcpyDtoDAsync, required},
		{"cuMemsetD8Async", &p.memsetD8Async, required},
		{"cuMemsetD16Async", &p.memsetD16Async, required},
		{"cuMemsetD32Async", &p.memsetD32Async, required},
		{"cuStreamCreate", &p.streamCreate, required},
		{"cuStreamCreateWithPriority", &p.streamCreateWithPriority, required},
		{"cuStreamGetPriority", &p.streamGetPriority, required},
		{"cuStreamDestroy_v2", &p.streamDestroy, required},
		{"cuStreamQuery", &p.streamQuery, required},
		{"cuStreamSynchronize", &p.streamSynchronize, required},
		{"cuStreamWaitEvent", &p.streamWaitEvent, required},
		{"cuStreamGetCtx", &p.streamGetCtx, required},
		{"cuStreamIsCapturing", &p.streamIsCapturing, required},
		{"cuEventCreate", &p.eventCreate, required},
		{"cuEventDestroy_v2", &p.eventDestroy, required},
		{"cuEventRecord", &p.eventRecord, required},
		{"cuEventQuery", &p.eventQuery, required},
		{"cuEventSynchronize", &p.eventSynchronize, required},
		{"cuEventElapsedTime", &p.eventElapsedTime, required},
		{"cuModuleLoadDataEx", &p.moduleLoadDataEx, required},
		{"cuModuleUnload", &p.moduleUnload, required},
		{"cuModuleGetFunction", &p.moduleGetFunction, required},
		{"cuModuleGetGlobal_v2", &p.moduleGetGlobal, required},
		{"cuFuncGetAttribute", &p.funcGetAttribute, required},
		{"cuFuncSetAttribute", &p.funcSetAttribute, required},
		{"cuLaunchKernel", &p.launchKernel, required},

		{"cuMemPoolCreate", &p.memPoolCreate, driver.Pools},
		{"cuMemPoolSetAttribute", &p.memPoolSetAttribute, driver.Pools},
		{"cuMemPoolGetAttribute", &p.memPoolGetAttribute, driver.Pools},
		{"cuMemPoolTrimTo", &p.memPoolTrimTo, driver.Pools},
		{"cuMemPoolDestroy", &p.memPoolDestroy, driver.Pools},
		{"cuMemAllocFromPoolAsync", &p.memAllocFromPoolAsync, driver.Pools},
		{"cuMemFreeAsync", &p.memFreeAsync, driver.Pools},

		{"cuStreamWriteValue32_v2", &p.streamWriteValue32, driver.WriteValue},
		{"cuStreamWaitValue32_v2", &p.streamWaitValue32, driver.WriteValue},

		{"cuStreamAddCallback", &p.streamAddCallback, driver.Callbacks},

		{"cuLogsRegisterCallback", &p.logsRegisterCallback, driver.ErrorLog},

		{"cuFuncGetParamInfo", &p.funcGetParamInfo, driver.ParamInfo},

		{"cuModuleGetFunctionCount", &p.moduleGetFunctionCount, driver.FunctionNames},
		{"cuModuleEnumerateFunctions", &p.moduleEnumerateFunctions, driver.FunctionNames},
		{"cuFuncGetName", &p.funcGetName, driver.FunctionNames},

		{"cuLaunchKernelEx", &p.launchKernelEx, driver.Teams},
		{"cuOccupancyMaxActiveBlocksPerMultiprocessor", &p.occupancyMaxActiveBlocks, driver.Teams},
		{"cuOccupancyMaxActiveClusters", &p.occupancyMaxActiveClusters, driver.Teams},

		{"cuCoredumpGetAttribute", &p.coredumpGetAttribute, coreDumps},

		{"cuStreamBeginCapture_v2", &p.streamBeginCapture, graphs},
		{"cuStreamGetCaptureInfo_v2", &p.streamGetCaptureInfo, graphs},
		{"cuStreamEndCapture", &p.streamEndCapture, graphs},
		{"cuGraphGetNodes", &p.graphGetNodes, graphs},
		{"cuGraphNodeGetType", &p.graphNodeGetType, graphs},
		{"cuGraphInstantiateWithFlags", &p.graphInstantiateWithFlags, graphs},
		{"cuGraphLaunch", &p.graphLaunch, graphs},
		{"cuGraphExecDestroy", &p.graphExecDestroy, graphs},
		{"cuGraphDestroy", &p.graphDestroy, graphs},
		{"cuDeviceGetGraphMemAttribute", &p.deviceGetGraphMemAttribute, graphs},
		{"cuDeviceGraphMemTrim", &p.deviceGraphMemTrim, graphs},
	}
}

// bind looks up every symbol, and gives the first required one that is missing.
func (l *library) bind(file *dl.Library) (missing string) {
	symbols := l.symbols()
	for _, s := range symbols {
		if *s.addr = file.Symbol(s.name); *s.addr != 0 {
			continue
		}
		if s.group != required {
			l.lacks[s.group] = true
		} else if missing == "" {
			missing = s.name
		}
	}
	for _, s := range symbols {
		if s.group != required && l.lacks[s.group] {
			*s.addr = 0
		}
	}
	return missing
}
