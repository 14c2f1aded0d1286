package contract

import (
	"cmp"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// graphCases are what Device.Capture and Stream.Replay rely on.
func graphCases() []testCase {
	cases := []testCase{
		{name: "a relaxed capture is begun, fed and ended on three threads", run: captureAcrossThreads},
		{name: "copies, memsets and word writes are captured", run: capturedTransfers},
		{name: "a launch's parameters are fixed at capture", run: fixedParameters},
		{name: "a graph follows its stream's work, and outlives the stream that captured it", run: replayInOrder},
		{name: "a forbidden call ruins a relaxed capture until it is ended", run: ruinedCapture},
		{name: "destroying a graph does not wait for a running kernel", run: destroyBesideKernel},
		{name: "the writer is a kernel among a graph's nodes", run: capturedWriter},
		{name: "graph memory can be counted and trimmed", run: func(g *rig) {
			g.ok(g.GraphMemTrim(0))
			bytes, r := g.GraphMemReserved(0)
			g.ok(r)
			assert.Zero(g.t, bytes)
		}},
		{name: "a team is refused if it cannot be resident", run: residentTeams},
	}
	for _, in := range slices.Concat(interferences, heavyInterferences) {
		if in.ruins == always {
			continue
		}
		cases = append(cases, testCase{name: in.name + " spares a relaxed capture", run: func(g *rig) {
			called, ended := beginCapture(g, driver.CaptureRelaxed).interfere(driver.CaptureGlobal, in.call)
			g.is(driver.Success, called, "the call")
			g.is(driver.Success, ended, "the end of the capture")
		}})
	}
	return cases
}

// heavyInterferences are tried only beside a relaxed capture. Each undoes what it does.
var heavyInterferences = []interference{
	{"a module's load and unload", unlessRelaxed, func(c *capturing) driver.Result {
		m, _, r := c.ModuleLoad(slices.Concat(kernels.PTX, []byte{0}))
		if r != driver.Success {
			return r
		}
		c.is(driver.Success, result(c.ModuleGetFunction(m, "saxpy")))
		return c.ModuleUnload(m)
	}},
	{"a trim of graph memory", unlessRelaxed, func(c *capturing) driver.Result {
		return cmp.Or(result(c.GraphMemReserved(0)), c.GraphMemTrim(0))
	}},
	{"an allocation and its free", unlessRelaxed, func(c *capturing) driver.Result {
		p, r := c.MemAlloc(4 << 20)
		if r != driver.Success {
			return r
		}
		return c.MemFree(p)
	}},
	{"a pinned allocation and its free", unlessRelaxed, func(c *capturing) driver.Result {
		p, _, r := c.MemHostAlloc(4 << 20)
		if r != driver.Success {
			return r
		}
		return c.MemFreeHost(p)
	}},
}

// instantiate gives a graph that is destroyed when the case ends.
func (g *rig) instantiate(graph driver.Graph) driver.GraphExec {
	exec, r := g.GraphInstantiate(graph)
	g.ok(r)
	g.ok(g.GraphDestroy(graph))
	g.releaseIdle(func() driver.Result { return g.GraphExecDestroy(exec) })
	return exec
}

// captured records work on a stream that is destroyed at once, as Device.Capture does.
func (g *rig) captured(work func(driver.Stream)) driver.Graph {
	s, r := g.StreamCreate()
	g.ok(r)
	g.ok(g.StreamBeginCapture(s, driver.CaptureRelaxed))
	work(s)
	graph, r := g.StreamEndCapture(s)
	g.ok(r)
	g.ok(g.StreamDestroy(s))
	return graph
}

func (g *rig) status(s driver.Stream) driver.CaptureStatus {
	status, r := g.StreamIsCapturing(s)
	g.ok(r)
	return status
}

// onNewThread runs fn with the context current. It keeps the thread until the
// case ends, so that no later call gets the same one.
func (g *rig) onNewThread(fn func()) {
	done := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		g.is(driver.Success, g.CtxPushCurrent(g.ctx))
		fn()
		g.is(driver.Success, g.CtxPopCurrent())
		close(done)
		<-g.t.Context().Done()
	}()
	<-done
}

func captureAcrossThreads(g *rig) {
	x, y := upload(g, float32(1)), upload(g, float32(0))
	g.sync()
	add := g.config(g.other, "saxpy", arg(int32(1)), arg(float32(3)), arg(x), arg(y))
	var graph driver.Graph
	var r driver.Result
	g.onNewThread(func() { g.is(driver.Success, g.StreamBeginCapture(g.other, driver.CaptureRelaxed)) })
	g.onNewThread(func() { g.is(driver.Success, g.LaunchKernel(add)) })
	elsewhere(func() { g.is(driver.Success, g.LaunchKernel(add), "with no context current") })
	g.onNewThread(func() { graph, r = g.StreamEndCapture(g.other) })
	g.ok(r)
	assert.Equal(g.t, []float32{0}, download[float32](g, y, 1))
	exec := g.instantiate(graph)
	elsewhere(func() { g.is(driver.Success, g.GraphLaunch(exec, g.s), "with no context current") })
	assert.Equal(g.t, []float32{6}, download[float32](g, y, 1))
}

func capturedTransfers(g *rig) {
	g.need(driver.WriteValue)
	in, input := pinned(g, uint32(1))
	out, output := pinned(g, make([]uint32, 4)...)
	word, stamp := pinned(g, uint32(0))
	a, b := g.alloc(16), g.alloc(16)
	exec := g.instantiate(g.captured(func(s driver.Stream) {
		g.ok(g.MemcpyHtoDAsync(a, in, 4, s))
		g.ok(g.MemsetAsync(a+4, 0x11, 1, 4, s))
		g.ok(g.MemsetAsync(a+8, 0x2233, 2, 2, s))
		g.ok(g.StreamWriteValue32(s, word, 16))
		g.ok(g.MemsetAsync(a+12, 0x44556677, 4, 1, s))
		g.ok(g.MemcpyDtoDAsync(b, a, 16, s))
		g.ok(g.MemcpyDtoHAsync(out, b, 16, s))
		g.ok(g.StreamWriteValue32(s, word, 32))
	}))
	g.sync()
	assert.Equal(g.t, make([]uint32, 4), output, "a capture runs nothing")
	assert.Zero(g.t, stamp[0])
	for _, value := range []uint32{7, 8} {
		input[0], stamp[0] = value, 0 // A copy reads its source at each replay.
		g.ok(g.GraphLaunch(exec, g.s))
		g.sync()
		assert.Equal(g.t, []uint32{value, 0x11111111, 0x22332233, 0x44556677}, output)
		assert.EqualValues(g.t, 32, stamp[0])
	}
}

func fixedParameters(g *rig) {
	x, y := upload(g, float32(1)), upload(g, float32(0))
	exec := g.instantiate(g.captured(func(s driver.Stream) {
		l := g.config(s, "saxpy", arg(int32(1)), arg(float32(3)), arg(x), arg(y))
		l.Starts = []int{0, 4, 8, 16}
		g.ok(g.LaunchKernel(l))
		copy(l.Params[4:], arg(float32(20))) // A stream uses one Launch for all its work.
		l.Starts = nil
		g.ok(g.LaunchKernel(l))
		copy(l.Params[4:], arg(float32(100)))
	}))
	g.ok(g.GraphLaunch(exec, g.s))
	assert.Equal(g.t, []float32{23}, download[float32](g, y, 1))
}

// The word is how blame finds the place of a replay that has stopped.
func replayInOrder(g *rig) {
	g.need(driver.WriteValue)
	word, stamp := pinned(g, uint32(0))
	gate, flag := pinned(g, int32(0))
	exec := g.instantiate(g.captured(func(s driver.Stream) {
		g.ok(g.StreamWriteValue32(s, word, 1))
		g.launch(s, "gate", arg(gate), arg(gateLimit))
		g.ok(g.StreamWriteValue32(s, word, 2))
	}))
	// The first launch of a graph may set things up, which could wait for a gate.
	flag[0] = 1
	g.ok(g.GraphLaunch(exec, g.s))
	g.sync()
	flag[0], stamp[0] = 0, 0
	defer atomic.StoreInt32(&flag[0], 1)

	open := g.hold(g.s)
	g.ok(g.GraphLaunch(exec, g.s))
	g.is(driver.NotReady, g.StreamQuery(g.s))
	assert.Zero(g.t, atomic.LoadUint32(&stamp[0]))
	open()
	for atomic.LoadUint32(&stamp[0]) == 0 && g.StreamQuery(g.s) == driver.NotReady {
		runtime.Gosched()
	}
	g.is(driver.NotReady, g.StreamQuery(g.s))
	assert.EqualValues(g.t, 1, atomic.LoadUint32(&stamp[0]))
	atomic.StoreInt32(&flag[0], 1)
	g.sync()
	assert.EqualValues(g.t, 2, stamp[0])
}

func ruinedCapture(g *rig) {
	g.ok(g.StreamBeginCapture(g.s, driver.CaptureRelaxed))
	g.launch(g.s, "noop")
	assert.Equal(g.t, driver.Capturing, g.status(g.s))
	g.is(driver.CaptureUnsupported, g.StreamSynchronize(g.s))
	assert.Equal(g.t, driver.CaptureRuined, g.status(g.s))
	g.is(driver.CaptureInvalidated, g.LaunchKernel(g.config(g.s, "noop")))
	g.is(driver.CaptureInvalidated, result(g.StreamEndCapture(g.s)))
	assert.Equal(g.t, driver.NotCapturing, g.status(g.s))
	g.is(driver.IllegalState, result(g.StreamEndCapture(g.s)), "a second end")
	g.launch(g.s, "noop")
	g.sync()
}

func destroyBesideKernel(g *rig) {
	graph := g.captured(func(s driver.Stream) { g.launch(s, "noop") })
	exec, r := g.GraphInstantiate(graph)
	g.ok(r)
	g.ok(g.GraphLaunch(exec, g.s))
	g.sync()
	open := g.hold(g.other)
	g.ok(g.GraphDestroy(graph))
	g.ok(g.GraphExecDestroy(exec))
	g.is(driver.NotReady, g.StreamQuery(g.other), "the kernel is still running")
	open()
}

func (g *rig) count(n int, r driver.Result) int {
	g.t.Helper()
	g.ok(r)
	return n
}

func capturedWriter(g *rig) {
	m, writer, r := g.WriterLoad()
	g.ok(r)
	g.releaseIdle(func() driver.Result { return g.ModuleUnload(m) })
	word, seen := pinned[uint32](g, 0)
	scratch := g.alloc(4)
	g.ok(g.StreamBeginCapture(g.s, driver.CaptureRelaxed))
	g.ok(g.MemsetAsync(scratch, 0, 4, 1, g.s))
	g.ok(g.WriterLaunch(writer, g.s, word, 7))
	graph, r := g.StreamEndCapture(g.s)
	g.ok(r)
	assert.Equal(g.t, 1, g.count(g.GraphOtherNodes(graph)))
	exec, r := g.GraphInstantiate(graph)
	g.ok(r)
	g.ok(g.GraphLaunch(exec, g.s))
	g.sync()
	assert.EqualValues(g.t, 7, atomic.LoadUint32(&seen[0]))
	g.ok(g.GraphExecDestroy(exec))
	g.ok(g.GraphDestroy(graph))
}

func residentTeams(g *rig) {
	g.need(driver.Teams)
	l := g.config(g.s, "noop")
	l.Block[0], l.Team.Cooperative = 1024, 1
	l.Grid[0] = uint32(g.count(g.OccupancyBlocks(l)) * g.count(g.DeviceGetAttribute(0, driver.MultiprocessorCount)))
	g.ok(g.LaunchKernel(l))
	l.Grid[0]++
	g.is(driver.CooperativeTooLarge, g.LaunchKernel(l))
	if g.count(g.DeviceGetAttribute(0, driver.ComputeCapabilityMajor)) >= 9 {
		l.Grid[0], l.Team = 32, driver.Team{Cluster: [3]uint32{driver.PortableCluster, 1, 1}}
		assert.Positive(g.t, g.count(g.OccupancyClusters(l)))
		g.ok(g.LaunchKernel(l))
		l.Team.Cluster[0] *= 2
		g.is(driver.InvalidClusterSize, g.LaunchKernel(l), "a large cluster that was not allowed")
	}
	g.sync()
}
