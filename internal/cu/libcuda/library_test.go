package libcuda

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
)

func TestDevices(t *testing.T) {
	g := newGPU(t, fakecuda.Options{Devices: 3})
	assert.Equal(t, driver.Device(2), g.device)
	assert.Equal(t, "Fake GPU 2", must(g.DeviceGetName(g.device))(t))
	assert.Equal(t, 32, must(g.DeviceGetAttribute(g.device, driver.WarpSize))(t))
	assert.Equal(t, int64(1<<30), must(g.DeviceTotalMem(g.device))(t))
	for _, ordinal := range []int{-1, 3, math.MinInt} {
		assert.Equal(t, driver.InvalidDevice, result(g.DeviceGet(ordinal)), ordinal)
	}
	assert.Equal(t, driver.InvalidDevice, result(g.DeviceGetName(3)))
}

func TestContextBelongsToItsThread(t *testing.T) {
	g := newGPU(t, fakecuda.Options{Devices: 2})
	assert.Equal(t, g.ctx, must(g.CtxGetCurrent())(t))
	assert.Equal(t, g.device, must(g.CtxGetDevice())(t))
	assert.Equal(t, g.ctx, must(g.StreamGetCtx(g.stream))(t))
	elsewhere := make(chan driver.Result)
	go func() { elsewhere <- result(g.MemAlloc(8)) }()
	assert.Equal(t, driver.InvalidContext, <-elsewhere)

	assert.Equal(t, driver.CaptureGlobal, must(g.ExchangeCaptureMode(driver.CaptureRelaxed))(t))
	assert.Equal(t, driver.CaptureRelaxed, must(g.ExchangeCaptureMode(driver.CaptureGlobal))(t))

	g.ok(g.CtxPopCurrent())
	assert.Zero(t, must(g.CtxGetCurrent())(t))
	assert.Equal(t, driver.InvalidContext, g.CtxPopCurrent())
	g.ok(g.PrimaryCtxRelease(g.device))
	assert.Equal(t, driver.InvalidContext, g.PrimaryCtxRelease(g.device))
}

func TestMemory(t *testing.T) {
	g := newGPU(t, fakecuda.Options{Devices: 2})
	before, _, _ := g.MemGetInfo()
	p := must(g.MemAlloc(1000))(t)
	free, total, r := g.MemGetInfo()
	assert.Equal(t, []any{before - 1000, int64(1 << 30), driver.Success}, []any{free, total, r})
	base, size, ordinal, r := g.PointerInfo(p + 999)
	assert.Equal(t, []any{p, int64(1000), 1, driver.Success}, []any{base, size, ordinal, r})
	g.ok(g.MemFree(p))
	assert.Equal(t, driver.InvalidValue, g.MemFree(p))
	_, _, _, r = g.PointerInfo(p)
	assert.Equal(t, driver.InvalidValue, r)
	// Cut to 32 bits, this size would fit.
	assert.Equal(t, driver.OutOfMemory, result(g.MemAlloc(1<<40+8)))

	h, _ := g.host(16)
	base, size, _, r = g.PointerInfo(h + 8)
	assert.Equal(t, []any{h, int64(16), driver.Success}, []any{base, size, r})
	g.ok(g.MemFreeHost(h))
	assert.Equal(t, driver.InvalidValue, g.MemFreeHost(h))
	_, bytes, r := g.MemHostAlloc(1 << 40)
	assert.Equal(t, driver.OutOfMemory, r)
	assert.Nil(t, bytes)
}

func TestPools(t *testing.T) {
	g := newGPU(t, fakecuda.Options{Devices: 2})
	pool := must(g.MemPoolCreate(g.device))(t)
	usage := func() [2]int64 {
		reserved, used, r := g.MemPoolUsage(pool)
		g.ok(r)
		return [2]int64{reserved, used}
	}
	g.ok(g.MemPoolSetThreshold(pool, 1<<33))
	assert.Equal(t, int64(1<<33), must(getLast[int64](g.memPoolGetAttribute, uintptr(pool), poolReleaseThreshold))(t))

	p := must(g.MemAllocAsync(pool, 4096, g.stream))(t)
	_, _, ordinal, _ := g.PointerInfo(p)
	assert.Equal(t, 1, ordinal)
	assert.Equal(t, [2]int64{4096, 4096}, usage())
	g.ok(g.MemFreeAsync(p, g.stream))
	assert.Equal(t, [2]int64{4096, 0}, usage())
	g.ok(g.MemPoolTrimTo(pool, 100))
	assert.Equal(t, [2]int64{100, 0}, usage())
	g.ok(g.MemPoolDestroy(pool))
	assert.Equal(t, driver.InvalidHandle, result(g.MemAllocAsync(pool, 8, g.stream)))
}

func TestCopiesAndFills(t *testing.T) {
	g := newGPU(t, fakecuda.Options{})
	h, bytes := g.host(16)
	a, b := must(g.MemAlloc(16))(t), must(g.MemAlloc(16))(t)
	copy(bytes, "0123456789abcdef")
	g.ok(g.MemcpyHtoDAsync(a, h, 16, g.stream))
	g.ok(g.MemsetAsync(a, 'x'|0xff00, 1, 2, g.stream))
	g.ok(g.MemsetAsync(a+2, 'h'|'i'<<8|0xff0000, 2, 2, g.stream))
	g.ok(g.MemsetAsync(a+8, 'f'|'o'<<8|'u'<<16|'r'<<24, 4, 1, g.stream))
	g.ok(g.MemcpyDtoDAsync(b, a, 16, g.stream))
	g.ok(g.MemcpyDtoHAsync(h, b, 16, g.stream))
	g.ok(g.StreamWriteValue32(g.stream, h+12, 'w'|'o'<<8|'r'<<16|'d'<<24))
	g.ok(g.StreamSynchronize(g.stream))
	assert.Equal(t, "xxhihi67fourword", string(bytes))
	assert.Equal(t, driver.InvalidValue, g.MemsetAsync(a, 0, 3, 1, g.stream))
	assert.Equal(t, driver.InvalidValue, g.MemcpyDtoDAsync(b, a, 17, g.stream))
}

func TestStreamsAndEvents(t *testing.T) {
	g := newGPU(t, fakecuda.Options{})
	other := must(g.StreamCreate())(t)
	start, end, untimed := must(g.EventCreate(true))(t), must(g.EventCreate(true))(t), must(g.EventCreate(false))(t)
	proceed := make(chan struct{})
	g.ok(g.EventRecord(start, g.stream))
	g.ok(g.StreamAddCallback(g.stream, func(driver.Result) { <-proceed }))
	g.ok(g.EventRecord(end, g.stream))
	g.ok(g.EventRecord(untimed, g.stream))
	g.ok(g.StreamQuery(other))
	g.ok(g.StreamWaitEvent(other, end))
	g.ok(g.EventQuery(start))
	assert.Equal(t, driver.NotReady, g.EventQuery(end))
	assert.Equal(t, driver.NotReady, g.StreamQuery(other))
	close(proceed)
	g.ok(g.StreamSynchronize(other))
	g.ok(g.EventSynchronize(end))
	g.ok(g.EventQuery(end))

	ms := must(g.EventElapsedTime(start, end))(t)
	assert.Positive(t, ms)
	assert.Equal(t, -ms, must(g.EventElapsedTime(end, start))(t))
	assert.Equal(t, driver.InvalidHandle, result(g.EventElapsedTime(start, untimed)))
	g.ok(g.EventDestroy(end))
	assert.Equal(t, driver.InvalidHandle, g.EventQuery(end))
	g.ok(g.StreamDestroy(other))
	assert.Equal(t, driver.InvalidHandle, g.StreamQuery(other))
}

func TestModules(t *testing.T) {
	g := newGPU(t, fakecuda.Options{})
	assert.Equal(t, []string{"noop", "saxpy", "store", "geometry"}, must(g.ModuleFunctionNames(g.module))(t))
	p, size, r := g.ModuleGetGlobal(g.module, "table")
	g.ok(r)
	assert.Equal(t, int64(24), size)
	g.ok(g.MemsetAsync(p, 0, 1, size, g.stream))
	for _, name := range []string{"", "other", "noop\x00x", "table\x00x"} {
		assert.Equal(t, driver.NotFound, result(g.ModuleGetFunction(g.module, name)), name)
		_, _, r = g.ModuleGetGlobal(g.module, name)
		assert.Equal(t, driver.NotFound, r, name)
	}
	g.ok(g.ModuleUnload(g.module))
	assert.Equal(t, driver.InvalidHandle, result(g.ModuleFunctionNames(g.module)))

	_, log, r := g.ModuleLoad([]byte("nonsense\x00"))
	assert.Equal(t, driver.InvalidPTX, r)
	assert.Regexp(t, `^ptxas .* Missing \.version directive$`, log)
	_, _, r = g.ModuleLoad(nil)
	assert.Equal(t, driver.InvalidValue, r)
	unaligned := append(make([]byte, 1, 64), ".version 7.0\x00"...)[1:]
	empty, _, r := g.ModuleLoad(unaligned)
	g.ok(r)
	assert.Empty(t, must(g.ModuleFunctionNames(empty))(t))
}

func TestKernelAttributes(t *testing.T) {
	g := newGPU(t, fakecuda.Options{})
	saxpy := must(g.ModuleGetFunction(g.module, "saxpy"))(t)
	offset, size, r := g.FuncGetParamInfo(saxpy, 3)
	assert.Equal(t, []any{16, 8, driver.Success}, []any{offset, size, r})
	_, _, r = g.FuncGetParamInfo(saxpy, 4)
	assert.Equal(t, driver.InvalidValue, r)
	g.ok(g.FuncSetAttribute(saxpy, driver.FuncMaxDynamicSharedSize, 100_000))
	assert.Equal(t, driver.InvalidValue, g.FuncSetAttribute(saxpy, driver.FuncMaxDynamicSharedSize, math.MinInt))
	assert.Equal(t, 100_000, must(g.FuncGetAttribute(saxpy, driver.FuncMaxDynamicSharedSize))(t))
}

func TestLaunch(t *testing.T) {
	g := newGPU(t, fakecuda.Options{})
	g.ok(g.LaunchKernel(g.launch("noop")))
	assert.Equal(t, driver.LaunchOutOfResources, g.LaunchKernel(g.launch("noop", 0)))

	p, bytes := g.host(28)
	l := g.launch("geometry", uint64(p))
	l.Grid, l.Block, l.Shared = [3]uint32{1 << 30, 2, 3}, [3]uint32{4, 5, 6}, 7
	g.ok(g.LaunchKernel(l))
	assert.Equal(t, []uint32{1 << 30, 2, 3, 4, 5, 6, 7}, raw.Slice[uint32](bytes))

	floats := raw.Slice[float32](bytes)
	copy(floats, []float32{1, 2, 3, 10, 20, 30, 40})
	l = g.launch("saxpy", 3|uint64(math.Float32bits(2))<<32, uint64(p), uint64(p+12))
	l.Block[0] = 32
	g.ok(g.LaunchKernel(l))
	assert.Equal(t, []float32{1, 2, 3, 12, 24, 36, 40}, floats)
}

func TestFaultIsLateAndSticky(t *testing.T) {
	g := newGPU(t, fakecuda.Options{})
	g.ok(g.LaunchKernel(g.launch("store", 8)))
	status := make(chan driver.Result, 1)
	g.ok(g.StreamAddCallback(g.stream, func(r driver.Result) { status <- r }))
	assert.Equal(t, driver.IllegalAddress, <-status)
	assert.Equal(t, driver.IllegalAddress, g.StreamSynchronize(g.stream))
	assert.Equal(t, driver.IllegalAddress, result(g.MemAlloc(8)))
}

func TestGraphs(t *testing.T) {
	g := newGPU(t, fakecuda.Options{})
	p, bytes := g.host(4)
	assert.Equal(t, driver.NotCapturing, must(g.StreamIsCapturing(g.stream))(t))
	g.ok(g.StreamBeginCapture(g.stream, driver.CaptureRelaxed))
	assert.Equal(t, driver.Capturing, must(g.StreamIsCapturing(g.stream))(t))
	g.ok(g.LaunchKernel(g.launch("store", uint64(p))))
	graph := must(g.StreamEndCapture(g.stream))(t)
	exec := must(g.GraphInstantiate(graph))(t)
	require.Zero(t, bytes[0])
	g.ok(g.GraphLaunch(exec, g.stream))
	assert.Equal(t, byte(1), bytes[0])
	g.ok(g.GraphExecDestroy(exec))
	g.ok(g.GraphDestroy(graph))

	g.ok(g.StreamBeginCapture(g.stream, driver.CaptureGlobal))
	assert.Equal(t, driver.CaptureUnsupported, g.StreamQuery(g.stream))
	assert.Equal(t, driver.CaptureRuined, must(g.StreamIsCapturing(g.stream))(t))
	assert.Equal(t, driver.CaptureInvalidated, result(g.StreamEndCapture(g.stream)))
}

func TestErrorLog(t *testing.T) {
	g := newGPU(t, fakecuda.Options{})
	assert.Equal(t, driver.InvalidValue, result(g.MemAlloc(0)))
	assert.Equal(t, []string{"Requested 0 byte allocation", "Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuMemAlloc_v2"}, g.TakeLog())
	assert.Empty(t, g.TakeLog())

	g = newGPU(t, fakecuda.Options{Omit: []string{"cuLogsRegisterCallback"}})
	assert.False(t, g.Supports(driver.ErrorLog))
	assert.Equal(t, driver.InvalidValue, result(g.MemAlloc(0)))
	assert.Empty(t, g.TakeLog())
}
