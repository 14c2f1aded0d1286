package testgpu

import "github.com/gpusink/gpusink/internal/cu/driver"

// Info implements driver.Driver.
func (in *Injector) Info() driver.Info {
	if in.before(OpInfo) != driver.Success {
		return driver.Info{}
	}
	return in.inner.Info()
}

// Supports implements driver.Driver.
func (in *Injector) Supports(f driver.Feature) bool {
	return in.before(OpSupports) == driver.Success && in.inner.Supports(f)
}

// TakeLog implements driver.Driver.
func (in *Injector) TakeLog() []string {
	if in.before(OpTakeLog) != driver.Success {
		return nil
	}
	return in.inner.TakeLog()
}

// DeviceGetCount implements driver.Driver.
func (in *Injector) DeviceGetCount() (int, driver.Result) {
	if r := in.before(OpDeviceGetCount); r != driver.Success {
		return 0, r
	}
	return in.inner.DeviceGetCount()
}

// DeviceGet implements driver.Driver.
func (in *Injector) DeviceGet(ordinal int) (driver.Device, driver.Result) {
	if r := in.before(OpDeviceGet); r != driver.Success {
		return 0, r
	}
	return in.inner.DeviceGet(ordinal)
}

// DeviceGetName implements driver.Driver.
func (in *Injector) DeviceGetName(dev driver.Device) (string, driver.Result) {
	if r := in.before(OpDeviceGetName); r != driver.Success {
		return "", r
	}
	return in.inner.DeviceGetName(dev)
}

// DeviceGetAttribute implements driver.Driver.
func (in *Injector) DeviceGetAttribute(dev driver.Device, a driver.Attribute) (int, driver.Result) {
	if r := in.before(OpDeviceGetAttribute); r != driver.Success {
		return 0, r
	}
	return in.inner.DeviceGetAttribute(dev, a)
}

// DeviceTotalMem implements driver.Driver.
func (in *Injector) DeviceTotalMem(dev driver.Device) (int64, driver.Result) {
	if r := in.before(OpDeviceTotalMem); r != driver.Success {
		return 0, r
	}
	return in.inner.DeviceTotalMem(dev)
}

// PrimaryCtxRetain implements driver.Driver.
func (in *Injector) PrimaryCtxRetain(dev driver.Device) (driver.Context, driver.Result) {
	if r := in.before(OpPrimaryCtxRetain); r != driver.Success {
		return 0, r
	}
	return in.inner.PrimaryCtxRetain(dev)
}

// PrimaryCtxRelease implements driver.Driver.
func (in *Injector) PrimaryCtxRelease(dev driver.Device) driver.Result {
	if r := in.before(OpPrimaryCtxRelease); r != driver.Success {
		return r
	}
	return in.inner.PrimaryCtxRelease(dev)
}

// CtxPushCurrent implements driver.Driver.
func (in *Injector) CtxPushCurrent(c driver.Context) driver.Result {
	if r := in.before(OpCtxPushCurrent); r != driver.Success {
		return r
	}
	return in.inner.CtxPushCurrent(c)
}

// CtxPopCurrent implements driver.Driver.
func (in *Injector) CtxPopCurrent() driver.Result {
	if r := in.before(OpCtxPopCurrent); r != driver.Success {
		return r
	}
	return in.inner.CtxPopCurrent()
}

// CtxGetCurrent implements driver.Driver.
func (in *Injector) CtxGetCurrent() (driver.Context, driver.Result) {
	if r := in.before(OpCtxGetCurrent); r != driver.Success {
		return 0, r
	}
	return in.inner.CtxGetCurrent()
}

// StackLimit implements driver.Driver.
func (in *Injector) StackLimit() (int64, driver.Result) {
	if r := in.before(OpStackLimit); r != driver.Success {
		return 0, r
	}
	return in.inner.StackLimit()
}

// SetStackLimit implements driver.Driver.
func (in *Injector) SetStackLimit(bytes int64) driver.Result {
	if r := in.before(OpSetStackLimit); r != driver.Success {
		return r
	}
	return in.inner.SetStackLimit(bytes)
}

// CtxGetDevice implements driver.Driver.
func (in *Injector) CtxGetDevice() (driver.Device, driver.Result) {
	if r := in.before(OpCtxGetDevice); r != driver.Success {
		return 0, r
	}
	return in.inner.CtxGetDevice()
}

// ExchangeCaptureMode implements driver.Driver.
func (in *Injector) ExchangeCaptureMode(mode driver.CaptureMode) (driver.CaptureMode, driver.Result) {
	if r := in.before(OpExchangeCaptureMode); r != driver.Success {
		return 0, r
	}
	return in.inner.ExchangeCaptureMode(mode)
}

// MemGetInfo implements driver.Driver.
func (in *Injector) MemGetInfo() (int64, int64, driver.Result) {
	if r := in.before(OpMemGetInfo); r != driver.Success {
		return 0, 0, r
	}
	return in.inner.MemGetInfo()
}

// MemAlloc implements driver.Driver.
func (in *Injector) MemAlloc(bytes int64) (driver.Ptr, driver.Result) {
	if r := in.before(OpMemAlloc); r != driver.Success {
		return 0, r
	}
	return in.inner.MemAlloc(bytes)
}

// MemFree implements driver.Driver.
func (in *Injector) MemFree(p driver.Ptr) driver.Result {
	if r := in.before(OpMemFree); r != driver.Success {
		return r
	}
	return in.inner.MemFree(p)
}

// PointerInfo implements driver.Driver.
func (in *Injector) PointerInfo(p driver.Ptr) (driver.Ptr, int64, int, driver.Result) {
	if r := in.before(OpPointerInfo); r != driver.Success {
		return 0, 0, 0, r
	}
	return in.inner.PointerInfo(p)
}

// MemHostAlloc implements driver.Driver.
func (in *Injector) MemHostAlloc(bytes int64) (driver.Ptr, []byte, driver.Result) {
	if r := in.before(OpMemHostAlloc); r != driver.Success {
		return 0, nil, r
	}
	return in.inner.MemHostAlloc(bytes)
}

// MemFreeHost implements driver.Driver.
func (in *Injector) MemFreeHost(p driver.Ptr) driver.Result {
	if r := in.before(OpMemFreeHost); r != driver.Success {
		return r
	}
	return in.inner.MemFreeHost(p)
}

// MemPoolCreate implements driver.Driver.
func (in *Injector) MemPoolCreate(dev driver.Device) (driver.Pool, driver.Result) {
	if r := in.before(OpMemPoolCreate); r != driver.Success {
		return 0, r
	}
	return in.inner.MemPoolCreate(dev)
}

// MemPoolSetThreshold implements driver.Driver.
func (in *Injector) MemPoolSetThreshold(p driver.Pool, bytes int64) driver.Result {
	if r := in.before(OpMemPoolSetThreshold); r != driver.Success {
		return r
	}
	return in.inner.MemPoolSetThreshold(p, bytes)
}

// MemPoolUsage implements driver.Driver.
func (in *Injector) MemPoolUsage(p driver.Pool) (int64, int64, driver.Result) {
	if r := in.before(OpMemPoolUsage); r != driver.Success {
		return 0, 0, r
	}
	return in.inner.MemPoolUsage(p)
}

// MemPoolTrimTo implements driver.Driver.
func (in *Injector) MemPoolTrimTo(p driver.Pool, bytes int64) driver.Result {
	if r := in.before(OpMemPoolTrimTo); r != driver.Success {
		return r
	}
	return in.inner.MemPoolTrimTo(p, bytes)
}

// MemPoolDestroy implements driver.Driver.
func (in *Injector) MemPoolDestroy(p driver.Pool) driver.Result {
	if r := in.before(OpMemPoolDestroy); r != driver.Success {
		return r
	}
	return in.inner.MemPoolDestroy(p)
}

// MemAllocAsync implements driver.Driver.
func (in *Injector) MemAllocAsync(p driver.Pool, bytes int64, s driver.Stream) (driver.Ptr, driver.Result) {
	if r := in.before(OpMemAllocAsync); r != driver.Success {
		return 0, r
	}
	return in.inner.MemAllocAsync(p, bytes, s)
}

// MemFreeAsync implements driver.Driver.
func (in *Injector) MemFreeAsync(p driver.Ptr, s driver.Stream) driver.Result {
	if r := in.before(OpMemFreeAsync); r != driver.Success {
		return r
	}
	return in.inner.MemFreeAsync(p, s)
}

// MemcpyHtoDAsync implements driver.Driver.
func (in *Injector) MemcpyHtoDAsync(dst, src driver.Ptr, bytes int64, s driver.Stream) driver.Result {
	if r := in.before(OpMemcpyHtoDAsync); r != driver.Success {
		return r
	}
	return in.inner.MemcpyHtoDAsync(dst, src, bytes, s)
}

// MemcpyDtoHAsync implements driver.Driver.
func (in *Injector) MemcpyDtoHAsync(dst, src driver.Ptr, bytes int64, s driver.Stream) driver.Result {
	if r := in.before(OpMemcpyDtoHAsync); r != driver.Success {
		return r
	}
	return in.inner.MemcpyDtoHAsync(dst, src, bytes, s)
}

// MemcpyDtoDAsync implements driver.Driver.
func (in *Injector) MemcpyDtoDAsync(dst, src driver.Ptr, bytes int64, s driver.Stream) driver.Result {
	if r := in.before(OpMemcpyDtoDAsync); r != driver.Success {
		return r
	}
	return in.inner.MemcpyDtoDAsync(dst, src, bytes, s)
}

// MemsetAsync implements driver.Driver.
func (in *Injector) MemsetAsync(dst driver.Ptr, value uint32, width int, count int64, s driver.Stream) driver.Result {
	if r := in.before(OpMemsetAsync); r != driver.Success {
		return r
	}
	return in.inner.MemsetAsync(dst, value, width, count, s)
}

// StreamCreate implements driver.Driver.
func (in *Injector) StreamCreate() (driver.Stream, driver.Result) {
	if r := in.before(OpStreamCreate); r != driver.Success {
		return 0, r
	}
	return in.inner.StreamCreate()
}

// StreamCreateWithPriority implements driver.Driver.
func (in *Injector) StreamCreateWithPriority(priority int32) (driver.Stream, driver.Result) {
	if r := in.before(OpStreamCreateWithPriority); r != driver.Success {
		return 0, r
	}
	return in.inner.StreamCreateWithPriority(priority)
}

// StreamGetPriority implements driver.Driver.
func (in *Injector) StreamGetPriority(s driver.Stream) (int32, driver.Result) {
	if r := in.before(OpStreamGetPriority); r != driver.Success {
		return 0, r
	}
	return in.inner.StreamGetPriority(s)
}

// StreamDestroy implements driver.Driver.
func (in *Injector) StreamDestroy(s driver.Stream) driver.Result {
	if r := in.before(OpStreamDestroy); r != driver.Success {
		return r
	}
	return in.inner.StreamDestroy(s)
}

// StreamQuery implements driver.Driver.
func (in *Injector) StreamQuery(s driver.Stream) driver.Result {
	if r := in.before(OpStreamQuery); r != driver.Success {
		return r
	}
	return in.inner.StreamQuery(s)
}

// StreamSynchronize implements driver.Driver.
func (in *Injector) StreamSynchronize(s driver.Stream) driver.Result {
	if r := in.before(OpStreamSynchronize); r != driver.Success {
		return r
	}
	return in.inner.StreamSynchronize(s)
}

// StreamWaitEvent implements driver.Driver.
func (in *Injector) StreamWaitEvent(s driver.Stream, e driver.Event) driver.Result {
	if r := in.before(OpStreamWaitEvent); r != driver.Success {
		return r
	}
	return in.inner.StreamWaitEvent(s, e)
}

// StreamWriteValue32 implements driver.Driver.
func (in *Injector) StreamWriteValue32(s driver.Stream, dst driver.Ptr, value uint32) driver.Result {
	if r := in.before(OpStreamWriteValue32); r != driver.Success {
		return r
	}
	return in.inner.StreamWriteValue32(s, dst, value)
}

// StreamAddCallback implements driver.Driver.
func (in *Injector) StreamAddCallback(s driver.Stream, fn func(driver.Result)) driver.Result {
	if r := in.before(OpStreamAddCallback); r != driver.Success {
		return r
	}
	return in.inner.StreamAddCallback(s, fn)
}

// StreamGetCtx implements driver.Driver.
func (in *Injector) StreamGetCtx(s driver.Stream) (driver.Context, driver.Result) {
	if r := in.before(OpStreamGetCtx); r != driver.Success {
		return 0, r
	}
	return in.inner.StreamGetCtx(s)
}

// StreamIsCapturing implements driver.Driver.
func (in *Injector) StreamIsCapturing(s driver.Stream) (driver.CaptureStatus, driver.Result) {
	if r := in.before(OpStreamIsCapturing); r != driver.Success {
		return 0, r
	}
	return in.inner.StreamIsCapturing(s)
}

// EventCreate implements driver.Driver.
func (in *Injector) EventCreate(timing bool) (driver.Event, driver.Result) {
	if r := in.before(OpEventCreate); r != driver.Success {
		return 0, r
	}
	return in.inner.EventCreate(timing)
}

// EventDestroy implements driver.Driver.
func (in *Injector) EventDestroy(e driver.Event) driver.Result {
	if r := in.before(OpEventDestroy); r != driver.Success {
		return r
	}
	return in.inner.EventDestroy(e)
}

// EventRecord implements driver.Driver.
func (in *Injector) EventRecord(e driver.Event, s driver.Stream) driver.Result {
	if r := in.before(OpEventRecord); r != driver.Success {
		return r
	}
	return in.inner.EventRecord(e, s)
}

// EventSynchronize implements driver.Driver.
func (in *Injector) EventSynchronize(e driver.Event) driver.Result {
	if r := in.before(OpEventSynchronize); r != driver.Success {
		return r
	}
	return in.inner.EventSynchronize(e)
}

// EventQuery implements driver.Driver.
func (in *Injector) EventQuery(e driver.Event) driver.Result {
	if r := in.before(OpEventQuery); r != driver.Success {
		return r
	}
	return in.inner.EventQuery(e)
}

// EventElapsedTime implements driver.Driver.
func (in *Injector) EventElapsedTime(start, end driver.Event) (float32, driver.Result) {
	if r := in.before(OpEventElapsedTime); r != driver.Success {
		return 0, r
	}
	return in.inner.EventElapsedTime(start, end)
}

// ModuleLoad implements driver.Driver.
func (in *Injector) ModuleLoad(image []byte) (driver.Module, string, driver.Result) {
	if r := in.before(OpModuleLoad); r != driver.Success {
		return 0, "", r
	}
	return in.inner.ModuleLoad(image)
}

// ModuleUnload implements driver.Driver.
func (in *Injector) ModuleUnload(m driver.Module) driver.Result {
	if r := in.before(OpModuleUnload); r != driver.Success {
		return r
	}
	return in.inner.ModuleUnload(m)
}

// ModuleGetFunction implements driver.Driver.
func (in *Injector) ModuleGetFunction(m driver.Module, name string) (driver.Function, driver.Result) {
	if r := in.before(OpModuleGetFunction); r != driver.Success {
		return 0, r
	}
	return in.inner.ModuleGetFunction(m, name)
}

// ModuleGetGlobal implements driver.Driver.
func (in *Injector) ModuleGetGlobal(m driver.Module, name string) (driver.Ptr, int64, driver.Result) {
	if r := in.before(OpModuleGetGlobal); r != driver.Success {
		return 0, 0, r
	}
	return in.inner.ModuleGetGlobal(m, name)
}

// ModuleFunctionNames implements driver.Driver.
func (in *Injector) ModuleFunctionNames(m driver.Module) ([]string, driver.Result) {
	if r := in.before(OpModuleFunctionNames); r != driver.Success {
		return nil, r
	}
	return in.inner.ModuleFunctionNames(m)
}

// FuncGetParamInfo implements driver.Driver.
func (in *Injector) FuncGetParamInfo(f driver.Function, index int) (int, int, driver.Result) {
	if r := in.before(OpFuncGetParamInfo); r != driver.Success {
		return 0, 0, r
	}
	return in.inner.FuncGetParamInfo(f, index)
}

// FuncGetAttribute implements driver.Driver.
func (in *Injector) FuncGetAttribute(f driver.Function, a driver.FuncAttribute) (int, driver.Result) {
	if r := in.before(OpFuncGetAttribute); r != driver.Success {
		return 0, r
	}
	return in.inner.FuncGetAttribute(f, a)
}

// FuncSetAttribute implements driver.Driver.
func (in *Injector) FuncSetAttribute(f driver.Function, a driver.FuncAttribute, value int) driver.Result {
	if r := in.before(OpFuncSetAttribute); r != driver.Success {
		return r
	}
	return in.inner.FuncSetAttribute(f, a, value)
}

// LaunchKernel implements driver.Driver.
func (in *Injector) LaunchKernel(l *driver.Launch) driver.Result {
	if r := in.before(OpLaunchKernel); r != driver.Success {
		return r
	}
	if l.Then == 0 {
		return in.inner.LaunchKernel(l)
	}
	recorded := in.before(OpEventRecord)
	if recorded == driver.Success {
		return in.inner.LaunchKernel(l)
	}
	then := l.Then
	l.Then = 0
	defer func() { l.Then, l.Recorded = then, recorded }()
	return in.inner.LaunchKernel(l)
}

// Dumps implements driver.Driver.
func (in *Injector) Dumps() driver.DumpSettings {
	if in.before(OpDumps) != driver.Success {
		return driver.DumpSettings{}
	}
	return in.inner.Dumps()
}

// StreamWaitValue32 implements driver.Driver.
func (in *Injector) StreamWaitValue32(s driver.Stream, p driver.Ptr, value uint32) driver.Result {
	if r := in.before(OpStreamWaitValue32); r != driver.Success {
		return r
	}
	return in.inner.StreamWaitValue32(s, p, value)
}

// OccupancyBlocks implements driver.Driver.
func (in *Injector) OccupancyBlocks(l *driver.Launch) (int, driver.Result) {
	if r := in.before(OpOccupancyBlocks); r != driver.Success {
		return 0, r
	}
	return in.inner.OccupancyBlocks(l)
}

// OccupancyClusters implements driver.Driver.
func (in *Injector) OccupancyClusters(l *driver.Launch) (int, driver.Result) {
	if r := in.before(OpOccupancyClusters); r != driver.Success {
		return 0, r
	}
	return in.inner.OccupancyClusters(l)
}
