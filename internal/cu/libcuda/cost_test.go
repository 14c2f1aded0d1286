package libcuda

import (
	"runtime"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
)

type hotCall struct {
	name string
	call func() driver.Result // a pair of calls gives both results, or'ed
}

func hotCalls(t testing.TB) []hotCall {
	g := newGPU(t, fakecuda.Options{})
	var d driver.Driver = g.library // as its users see it
	s := g.stream
	event, pool, p := must(d.EventCreate(false))(t), must(d.MemPoolCreate(g.device))(t), must(d.MemAlloc(8))(t)
	h, _ := g.host(8)
	saxpy := g.launch("saxpy", 0, uint64(p), uint64(p))
	placed := g.launch("saxpy", 0, uint64(p), uint64(p))
	placed.Starts = []int{0, 4, 8, 16}
	return []hotCall{
		{"LaunchKernelByPointers", func() driver.Result { return d.LaunchKernel(placed) }},
		{"LaunchKernel", func() driver.Result { return d.LaunchKernel(saxpy) }},
		{"EventRecord", func() driver.Result { return d.EventRecord(event, s) }},
		{"EventQuery", func() driver.Result { return d.EventQuery(event) }},
		{"StreamQuery", func() driver.Result { return d.StreamQuery(s) }},
		{"StreamIsCapturing", func() driver.Result { return result(d.StreamIsCapturing(s)) }},
		{"StreamWriteValue32", func() driver.Result { return d.StreamWriteValue32(s, h, 1) }},
		{"StreamWaitEvent", func() driver.Result { return d.StreamWaitEvent(s, event) }},
		{"ExchangeCaptureMode", func() driver.Result { return result(d.ExchangeCaptureMode(driver.CaptureRelaxed)) }},
		{"CtxPushAndPop", func() driver.Result { return d.CtxPushCurrent(g.ctx) | d.CtxPopCurrent() }},
		{"MemcpyHtoDAsync", func() driver.Result { return d.MemcpyHtoDAsync(p, h, 8, s) }},
		{"MemcpyDtoHAsync", func() driver.Result { return d.MemcpyDtoHAsync(h, p, 8, s) }},
		{"MemcpyDtoDAsync", func() driver.Result { return d.MemcpyDtoDAsync(p, p+4, 4, s) }},
		{"MemsetAsync", func() driver.Result { return d.MemsetAsync(p, 0, 4, 2, s) }},
		{"MemAllocAndFreeAsync", func() driver.Result {
			p, r := d.MemAllocAsync(pool, 8, s)
			return r | d.MemFreeAsync(p, s)
		}},
	}
}

func TestHotCallsAllocateNothing(t *testing.T) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("under the race detector, sync.Pool drops items on purpose")
	}
	for _, hot := range hotCalls(t) {
		assert.Equal(t, driver.Success, hot.call(), hot.name)
		assert.Zero(t, testing.AllocsPerRun(200, func() { hot.call() }), hot.name)
	}
}

// BenchmarkCalls includes the fake's own work, which is a lock and a few checks.
func BenchmarkCalls(b *testing.B) {
	for _, hot := range hotCalls(b) {
		b.Run(hot.name, func(b *testing.B) {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			b.ReportAllocs()
			for b.Loop() {
				if r := hot.call(); r != driver.Success {
					b.Fatal(r)
				}
			}
		})
	}
}
