package cuda_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// patience ends a test that hangs. No test depends on how long it is.
const patience = 15 * time.Second

var one = cuda.Grid1D(1, 1)

// rig is an open device, simulated or real, with the test kernels and a stream.
type rig struct {
	*testing.T
	ctx    context.Context
	sim    *testgpu.Driver // nil on hardware
	base   driver.Driver
	faults *testgpu.Injector
	dev    *cuda.Device
	mod    *cuda.Module
	s      *cuda.Stream
	// dirty is set by a test that leaves failures for the shutdown, or leaks.
	dirty bool
}

// everywhere runs a test on the simulated device and on a real GPU, with the guard as users would have it.
func everywhere(t *testing.T, test func(*rig), options ...cuda.DeviceOption) {
	options = append([]cuda.DeviceOption{cuda.Guard(usualGuard())}, options...)
	t.Run("simulated", func(t *testing.T) { test(simulated(t, testgpu.Config{}, options...)) })
	t.Run("gpu", func(t *testing.T) { test(onGPU(t, options...)) })
}

// everywhereFatal is everywhere for a test that poisons the device.
func everywhereFatal(t *testing.T, test func(*rig), options ...cuda.DeviceOption) {
	t.Run("simulated", func(t *testing.T) { test(simulated(t, testgpu.Config{ReportDelay: 20 * time.Millisecond}, options...)) })
	t.Run("gpu", func(t *testing.T) {
		plantsFault(t)
		isolate.Run(t, func() { test(onGPU(t, options...)) })
	})
}

var sanitized = flag.Bool("sanitized", false, "skip the hardware tests that plant a fault, or that compute-sanitizer disturbs")

// The sanitizer changes what the driver does in these ways.
const (
	fillsQueue   = "the driver's queue fills before the stream does"
	waitsForHeld = "a wait for one stream can last as long as another stream's kernel"
	ruinsCapture = "calls on other threads can ruin a capture"
)

func (r *rig) skipIfSanitized(why string) {
	if *sanitized && r.sim == nil {
		r.Skip("under the sanitizer,", why)
	}
}

// plantsFault is for a hardware test that misuses the GPU on purpose.
func plantsFault(t *testing.T) {
	hardware.Driver(t)
	if *sanitized {
		t.Skip("it plants a fault, which the sanitizer would report")
	}
	hardware.TakeTurn(t)
}

// inBothModes runs a test everywhere, with blame on and off.
func inBothModes(t *testing.T, test func(*rig), options ...cuda.DeviceOption) {
	t.Run("blame", func(t *testing.T) { everywhere(t, test, options...) })
	t.Run("noblame", func(t *testing.T) { everywhere(t, test, append(options, cuda.NoBlame())...) })
}

func simulated(t *testing.T, config testgpu.Config, options ...cuda.DeviceOption) *rig {
	sim := testgpu.New(config)
	kernels.Register(sim)
	r := &rig{T: t, sim: sim, base: sim}
	// The context is held so that its last release cannot hide a leak.
	_, result := sim.PrimaryCtxRetain(0)
	require.Equal(t, driver.Success, result)
	t.Cleanup(func() {
		defer sim.Close()
		if r.dirty || r.dev.Err() != nil {
			return
		}
		sim.Wait()
		assert.Empty(t, sim.Violations())
		assert.Equal(t, testgpu.Usage{Contexts: 1}, sim.Live(), "left behind")
	})
	return r.open(options)
}

func onGPU(t *testing.T, options ...cuda.DeviceOption) *rig {
	r := &rig{T: t, base: hardware.Driver(t)}
	keepContext.Do(func() { r.base.PrimaryCtxRetain(0) }) // making one takes half a second
	return r.open(options)
}

var keepContext sync.Once

// using also turns the guard off unless an earlier option has set it, since many tests plant faults or count calls.
func using(drv driver.Driver) cuda.DeviceOption {
	return cuda.DeviceOption(setup.With(func(c *setup.Device) { c.Driver, c.Guard = drv, cmp.Or(c.Guard, new(guard.Level)) }))
}

func usualGuard() cuda.GuardLevel {
	if level, set := guard.ParseLevel(os.Getenv("GPUSINK_GUARD")); set {
		return cuda.GuardOff + cuda.GuardLevel(level)
	} else if raceDetector {
		return cuda.GuardFull
	}
	return cuda.GuardOff
}

func (r *rig) open(options []cuda.DeviceOption) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r.Cleanup(cancel)
	r.ctx, r.faults = ctx, testgpu.Inject(r.base)
	r.dev = r.device(0, options...)
	r.mod = must(r.dev.LoadModule(ctx, kernels.PTX))(r)
	r.s = r.stream(cuda.Label("main"))
	return r
}

func (r *rig) device(ordinal int, options ...cuda.DeviceOption) *cuda.Device {
	dev := must(cuda.Open(ordinal, append(options, using(r.faults))...))(r)
	r.Cleanup(func() {
		if err := dev.Shutdown(r.ctx); !r.dirty && dev.Err() == nil {
			assert.NoError(r, err, "at shutdown")
		}
	})
	return dev
}

func must[T any](v T, err error) func(*rig) T {
	return func(r *rig) T {
		r.Helper()
		require.NoError(r, err)
		return v
	}
}

func (r *rig) stream(options ...cuda.StreamOption) *cuda.Stream {
	return must(r.dev.NewStream(options...))(r)
}

func (r *rig) kernel(name string) *cuda.Kernel { return must(r.mod.Kernel(name))(r) }

func (r *rig) sync(s *cuda.Stream) {
	r.Helper()
	require.NoError(r, s.Sync(r.ctx))
}

// raw calls the driver as another library would, with the primary context current.
func (r *rig) raw(fn func()) {
	r.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	context, result := r.base.PrimaryCtxRetain(0)
	r.ok(result)
	r.ok(r.base.CtxPushCurrent(context))
	defer r.base.PrimaryCtxRelease(0)
	defer r.base.CtxPopCurrent()
	fn()
}

func (r *rig) ok(result driver.Result) {
	r.Helper()
	require.Equal(r, driver.Success, result)
}

// hold launches a kernel that runs until release is called, or the test ends.
func (r *rig) hold(s *cuda.Stream) (release func()) { return r.holdUsing(s) }

func (r *rig) holdUsing(s *cuda.Stream, indirect ...cuda.Arg) (release func()) {
	flag, release := r.gate(s, indirect)
	require.NoError(r, flag.Close())
	return release
}

// holdKeeping is hold for a capture, whose graph needs the flag to stay open.
func (r *rig) holdKeeping(s *cuda.Stream) (release func()) {
	_, release = r.gate(s, nil)
	return release
}

func (r *rig) gate(s *cuda.Stream, indirect []cuda.Arg) (flag *cuda.Pinned[uint32], release func()) {
	flag = must(cuda.AllocPinned[uint32](r.ctx, s.Device(), 1))(r)
	var word *uint32
	require.NoError(r, flag.Access(r.ctx, func(words []uint32) error {
		word = &words[0] // kept on purpose: the kernel holds the memory
		return nil
	}))
	s.Launch(r.kernel("gate"), one, append(indirect, flag.In(), cuda.Value(uint64(20*time.Second)))...)
	dev := s.Device()
	release = sync.OnceFunc(func() {
		if dev.Err() == nil {
			atomic.StoreUint32(word, 1)
		}
	})
	r.Cleanup(release)
	return flag, release
}

// collect releases everything that is unreachable and not in use.
func (r *rig) collect() {
	r.Helper()
	require.NoError(r, finalizer.Collect(r.ctx))
}

// failNext makes the next call of op fail.
func (r *rig) failNext(op testgpu.Op) { r.faults.Add(testgpu.Rule{Ops: []testgpu.Op{op}, Nth: 1}) }

// scale queues y = a*x.
func (r *rig) scale(s *cuda.Stream, x, y *cuda.Buffer[float32], a float32) {
	s.With(cuda.CallerSkip(1)).Launch(r.kernel("scale"), cuda.Grid1D(min(x.Len(), y.Len()), 128),
		x.In(), y.Out(), cuda.Value(a), cuda.Value(int32(min(x.Len(), y.Len()))))
}

// spoil makes a launch that should have written y fail.
func (r *rig) spoil(s *cuda.Stream, y *cuda.Buffer[float32]) {
	s.Launch(r.kernel("store"), cuda.Grid{}, y.Out())
}

// fault launches a store to an address that is not mapped, and returns the line.
func (r *rig) fault(s *cuda.Stream) string {
	s.With(cuda.CallerSkip(1)).Launch(r.kernel("store"), one, cuda.Value(uint64(16)))
	return lineAt(2, 0)
}

// until polls for something that has no other signal.
func (r *rig) until(what string, done func() bool) {
	r.Helper()
	for !done() {
		require.NoError(r, r.ctx.Err(), "waiting until %s", what)
		time.Sleep(200 * time.Microsecond)
	}
}

func download[T any](r *rig, s *cuda.Stream, b *cuda.Buffer[T]) []T {
	r.Helper()
	got := make([]T, b.Len())
	require.NoError(r, b.Download(r.ctx, s, got))
	return got
}

func tryDownload[T any](r *rig, s *cuda.Stream, b *cuda.Buffer[T]) error {
	return b.Download(r.ctx, s, make([]T, b.Len()))
}

func as[E error](t require.TestingT, err error) E {
	if h, ok := t.(interface{ Helper() }); ok {
		h.Helper()
	}
	var e E
	require.ErrorAs(t, err, &e)
	return e
}

func is[E error](t require.TestingT, err error) {
	if h, ok := t.(interface{ Helper() }); ok {
		h.Helper()
	}
	require.ErrorAs(t, err, new(E))
}

func code(r driver.Result) error { return &cuda.DriverError{Code: int(r)} }

// line gives the caller's line plus delta, as errors print it.
func line(delta int) string { return lineAt(2, delta) }

func lineAt(skip, delta int) string {
	_, file, n, _ := runtime.Caller(skip)
	parts := strings.Split(file, "/")
	return fmt.Sprintf("%s:%d", strings.Join(parts[len(parts)-2:], "/"), n+delta)
}

// soon is a context whose deadline passes during a wait that cannot end.
func soon(r *rig) context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, 15*time.Millisecond)
	r.Cleanup(cancel)
	return ctx
}

func ramp(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i%100000 + 1)
	}
	return values
}

func sameBytes[T any](a, b []T) bool { return string(raw.Bytes(a)) == string(raw.Bytes(b)) }

var tinyPTX = []byte(".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry k() { ret; }\n")

// rawKernel loads a kernel as another library would. It needs the context current,
// and leaves the module for the context to take.
func (r *rig) rawKernel(name string) driver.Function {
	r.Helper()
	r.dirty = true
	m, log, result := r.base.ModuleLoad(append(slices.Clone(kernels.PTX), 0))
	require.Equal(r, driver.Success, result, log)
	f, result := r.base.ModuleGetFunction(m, name)
	r.ok(result)
	return f
}
