package adopt

import (
	"context"
	_ "embed"
	"fmt"
	"go/parser"
	"go/token"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/cu"

	_ "github.com/gpusink/gpusink/bench/internal/softinit"
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
	"github.com/gpusink/gpusink/stream"
)

//go:embed adopt.go
var source string

func TestIsSmall(t *testing.T) {
	assert.Less(t, strings.Count(source, "\n"), 100)

	file, err := parser.ParseFile(token.NewFileSet(), "adopt.go", source, parser.ImportsOnly)
	require.NoError(t, err)
	for _, spec := range file.Imports {
		if _, ours, ok := strings.Cut(strings.Trim(spec.Path.Value, `"`), "/gpusink/"); ok {
			assert.Contains(t, []string{"sink", "finalizer", "stream"}, ours)
		}
	}
}

func TestFailedFreeComesBackFromSync(t *testing.T) {
	r := open(t)
	b := r.alloc()
	require.NoError(t, cu.MemFree(b.Ptr)) // so the finalizer's is a double free
	require.NoError(t, finalizer.Collect(r.ctx))

	err := r.gpu.Sync(r.ctx)
	t.Log(err)
	assert.ErrorIs(t, err, cu.InvalidValue)
	var failed *finalizer.Error
	require.ErrorAs(t, err, &failed)
	assert.Contains(t, failed.Resource.Site(), "adopt/adopt_test.go:")
	assert.True(t, stream.ResultOK(err), "no work failed")
	assert.NoError(t, r.gpu.Sync(r.ctx), "delivered once")
}

func TestFaultComesBackFromSync(t *testing.T) {
	hardware.Driver(t)
	hardware.TakeTurn(t)
	isolate.Run(t, func() {
		r := open(t)
		noop, store := r.kernel("noop"), r.kernel("store")
		for range 5 {
			r.gpu.Launch("noop", noop, 1, 1, nil)
		}
		_, _, line, _ := runtime.Caller(0)
		r.gpu.Launch("store", store, 1, 1, params(16))
		for range 5 {
			r.gpu.Launch("noop", noop, 1, 1, nil)
		}

		err := r.gpu.Sync(r.ctx)
		t.Log(err)
		assert.ErrorIs(t, err, cu.IllegalAddress)
		var poisoned *stream.PoisonedError
		require.ErrorAs(t, err, &poisoned)
		require.NotEmpty(t, poisoned.Suspects)
		assert.True(t, poisoned.Likely)
		assert.Equal(t, "store", poisoned.Suspects[0].Name)
		assert.Equal(t, fmt.Sprintf("adopt/adopt_test.go:%d", line+1), poisoned.Suspects[0].Site)
	})
}

func TestDroppedBufferOutlivesItsKernel(t *testing.T) {
	r := open(t)
	gate, store := r.kernel("gate"), r.kernel("store")
	flag, openGate := r.flag()
	b := r.alloc()
	ptr := b.Ptr
	r.gpu.Launch("gate", gate, 1, 1, params(flag, uint64(20*time.Second)))
	r.gpu.Launch("store", store, 1, 1, params(uint64(ptr)), b)

	require.NoError(t, finalizer.Collect(r.ctx))
	assert.Equal(t, finalizer.Stats{Live: 1, Held: 1}, r.gpu.frees.Stats(), "collected, and its free not begun")
	_, _, err := ptr.AddressRange()
	assert.NoError(t, err, "the driver still has it")

	openGate()
	require.NoError(t, r.gpu.Sync(r.ctx))
	assert.Zero(t, r.gpu.frees.Stats())
	_, _, err = ptr.AddressRange()
	assert.Error(t, err, "the driver has freed it")
}

// rig is cu's context, current on the test's thread, with the test kernels.
type rig struct {
	*testing.T
	ctx    context.Context
	gpu    *GPU
	module cu.Module
}

func open(t *testing.T) *rig {
	hardware.Driver(t)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(cancel)
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)

	// The context is kept for the next test, since making one takes half a second.
	primary, err := cu.Device(0).RetainPrimaryCtx()
	require.NoError(t, err)
	require.NoError(t, cu.PushCurrentCtx(primary))
	t.Cleanup(func() { _, _ = cu.PopCurrentCtx() })

	module, err := cu.LoadData(string(kernels.PTX))
	require.NoError(t, err)
	s, err := cu.MakeStream(cu.NonBlocking)
	require.NoError(t, err)
	gpu, err := New(primary, s)
	require.NoError(t, err)
	t.Cleanup(func() {
		if gpu.Err() == nil {
			assert.NoError(t, gpu.Shutdown(ctx))
			assert.NoError(t, s.Destroy())
			assert.NoError(t, module.Unload())
		}
	})
	return &rig{t, ctx, gpu, module}
}

func (r *rig) kernel(name string) cu.Function {
	f, err := r.module.Function(name)
	require.NoError(r, err)
	return f
}

func (r *rig) alloc() *Buffer {
	b, err := r.gpu.Alloc(4 << 20)
	require.NoError(r, err)
	return b
}

// flag gives a word for the kernel "gate". cu cannot allocate pinned memory.
func (r *rig) flag() (addr uint64, set func()) {
	drv := hardware.Driver(r)
	p, _, result := drv.MemHostAlloc(4)
	require.Equal(r, driver.Success, result)
	word := &raw.Slice[uint32](dl.Bytes(uintptr(p), 4))[0]
	atomic.StoreUint32(word, 0)
	set = func() { atomic.StoreUint32(word, 1) }
	r.Cleanup(func() {
		set()
		assert.Equal(r, driver.Success, drv.MemFreeHost(p))
	})
	return uint64(p), set
}

func params(words ...uint64) []unsafe.Pointer {
	pointers := make([]unsafe.Pointer, len(words))
	for i := range words {
		pointers[i] = unsafe.Pointer(&words[i])
	}
	return pointers
}
