package testgpu

import (
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/rt"
)

// Results that only code which captures can meet.
const (
	captureIsolation   driver.Result = 905
	capturedEvent      driver.Result = 907
	captureWrongThread driver.Result = 908
)

// graph is a line of kernels and transfers. Unlike a real one it can hold no
// allocation or free: capturing one gives CaptureUnsupported.
type graph struct {
	owned
	commands []*command
}

type capture struct {
	graph
	mode    driver.CaptureMode
	thread  uint64
	invalid bool
}

func (c *capture) invalidate(r driver.Result) driver.Result {
	c.invalid = true
	return r
}

func validMode(m driver.CaptureMode) bool {
	return m >= driver.CaptureGlobal && m <= driver.CaptureRelaxed
}

// disturbCaptures is for the calls that CUDA deems unsafe during a capture. It
// ruins each capture that forbids them on this thread.
func (d *Driver) disturbCaptures() driver.Result {
	r := driver.Success
	if len(d.captures) == 0 {
		return r
	}
	t := d.thread()
	for c := range d.captures {
		own := c.thread == t.id && c.mode != driver.CaptureRelaxed && t.mode != driver.CaptureRelaxed
		if own || c.mode == driver.CaptureGlobal && t.mode == driver.CaptureGlobal {
			r = c.invalidate(driver.CaptureUnsupported)
		}
	}
	return r
}

// StreamIsCapturing implements driver.Driver.
func (d *Driver) StreamIsCapturing(h driver.Stream) (driver.CaptureStatus, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := d.stream(OpStreamIsCapturing, h)
	switch {
	case r != driver.Success || s.capture == nil:
		return driver.NotCapturing, r
	case s.capture.invalid:
		return driver.CaptureRuined, r
	}
	return driver.Capturing, r
}

// StreamBeginCapture implements driver.Driver.
func (d *Driver) StreamBeginCapture(h driver.Stream, mode driver.CaptureMode) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := d.stream(OpStreamBeginCapture, h)
	switch {
	case r != driver.Success:
		return r
	case h <= driver.StreamLegacy:
		return driver.CaptureUnsupported
	case !validMode(mode):
		return driver.InvalidValue
	case s.capture != nil:
		return driver.IllegalState
	}
	s.capture = &capture{graph: graph{owned: s.owned}, mode: mode, thread: rt.Thread()}
	d.captures[s.capture] = struct{}{}
	return driver.Success
}

// StreamEndCapture implements driver.Driver. Unless the capture is relaxed, it
// must be called on the thread that began it.
func (d *Driver) StreamEndCapture(h driver.Stream) (driver.Graph, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := d.stream(OpStreamEndCapture, h)
	if r != driver.Success {
		return 0, r
	}
	c := s.capture
	s.capture = nil
	delete(d.captures, c)
	switch {
	case c == nil:
		return 0, driver.IllegalState
	case c.mode != driver.CaptureRelaxed && c.thread != rt.Thread():
		return 0, captureWrongThread
	case c.invalid:
		return 0, driver.CaptureInvalidated
	}
	g := driver.Graph(d.nextSerial())
	d.graphs[g] = &c.graph
	return g, driver.Success
}

// GraphOtherNodes implements driver.Driver.
func (d *Driver) GraphOtherNodes(h driver.Graph) (others int, r driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	g, r := resolve(d, OpGraphOtherNodes, d.graphs, h)
	if r != driver.Success {
		return 0, r
	}
	for _, c := range g.commands {
		if c.op != OpLaunchKernel && c.op != OpWriterLaunch {
			others++
		}
	}
	return others, r
}

// GraphInstantiate implements driver.Driver.
func (d *Driver) GraphInstantiate(h driver.Graph) (driver.GraphExec, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	g, r := resolve(d, OpGraphInstantiate, d.graphs, h)
	if r != driver.Success {
		return 0, r
	}
	exec := driver.GraphExec(d.nextSerial())
	d.execs[exec] = g
	return exec, driver.Success
}

// GraphLaunch implements driver.Driver.
func (d *Driver) GraphLaunch(h driver.GraphExec, on driver.Stream) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := d.uncapturedStream(OpGraphLaunch, on)
	if r != driver.Success {
		return r
	}
	g, r := resolve(d, OpGraphLaunch, d.execs, h)
	if r != driver.Success {
		return r
	}
	if r := d.sameDevice(OpGraphLaunch, "graph", g.dev, s.dev); r != driver.Success {
		return r
	}
	return s.submit(OpGraphLaunch, g.commands...)
}

// GraphExecDestroy implements driver.Driver.
func (d *Driver) GraphExecDestroy(h driver.GraphExec) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, r := resolve(d, OpGraphExecDestroy, d.execs, h)
	if r == driver.Success {
		delete(d.execs, h)
	}
	return r
}

// GraphDestroy implements driver.Driver.
func (d *Driver) GraphDestroy(h driver.Graph) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, r := resolve(d, OpGraphDestroy, d.graphs, h)
	if r == driver.Success {
		delete(d.graphs, h)
	}
	return r
}

// StreamCaptureTail implements driver.Driver.
func (d *Driver) StreamCaptureTail(h driver.Stream) (driver.CaptureTail, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := d.stream(OpStreamCaptureTail, h)
	if r != driver.Success || s.capture == nil {
		return driver.CaptureTail{}, r
	}
	return driver.CaptureTail{First: uintptr(len(s.capture.commands)), Count: min(len(s.capture.commands), 1)}, r
}

// WriterLoad implements driver.Driver.
func (d *Driver) WriterLoad() (m driver.Module, f driver.Function, r driver.Result) {
	if m, _, r = d.ModuleLoad([]byte(".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry writer() { ret; }\x00")); r == driver.Success {
		f, r = d.ModuleGetFunction(m, "writer")
	}
	return m, f, r
}

// WriterLaunch implements driver.Driver.
func (d *Driver) WriterLaunch(f driver.Function, on driver.Stream, dst driver.Ptr, value uint32) driver.Result {
	d.mu.Lock()
	_, r := resolve(d, OpWriterLaunch, d.functions, f)
	d.mu.Unlock()
	if r != driver.Success {
		return r
	}
	return d.writeWord(OpWriterLaunch, on, dst, value)
}

// ReserveForGraphs stands in for the replay of a graph that allocates and frees so many bytes.
func (d *Driver) ReserveForGraphs(ordinal int, bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.devices[ordinal].graphBytes += bytes
}

// GraphMemReserved implements driver.Driver.
func (d *Driver) GraphMemReserved(h driver.Device) (int64, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dev, r := d.device(OpGraphMemReserved, h)
	if r != driver.Success {
		return 0, r
	}
	return dev.graphBytes, r
}

// GraphMemTrim implements driver.Driver.
func (d *Driver) GraphMemTrim(h driver.Device) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	dev, r := d.device(OpGraphMemTrim, h)
	if r == driver.Success {
		dev.graphBytes = 0
	}
	return r
}
