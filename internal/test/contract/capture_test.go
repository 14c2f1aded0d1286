package contract

import (
	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// capturing is a capture on g.s, with things for another thread to use.
type capturing struct {
	*rig
	pool          driver.Pool
	pooled, plain driver.Ptr // zero once freed
	host          driver.Ptr
	// Both were recorded before the capture began; before is on the capturing stream.
	before, event driver.Event
}

func beginCapture(g *rig, mode driver.CaptureMode) *capturing {
	g.need(driver.WriteValue)
	c := &capturing{rig: g, pool: g.pool(), before: g.event(false), event: g.event(false)}
	c.host, _ = pinned(g, int32(0))
	c.pooled = g.allocFrom(c.pool, 64, g.other)
	var r driver.Result
	c.plain, r = g.MemAlloc(64)
	g.ok(r)
	g.releaseIdle(func() driver.Result {
		// Whether a refused free took effect is unspecified, so these may fail.
		g.MemFree(c.plain)
		g.MemFreeAsync(c.pooled, g.other)
		return driver.Success
	})
	g.ok(g.EventRecord(c.before, g.s))
	g.ok(g.EventRecord(c.event, g.other))
	g.sync()
	g.ok(c.StreamBeginCapture(g.s, mode))
	g.launch(g.s, "noop")
	return c
}

// interfere makes a call on another thread in the given mode, and ends the capture.
func (c *capturing) interfere(mode driver.CaptureMode, call func(*capturing) driver.Result) (called, ended driver.Result) {
	elsewhere(func() {
		c.is(driver.Success, c.CtxPushCurrent(c.ctx))
		c.is(driver.Success, result(c.ExchangeCaptureMode(mode)))
		called = call(c)
		c.is(driver.Success, result(c.ExchangeCaptureMode(driver.CaptureGlobal)))
		c.is(driver.Success, c.CtxPopCurrent())
	})
	active, r := c.StreamIsCapturing(c.s)
	c.is(driver.Success, r)
	graph, ended := c.StreamEndCapture(c.s)
	assert.Equal(c.t, map[bool]driver.CaptureStatus{true: driver.Capturing, false: driver.CaptureRuined}[ended == driver.Success], active)
	if ended == driver.Success {
		c.ok(c.GraphDestroy(graph))
	}
	return called, ended
}

// freed forgets *p if r says that it was freed.
func freed(p *driver.Ptr, r driver.Result) driver.Result {
	if r == driver.Success {
		*p = 0
	}
	return r
}

type danger int

const (
	never danger = iota
	unlessRelaxed
	always
)

type interference struct {
	name  string
	ruins danger
	call  func(*capturing) driver.Result
}

var interferences = []interference{
	{"a launch", never, func(c *capturing) driver.Result { return c.LaunchKernel(c.config(c.other, "noop")) }},
	{"a copy", never, func(c *capturing) driver.Result { return c.MemcpyHtoDAsync(c.plain, c.host, 4, c.other) }},
	{"a memset", never, func(c *capturing) driver.Result { return c.MemsetAsync(c.plain, 0, 1, 4, c.other) }},
	{"an event record", never, func(c *capturing) driver.Result { return c.EventRecord(c.event, c.other) }},
	{"an event wait", never, func(c *capturing) driver.Result { return c.StreamWaitEvent(c.other, c.event) }},
	{"a word write", never, func(c *capturing) driver.Result { return c.StreamWriteValue32(c.other, c.host, 1) }},
	{"a callback", never, func(c *capturing) driver.Result { return c.StreamAddCallback(c.other, func(driver.Result) {}) }},

	{"an event query", unlessRelaxed, func(c *capturing) driver.Result { return c.EventQuery(c.event) }},
	{"a query of its earlier event", unlessRelaxed, func(c *capturing) driver.Result { return c.EventQuery(c.before) }},
	{"a stream query", unlessRelaxed, func(c *capturing) driver.Result { return c.StreamQuery(c.other) }},
	{"a synchronize", unlessRelaxed, func(c *capturing) driver.Result { return c.StreamSynchronize(c.other) }},
	{"a trim", unlessRelaxed, func(c *capturing) driver.Result { return c.MemPoolTrimTo(c.pool, 0) }},
	{"a free", unlessRelaxed, func(c *capturing) driver.Result { return freed(&c.plain, c.MemFree(c.plain)) }},
	{"a pool free", unlessRelaxed, func(c *capturing) driver.Result { return freed(&c.pooled, c.MemFreeAsync(c.pooled, c.other)) }},
	{"a pool allocation", unlessRelaxed, func(c *capturing) driver.Result {
		p, r := c.MemAllocAsync(c.pool, 64, c.other)
		if r == driver.Success {
			c.is(driver.Success, c.MemFreeAsync(p, c.other))
		}
		return r
	}},

	{"a query of its stream", always, func(c *capturing) driver.Result { return c.StreamQuery(c.s) }},
	{"a synchronize of its stream", always, func(c *capturing) driver.Result { return c.StreamSynchronize(c.s) }},
}

func captureCases() []testCase {
	cases := []testCase{{name: "captured work runs at each replay and not before", run: replay}}
	for _, in := range interferences {
		add := func(thread string, mode driver.CaptureMode, ruined bool) {
			verb, wantCall, wantEnd := " spares", driver.Success, driver.Success
			if ruined {
				verb, wantCall, wantEnd = " ruins", driver.CaptureUnsupported, driver.CaptureInvalidated
			}
			cases = append(cases, testCase{name: in.name + thread + verb + " a capture", run: func(g *rig) {
				called, ended := beginCapture(g, driver.CaptureGlobal).interfere(mode, in.call)
				g.is(wantCall, called, "the call")
				g.is(wantEnd, ended, "the end of the capture")
			}})
		}
		add("", driver.CaptureGlobal, in.ruins != never)
		add(" on a relaxed thread", driver.CaptureRelaxed, in.ruins == always)
	}
	return cases
}

func replay(g *rig) {
	x, y := upload(g, float32(1)), upload(g, float32(0))
	g.ok(g.StreamBeginCapture(g.s, driver.CaptureGlobal))
	g.launch(g.s, "saxpy", arg(int32(1)), arg(float32(3)), arg(x), arg(y))
	graph, r := g.StreamEndCapture(g.s)
	g.ok(r)
	active, r := g.StreamIsCapturing(g.s)
	g.ok(r)
	assert.Equal(g.t, driver.NotCapturing, active)
	assert.Equal(g.t, []float32{0}, download[float32](g, y, 1))

	exec, r := g.GraphInstantiate(graph)
	g.ok(r)
	g.ok(g.GraphDestroy(graph))
	g.ok(g.GraphLaunch(exec, g.s))
	g.ok(g.GraphLaunch(exec, g.s))
	assert.Equal(g.t, []float32{6}, download[float32](g, y, 1))
	g.ok(g.GraphExecDestroy(exec))
}
