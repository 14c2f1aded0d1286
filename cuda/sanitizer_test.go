package cuda_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

var withTools = flag.Bool("tools", false, "run the hardware tests that start compute-sanitizer or ncu")

const toolChild = "GPUSINK_TEST_UNDER_TOOL"

func needsTools(t *testing.T) {
	if !*withTools {
		t.Skip("it starts one of NVIDIA's tools, and needs -tools")
	}
}

// underTool runs the calling test again under one of NVIDIA's tools, and gives all that was printed.
func underTool(t *testing.T, tool string, args ...string) string {
	t.Helper()
	path, err := exec.LookPath(tool)
	require.NoError(t, err)
	cmd := isolate.Command(t, toolChild+"=1")
	cmd.Path, cmd.Args = path, append(append([]string{path}, args...), cmd.Args...)
	out, err := cmd.CombinedOutput()
	t.Logf("%s %q said:\n| %s", tool, args, bytes.ReplaceAll(out, []byte("\n"), []byte("\n| ")))
	require.NoError(t, err)
	return string(out)
}

// eachPoint has plant launch something before each kind of synchronization point, and calls returned after it.
func (r *rig) eachPoint(plant func(*cuda.Stream), returned func(i int)) (points int) {
	b, other := cuda.Upload(r.s, ramp(1)), r.stream()
	borrowed := must(r.dev.BorrowStream(0, nil))(r)
	all := []func() error{
		func() error { plant(r.s); return r.s.Sync(r.ctx) },
		func() error { plant(r.s); return tryDownload(r, r.s, b) },
		func() error { plant(other); r.s.WaitEvent(other.RecordEvent()); return r.s.Sync(r.ctx) },
		func() error { plant(borrowed); return borrowed.Sync(r.ctx) },
		func() error { plant(borrowed); return r.dev.Sync(r.ctx) },
		func() error { plant(borrowed); return r.dev.Shutdown(r.ctx) },
	}
	for i, point := range all {
		require.NoError(r, point())
		returned(i)
	}
	return len(all)
}

func TestTheSanitizerFindsAPlantedOverrun(t *testing.T) {
	const points = 6
	if os.Getenv(toolChild) != "" {
		r := onGPU(t)
		b := cuda.Upload(r.s, make([]int32, 64))
		r.sync(r.s)
		past := cuda.Value(b.Addr() + 4*uintptr(b.Len()))
		require.Equal(t, points, r.eachPoint(
			func(s *cuda.Stream) { s.Launch(r.kernel("store"), one, past, cuda.Indirect(b.Shared())) },
			func(i int) { fmt.Println("returned", i) }))
		return
	}
	needsTools(t)
	hardware.TakeTurn(t)
	out := underTool(t, "compute-sanitizer", "--destroy-on-device-error", "kernel", "--padding", "512", "--show-backtrace", "no", "--report-api-errors", "no")
	want := "(?s)"
	for i := range points {
		want += fmt.Sprintf(`Invalid __global__ write.*\nreturned %d\n.*`, i)
	}
	assert.Regexp(t, want+fmt.Sprintf("ERROR SUMMARY: %d errors", points), out)
}

// sanitizerModel keeps a report for each launch until a query or a synchronize finds its stream empty, as the real tool does.
type sanitizerModel struct {
	driver.Driver
	stall func() // If it is set, stall is called before any report is printed.

	mu      sync.Mutex
	pending map[driver.Stream]int
	printed int
}

func (m *sanitizerModel) Info() driver.Info {
	info := m.Driver.Info()
	info.Simulated = false
	return info
}

func (m *sanitizerModel) LaunchKernel(l *driver.Launch) driver.Result {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pending[l.Stream]++
	return m.Driver.LaunchKernel(l)
}

func (m *sanitizerModel) StreamQuery(s driver.Stream) driver.Result {
	m.mu.Lock()
	r, found := m.Driver.StreamQuery(s), 0
	if r == driver.Success {
		found, m.pending[s] = m.pending[s], 0
	}
	m.mu.Unlock()
	if found > 0 && m.stall != nil {
		m.stall()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.printed += found
	return r
}

func (m *sanitizerModel) reports() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.printed
}

// modelled replaces the rig's device with one that is under a model of the sanitizer. variable is what the tool tells its target.
func modelled(t *testing.T, variable string) (*rig, *sanitizerModel) {
	t.Setenv("NV_SANITIZER_INJECTION_PORT_BASE", variable)
	r := simulated(t, testgpu.Config{})
	m := &sanitizerModel{Driver: r.faults, pending: map[driver.Stream]int{}}
	r.dev = must(cuda.Open(0, using(m)))(r)
	t.Cleanup(func() { assert.NoError(t, r.dev.Shutdown(r.ctx)) })
	r.mod, r.s = must(r.dev.LoadModule(r.ctx, kernels.PTX))(r), r.stream()
	return r, m
}

func TestTheSanitizerHasReportedWhenASynchronizationPointReturns(t *testing.T) {
	r, m := modelled(t, "49152")
	r.eachPoint(func(s *cuda.Stream) { s.Launch(r.kernel("noop"), one) }, func(i int) { assert.Equal(t, i+1, m.reports()) })
}

func TestWithNoSanitizerASyncQueriesNoOtherStream(t *testing.T) {
	r, m := modelled(t, "")
	other := r.stream()
	other.Launch(r.kernel("noop"), one)
	r.s.WaitEvent(other.RecordEvent())
	r.sync(r.s)
	assert.Zero(t, m.reports())
}

func TestAFlushThatWaitsForAnotherStreamHoldsUpNoSync(t *testing.T) {
	for name, canceled := range map[string]bool{"its context ends": true, "it has no deadline": false} {
		t.Run(name, func(t *testing.T) {
			r, m := modelled(t, "49152")
			ctx, cancel := context.WithCancel(r.ctx)
			defer cancel()
			proceed := make(chan struct{})
			defer close(proceed)
			m.stall = func() {
				if canceled {
					cancel()
				}
				<-proceed
			}
			if !canceled {
				defer r.holdKeeping(r.stream())()
			}
			r.s.Refuse("library", assert.AnError)
			r.s.Launch(r.kernel("noop"), one) // It comes last, so that the wait itself asks an event.
			assert.ErrorIs(t, r.s.Sync(ctx), assert.AnError)
			assert.NoError(t, r.ctx.Err())
		})
	}
}

func TestAFlushRuinsNoCapture(t *testing.T) {
	r, _ := modelled(t, "49152")
	other := r.stream()
	r.s.Run("capture", func(n cuda.Native) error {
		r.capturing(driver.Stream(n.Stream), func() { assert.NoError(t, other.Sync(r.ctx)) })
		return nil
	})
	var theirs driver.Stream
	r.raw(func() { theirs = r.rawStream() })
	borrowed := must(r.dev.BorrowStream(uintptr(theirs), nil))(r)
	r.capturing(theirs, func() {
		assert.NoError(t, r.s.Sync(r.ctx))
		assert.ErrorContains(t, borrowed.Sync(r.ctx), "capturing the stream")
	})
	require.NoError(t, r.dev.Shutdown(r.ctx))
}
