package cuda

import (
	"errors"
	"math"
	"runtime"
	"sync/atomic"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/cumem"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/stream"
)

// Graph is work that [Device.Capture] has recorded, for [Stream.Replay]. It keeps its buffers and
// modules from being collected. It is released by Close or after collection, and in either case
// only after its last replay.
type Graph struct {
	dev   *Device
	label string
	held  *graph
	uses  []stream.Use
	// A refused replay names only buffers, so that what is closed does not hide the reason. allBuffers has the temporaries too.
	buffers, allBuffers []stream.Use
	closed              atomic.Bool

	// What the pieces name must not be closed, and is kept from the collector.
	modules []*Module
	handles []*Handle
	memory  []*memory
	// Closing a slice, a part or a global releases nothing, so package stream does not see it.
	views   []*view
	checked atomic.Uint64 // The views were all open when the device's count of closed ones was this.

	temporaries []*memory
	pacts       []pact
	onReplay    []func(*Stream, bool) error
}

// graph is a Graph without the user's handle. It is the stream.Witness of a replay that has no checks.
type graph struct {
	releaser
	exec       driver.GraphExec
	pieces     []stream.Work // Pieces are numbered from 1.
	word       *cumem.Block  // A replay writes here how many pieces have ended. It is nil for a short graph.
	control    driver.Ptr    // Each replay's check.Param is copied here. It is 0 if no piece has a Check or a guard.
	hasCheck   bool
	otherNodes int            // So many of its nodes are no kernels: copies, say, or a library's allocations.
	watches    map[int]*watch // What the guard keeps of each piece, by its number.
	guardSlots int            // The places that its fills and copies take in the driver's queue.
	margined   []margined
	staged     []stream.Piece // Each replay uploads from these.
	// The graph holds its temporaries. A library's handle may be unable to end before the graph does, as NCCL's is.
	retained []*finalizer.Resource
}

// Replay queues all of a graph's work, as one launch. It is ordered against other streams by the
// buffers that the pieces name, and follows any earlier replay of the same graph. If an input
// is marked, the whole replay is skipped. If any piece fails, every output is marked.
//
// Replay does not allocate, and does nothing for each piece.
func (s *Stream) Replay(g *Graph) {
	w := s.work(stream.Kernel, "graph", 0)
	defer runtime.KeepAlive(g)
	defer runtime.KeepAlive(s)
	if !g.valid() {
		s.refuse(&w, isNil("graph"), nil)
		return
	}
	if w.Name = g.label; s.refuseInCapture(&w) != nil {
		return
	}
	launched := false
	if len(g.onReplay) > 0 {
		defer func() {
			if !launched {
				g.dev.Record(g.tellLibraries(s, false))
			}
		}()
	}
	uses, slot, err := g.uses, (*checkSlot)(nil), g.mistake(s)
	if err == nil && g.held.control != 0 {
		slot, err = s.takeCheckSlot()
	}
	if err != nil {
		if uses = g.allBuffers; g.closed.Load() {
			uses = g.buffers
		}
		s.refuse(&w, err, uses)
		return
	}
	if slot != nil {
		list := borrowList(len(uses) + 1)
		defer returnList(list)
		defer slot.Release()
		slot.graph, uses = g.held, append(append((*list)[:0], uses...), stream.Witnessed(slot))
	}
	// The graph and its check take three slots, however many kernels it has. Each other node takes about two.
	w.Slots = uint16(min(3+g.held.guardSlots+2*g.held.otherNodes, math.MaxUint16))
	if w.Kind = g.dev.d.launchKind; len(g.onReplay) > 0 {
		w.Kind = stream.Call // The libraries may call back in.
	}
	issue := func() error {
		err := g.tellLibraries(s, true)
		if err == nil {
			err = g.held.launch(s.own.queue, slot)
		}
		launched = err == nil
		return err
	}
	if len(g.pacts) > 0 {
		s.submitAgreed(&w, issue, uses, g.pacts)
	} else {
		s.submitNow(&w, issue, uses)
	}
}

func (g *Graph) tellLibraries(s *Stream, launching bool) error {
	if len(g.onReplay) == 0 {
		return nil
	}
	var errs []error
	for _, tell := range g.onReplay {
		if err := report.Call(func() error { return tell(s, launching) }); err != nil {
			errs = append(errs, err)
		}
	}
	return report.Join(errs)
}

func (g *graph) instantiate(captured driver.Graph) error {
	d := g.dev
	var r driver.Result
	if g.otherNodes, r = d.drv.GraphOtherNodes(captured); r != driver.Success {
		return d.cu.Check("cuGraphGetNodes", r)
	}
	g.exec, r = d.drv.GraphInstantiate(captured)
	return d.cu.Check("cuGraphInstantiate", r)
}

func (g *graph) launch(q *queue, slot *checkSlot) error {
	if slot != nil {
		if err := q.copy(g.control, slot.publish(), check.ParamBytes, false, true); err != nil {
			return err
		}
	}
	if err := q.submit("cuGraphLaunch", func() driver.Result { return q.dev.drv.GraphLaunch(g.exec, q.handle) }); err != nil {
		return err
	}
	return g.fetchMargins(q, slot)
}

func (g *Graph) valid() bool { return g != nil && g.held != nil }

// mistake says why the graph cannot be replayed on s. Package stream finds a closed buffer.
func (g *Graph) mistake(s *Stream) error {
	switch {
	case !s.valid():
		return isNil("stream")
	case s.own.dev.d != g.dev.d:
		return misuse("it was captured on another device (%d) than the stream's (%d)", g.dev.d.ordinal, s.own.dev.d.ordinal)
	case g.held.closed.Load():
		return &ClosedError{What: report.Named("graph", g.label)}
	}
	for _, m := range g.modules {
		if m.held.closed.Load() {
			return &ClosedError{What: m.name()}
		}
	}
	for _, h := range g.handles {
		if err := h.check(g.dev.d); err != nil {
			return err
		}
	}
	if closed := g.dev.d.closedViews.Load(); closed != g.checked.Load() {
		for _, v := range g.views {
			if v.closed.Load() {
				return &ClosedError{What: report.Named(v.memory.kind, v.memory.label)}
			}
		}
		g.checked.Store(closed)
	}
	return nil
}

// ClearMarks is [Buffer.ClearMark] for each of the graph's temporaries. A failed replay marks them, and one
// that a piece then reads, or names with InOut, has every later replay skipped until it is cleared or overwritten.
func (g *Graph) ClearMarks() error {
	if !g.valid() {
		return isNil("graph")
	}
	var errs []error
	for _, m := range g.temporaries {
		errs = append(errs, m.data.ClearMark(0, m.held.bytes))
	}
	return errors.Join(errs...)
}

// Close releases the graph and its temporaries, without waiting for the GPU. It returns what
// fails at once. If the release has to follow a replay, its failure goes to the device. Later
// calls return nil.
func (g *Graph) Close() error {
	if !g.valid() {
		return isNil("graph")
	}
	defer runtime.KeepAlive(g)
	if g.closed.Swap(true) {
		return nil
	}
	return report.Join(append(report.Split(g.held.close()), closeAll(g.temporaries)...))
}

func closeAll(temporaries []*memory) (errs []error) {
	for _, m := range temporaries {
		errs = append(errs, report.Split(m.held.closeAfterUse(m.data))...)
	}
	return errs
}

// destroy is the graph's release. It binds the context itself, since what the graph holds must be let go even if that fails.
func (g *graph) destroy() (err error) {
	d := g.dev
	if err = d.inner.Err(); err == nil && g.exec != 0 {
		err = d.cu.InContext("cuGraphExecDestroy", func() driver.Result { return d.drv.GraphExecDestroy(g.exec) })
		if g.otherNodes > 0 {
			d.caches.Graphs.Destroyed()
		}
	}
	if g.word != nil {
		g.word.Release()
	}
	for _, piece := range g.staged {
		piece.Release()
	}
	for _, r := range g.retained {
		r.Release()
	}
	return err
}

// Failure is nil, since a graph with checks has their slot as its witness.
func (g *graph) Failure() error { return nil }

// Examine lists the pieces between the last stamp that was written and the next.
func (g *graph) Examine(e *stream.Entry, _ error) bool {
	first, last := g.running()
	for n := first; n <= last && g.dev.blame; n++ {
		e.Pieces = append(e.Pieces, *g.describe(n))
	}
	return false
}

// describe gives nil for a number that no piece has.
func (g *graph) describe(n int) *stream.Entry {
	if n < 1 || n > len(g.pieces) {
		return nil
	}
	e := g.dev.describeWork(&g.pieces[n-1])
	if kind := g.pieces[n-1].Kind; kind == stream.Kernel || kind == stream.Call {
		e.Launch = uint64(n)
	}
	return &e
}

func (d *device) describeWork(w *stream.Work) stream.Entry {
	return stream.Entry{Op: w.Op, Name: w.Name, Label: w.Label, Blocks: w.Blocks, Threads: w.Threads, Site: rt.Line(w.PC)}
}
