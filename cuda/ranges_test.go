package cuda_test

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/nvtx"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

// profilerSource is what NVIDIA's library takes for a profiler. open_ranges gives the calling thread's, as in "a/b/".
const profilerSource = `
#include <stddef.h>
#include <stdio.h>
#include <string.h>
enum { CALLBACKS = 1, CORE = 1, PUSH = 9, POP = 11 };
static __thread char path[1024];
static __thread size_t starts[16];
static __thread int depth;
static int unbalanced;
static int push(const char *name) {
  size_t end = starts[depth % 16] = strlen(path);
  snprintf(path + end, sizeof path - end, "%s/", name);
  __sync_fetch_and_add(&unbalanced, 1);
  return depth++;
}
static int pop(void) {
  if (depth == 0) return -1;
  path[starts[--depth % 16]] = 0;
  __sync_fetch_and_sub(&unbalanced, 1);
  return depth;
}
const char *open_ranges(void) { return path; }
int open_anywhere(void) { return unbalanced; }
int InitializeInjectionNvtx2(const void *(*exported)(unsigned)) {
  const struct { size_t size; int (*functions)(int, void ****, unsigned *); } *callbacks = exported(CALLBACKS);
  void ***table;
  unsigned size;
  if (!callbacks || !callbacks->functions(CORE, &table, &size) || size < POP) return 0;
  *table[PUSH] = push, *table[POP] = pop;
  return 1;
}
`

type profiler struct{ *dl.Library }

func (p profiler) ranges() string {
	f := dl.NewFrame()
	defer f.Release()
	return dl.String(f.CallWord(p.Symbol("open_ranges")))
}

// profiled runs a test in a process of its own, with NVIDIA's library and a profiler behind it.
func profiled(t *testing.T, test func(*rig, profiler)) {
	isolate.Run(t, func() {
		path := fakecuda.Library(t, "libprofiler.so", profilerSource)
		if _, err := nvtx.Load(); err != nil {
			fakecuda.Unavailable(t, err.Error())
		}
		t.Setenv("NVTX_INJECTION64_PATH", path)
		r := simulated(t, testgpu.Config{})
		p := profiler{must(dl.Open(path))(r)}
		test(r, p)
		assert.Zero(t, dl.Call(p.Symbol("open_anywhere")), "ranges were left open")
	})
}

func TestAProfilerSeesLabelsAndNamesAroundTheDriversCalls(t *testing.T) {
	profiled(t, func(r *rig, p profiler) {
		noop, b, layer := r.kernel("noop"), cuda.Upload(r.s, ramp(4)), r.s.With(cuda.Label("layer3"))
		step := must(r.dev.Capture(r.ctx, func(s *cuda.Stream) error { s.Launch(noop, one); return nil }, cuda.Label("step")))(r)
		sees := func(want string, op testgpu.Op, work func()) {
			var got []string
			r.faults.Observe(func(called testgpu.Op) {
				if called == op {
					got = append(got, p.ranges())
				}
			})
			work()
			r.sync(r.s)
			assert.Equal(t, []string{want}, got, op)
		}
		sees("", testgpu.OpLaunchKernel, func() { r.stream().Launch(noop, one) })
		sees("main/", testgpu.OpLaunchKernel, func() { r.s.Launch(noop, one) })
		sees("main/layer3/", testgpu.OpLaunchKernel, func() { layer.Launch(noop, one) })
		sees("main/layer3/step/", testgpu.OpGraphLaunch, func() { layer.Replay(step) })
		sees("main/layer3/", testgpu.OpMemcpyHtoDAsync, func() { b.Upload(layer, ramp(4)) })
		sees("main/layer3/", testgpu.OpMemcpyDtoHAsync, func() { download(r, layer, b) })
		sees("main/layer3/", testgpu.OpMemsetAsync, func() { b.Fill(layer, 0) })
		sees("main/100%s é/", testgpu.OpLaunchKernel, func() { r.s.With(cuda.Label("100%s é")).Launch(noop, one) })
		sees(`main/"a\x00b\n"/`, testgpu.OpLaunchKernel, func() { r.s.With(cuda.Label("a\x00b\n")).Launch(noop, one) })
		r.faults.Observe(nil)

		var inside string
		layer.Run("gemm", func(cuda.Native) error { inside = p.ranges(); panic("library") })
		assert.Equal(t, "main/layer3/gemm/", inside)
		layer.Launch(noop, cuda.Grid{})
		(*cuda.Stream)(nil).Run("nowhere", nil)
		assert.Len(t, as[*cuda.SyncError](t, r.s.Sync(r.ctx)).Work, 2)
	})
}

func TestRangesStayWithAGoroutineThatIsRescheduled(t *testing.T) {
	profiled(t, func(r *rig, p profiler) {
		noop := r.kernel("noop")
		var mu sync.Mutex
		seen := map[string]int{}
		r.faults.Observe(func(op testgpu.Op) {
			if op == testgpu.OpLaunchKernel {
				time.Sleep(time.Microsecond) // Another goroutine would take over a thread that is not locked.
				mu.Lock()
				defer mu.Unlock()
				seen[p.ranges()]++
			}
		})
		var all sync.WaitGroup
		want := map[string]int{}
		for i := range 8 {
			s := r.stream(cuda.Label(fmt.Sprint(i)))
			want[fmt.Sprint(i, "/")] = 50
			all.Go(func() {
				for range 50 {
					s.Launch(noop, one)
					runtime.Gosched()
				}
			})
		}
		all.Wait()
		assert.Equal(t, want, seen)
	})
}

func TestNVTXIsLoadedOnlyForAProfiler(t *testing.T) {
	for name, attached := range map[string]string{"attached": "libprofiler.so", "not attached": ""} {
		t.Run(name, func(t *testing.T) {
			isolate.Run(t, func() {
				path := fakecuda.Library(t, "libnvtx.so", "int nvtxRangePushA() { return 0; } int nvtxRangePop() { return 0; }")
				t.Setenv("GPUSINK_LIBNVTX", path)
				saxpy(simulated(t, testgpu.Config{}))
				loaded, err := os.ReadFile("/proc/self/maps")
				require.NoError(t, err)
				assert.Equal(t, attached != "", strings.Contains(string(loaded), path))
			}, "NVTX_INJECTION64_PATH="+attached)
		})
	}
}

func TestAProfiledProgramRunsWithNoNVTX(t *testing.T) {
	isolate.Run(t, func() { saxpy(simulated(t, testgpu.Config{})) }, "NVTX_INJECTION64_PATH=libprofiler.so", "GPUSINK_LIBNVTX=absent")
}

func TestNsightComputePicksKernelsByLabel(t *testing.T) {
	if os.Getenv(toolChild) != "" {
		r := onGPU(t)
		launch := func(s *cuda.Stream, blocks int) { s.Launch(r.kernel("noop"), cuda.Grid1D(blocks, 1)) }
		step := must(r.dev.Capture(r.ctx, func(s *cuda.Stream) error { launch(s, 5); return nil }, cuda.Label("step")))(r)
		layer3 := r.s.With(cuda.Label("layer3"))
		launch(r.s, 1)
		launch(r.s.With(cuda.Label("layer2")), 2)
		launch(layer3, 3)
		launch(r.stream(), 4)
		r.s.Replay(step)
		layer3.Run("gemm", func(n cuda.Native) error {
			r.ok(r.base.LaunchKernel(&driver.Launch{Function: r.rawKernel("noop"), Grid: [3]uint32{6, 1, 1}, Block: [3]uint32{1, 1, 1}, Stream: driver.Stream(n.Stream)}))
			return nil
		})
		require.NoError(t, r.dev.Sync(r.ctx))
		return
	}
	needsTools(t)
	// Each launch has its own number of blocks.
	for filter, want := range map[string]string{"layer3/": "36", "main/": "12356", "step/": "5", "gemm/": "6"} {
		got := ""
		out := underTool(t, "ncu", "--clock-control", "none", "--cache-control", "none", "--metrics", "launch__grid_size", "--nvtx", "--nvtx-include", filter)
		for _, kernel := range regexp.MustCompile(`noop \((\d+), 1, 1\)x`).FindAllStringSubmatch(out, -1) {
			got += kernel[1]
		}
		assert.Equal(t, want, got, filter)
	}
}
