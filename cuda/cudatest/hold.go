package cudatest

import (
	"encoding/binary"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/testgpu"
)

const (
	gateName = "cudatest_gate"
	holdName = "cudatest.Hold"
)

// gatePTX spins until the host sets a flag, or ns have passed.
const gatePTX = ptxHeader + `.visible .entry ` + gateName + `(.param .u64 flag, .param .u64 ns)
{
	.reg .pred %p<2>;
	.reg .b32 %r<1>;
	.reg .b64 %rd<5>;
	ld.param.u64 %rd0, [flag];
	ld.param.u64 %rd1, [ns];
	cvta.to.global.u64 %rd0, %rd0;
	mov.u64 %rd2, %globaltimer;
$again:
	ld.volatile.global.u32 %r0, [%rd0];
	setp.ne.s32 %p0, %r0, 0;
	@%p0 bra $done;
	mov.u64 %rd3, %globaltimer;
	sub.s64 %rd4, %rd3, %rd2;
	setp.lt.u64 %p1, %rd4, %rd1;
	@%p1 bra $again;
$done:
	ret;
}
`

func simulatedGate(c *testgpu.Call) {
	flag, start := &testgpu.Slice[uint32](c, 0, 1)[0], time.Now()
	for atomic.LoadUint32(flag) == 0 && time.Since(start) < patience {
		select {
		case <-time.After(200 * time.Microsecond):
		case <-c.Done():
			return
		}
	}
}

// Hold stops a stream: its later work waits until release is called, the test ends or a
// minute has passed. Other streams go on.
//
// The hold is a running kernel, so what waits for those waits for it too. Load modules,
// and find their kernels, beforehand.
func (r *Rig) Hold(s *cuda.Stream) (release func()) {
	r.t.Helper()
	r.mustOwn("Hold", s.Device())
	var flag *uint32 // stays nil if the stream takes no work, and so has none to hold
	s.With(cuda.CallerSkip(1)).Run(holdName, func(n cuda.Native) error {
		var result driver.Result
		if flag, result = r.gates.shut(r.base, n); result != driver.Success {
			return &cuda.DriverError{Code: int(result)}
		}
		return nil
	})
	return func() { r.gates.open(flag) }
}

// gates go straight to the driver, so that no fault counts or reaches them.
type gates struct {
	mu      sync.Mutex
	loaded  map[driver.Context]gateKernel
	pages   []flagPage
	next    int // in the last page; no flag is used twice
	holding map[*uint32]bool
}

type gateKernel struct {
	module   driver.Module
	function driver.Function
}

type flagPage struct {
	context driver.Context
	ptr     driver.Ptr
	flags   []uint32
}

const flagsPerPage = 1024

// shut runs with the stream's context current.
func (g *gates) shut(drv driver.Driver, n cuda.Native) (*uint32, driver.Result) {
	context := driver.Context(n.Context)
	function, r := g.kernel(drv, context)
	if r != driver.Success {
		return nil, r
	}
	flag, ptr, r := g.newFlag(drv, context)
	if r != driver.Success {
		return nil, r
	}
	one := [3]uint32{1, 1, 1}
	params := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(ptr)), uint64(patience))
	return flag, drv.LaunchKernel(&driver.Launch{Function: function, Grid: one, Block: one, Stream: driver.Stream(n.Stream), Params: params})
}

func (g *gates) kernel(drv driver.Driver, context driver.Context) (driver.Function, driver.Result) {
	g.mu.Lock()
	defer g.mu.Unlock()
	k, ok := g.loaded[context]
	if ok {
		return k.function, driver.Success
	}
	var r driver.Result
	if k.module, _, r = drv.ModuleLoad([]byte(gatePTX + "\x00")); r != driver.Success {
		return 0, r
	}
	if g.loaded == nil {
		g.loaded, g.holding = map[driver.Context]gateKernel{}, map[*uint32]bool{}
	}
	k.function, r = drv.ModuleGetFunction(k.module, gateName)
	g.loaded[context] = k
	return k.function, r
}

func (g *gates) newFlag(drv driver.Driver, context driver.Context) (*uint32, driver.Ptr, driver.Result) {
	g.mu.Lock()
	defer g.mu.Unlock()
	size := raw.Size[uint32]()
	if g.next %= flagsPerPage; g.next == 0 {
		ptr, bytes, r := drv.MemHostAlloc(int64(flagsPerPage * size))
		if r != driver.Success {
			return nil, 0, r
		}
		clear(bytes)
		g.pages = append(g.pages, flagPage{context, ptr, raw.Slice[uint32](bytes)})
	}
	page, i := g.pages[len(g.pages)-1], g.next
	g.next++
	g.holding[&page.flags[i]] = true
	return &page.flags[i], page.ptr + driver.Ptr(i*size), driver.Success
}

// open touches a flag only the first time, since its page is freed with the rig.
func (g *gates) open(flag *uint32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.holding[flag] {
		atomic.StoreUint32(flag, 1)
		delete(g.holding, flag)
	}
}

func (g *gates) openAll() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for flag := range g.holding {
		atomic.StoreUint32(flag, 1)
	}
	clear(g.holding)
}

func (g *gates) anyShut() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.holding) > 0
}

// free ignores failures: only a dead device has them, and that is reported already.
func (g *gates) free(drv driver.Driver) {
	g.mu.Lock()
	defer g.mu.Unlock()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	within := func(context driver.Context, fn func()) {
		if drv.CtxPushCurrent(context) == driver.Success {
			fn()
			drv.CtxPopCurrent()
		}
	}
	for context, k := range g.loaded {
		within(context, func() { drv.ModuleUnload(k.module) })
	}
	for _, page := range g.pages {
		within(page.context, func() { drv.MemFreeHost(page.ptr) })
	}
}
