package model_test

import (
	"runtime"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

const mostGraphs = 2

// graph is a captured graph and its model. It refers to no buffer, so that the
// real graph alone keeps the ones that the program drops.
type graph struct {
	*built
	real   *cuda.Graph
	pieces []piece
	uses   []use // These are the uses of a whole replay.
	waits  holds
	checks bool // Its last kernel takes a Check.
}

// piece is one step of a graph. Its reads come first among its uses.
type piece struct {
	uses    []use
	compute func()
	kind    kind
}

func (w *world) captureGraph() {
	if w.execs.count == mostCaptures {
		return
	}
	suits := func(b *buffer) bool { return isOpen(b) && !b.ruined }
	if w.mishap() {
		suits = anyBuffer
	}
	var from []*buffer
	for range 3 {
		from = append(from, w.anyOf(suits))
	}
	if from = slices.DeleteFunc(from, func(b *buffer) bool { return b == nil }); len(from) == 0 {
		return
	}
	g, index, count := &graph{checks: w.oneIn(2)}, w.execs.count, w.dice.IntN(5)
	if w.oneIn(8) {
		count += 16 // The graph then holds progress words.
	}
	w.Logf("capture graph %d:", index)
	record := func(s *cuda.Stream) error {
		if w.oneIn(2) {
			from = append(from, w.temporary(s))
		}
		src := pick(w, from)
		for range count {
			dst := pick(w, from)
			g.pieces = append(g.pieces, w.piece(s, dst, src))
			if src = dst; w.oneIn(3) { // Most pieces read what the one before wrote, as real ones do.
				src = pick(w, from)
			}
		}
		check := cuda.Value([4]uint64{})
		if g.checks {
			check = cuda.Check()
		}
		s.Launch(w.kernels["last"], oneThread, check, cuda.Value(uint32(index)))
		return nil
	}
	var err error
	failed := w.inject(w.mishap(), driver.InvalidValue, func() { g.real, err = w.dev.Capture(w.ctx, record) },
		pick(w, []testgpu.Op{testgpu.OpStreamBeginCapture, testgpu.OpLaunchKernel, testgpu.OpGraphInstantiate}))
	g.uses = combine(g.pieces)
	all := op{uses: g.uses}
	failed = failed || all.usesAny(isClosed) || all.usesAny(isRuined)
	if w.agree(badIf(failed), err, "the capture"); failed {
		w.reach(captureRefused)
		return
	}
	g.built = w.execs.all[index]
	w.keepGraph(g)
}

func (w *world) keepGraph(g *graph) {
	if len(w.graphs) >= mostGraphs {
		w.dropGraph(take(w, &w.graphs))
	}
	w.graphs = append(w.graphs, g)
}

// temporary keeps its values and marks from one replay to the next, as any buffer does.
func (w *world) temporary(s *cuda.Stream) *buffer {
	b := w.newBuffer()
	w.Logf("  %s = AllocOn", b.name)
	b.device = cuda.AllocOn[uint32](s, cells, cuda.Label(b.name))
	w.reach(temporaryCaptured)
	return b
}

func (w *world) piece(s *cuda.Stream, dst, src *buffer) piece {
	to, from := w.pair(dst, src)
	read, written := src.use(from, in), dst.use(to, out)
	switch choice := w.dice.IntN(5); {
	case choice < 2 && onDevice(dst):
		values := slices.Repeat([]uint32{w.dice.Uint32()}, to.len())
		value := values[0]
		w.Logf("  set %s%v", dst.name, to)
		if choice == 0 {
			w.deviceView(dst, to).Fill(s, value)
		} else {
			w.deviceView(dst, to).Upload(s, values)
		}
		clear(values) // They must have been fixed by now.
		return piece{[]use{written}, func() { copy(written.values(), slices.Repeat([]cell{{value, true}}, written.len())) }, transfer}
	case choice == 2 && (onDevice(dst) || onDevice(src)) && (dst != src || !to.overlaps(from)):
		w.Logf("  copy %s%v to %s%v", src.name, from, dst.name, to)
		cuda.Copy[uint32](s, w.view(dst, to), w.view(src, from))
		return piece{[]use{read, written}, func() { copy(written.values(), read.values()) }, transfer}
	}
	id, keep, target := mostOps+w.dice.Uint32N(1000), uint32(0), w.view(dst, to).Out()
	if w.oneIn(2) {
		written, keep, target = dst.use(to, inOut), 1, w.view(dst, to).InOut()
	}
	w.Logf("  launch from %s%v to %s%v, InOut: %v", src.name, from, dst.name, to, keep == 1)
	s.Launch(w.kernels["mix"], oneThread, cuda.Value(id), cuda.Value(uint32(to.len())), cuda.Value(keep), w.view(src, from).In(), target)
	return piece{[]use{read, written}, func() { mixInto(id, read, written) }, kernel}
}

// combine gives the uses of a replay. It reads each part of which a piece reads a cell before any has
// overwritten that, and it follows the graph's earlier replays.
func combine(pieces []piece) []use {
	uses, overwritten := []use{new(memory).use(whole, out)}, map[*memory]*[cells]bool{}
	for _, p := range pieces {
		for _, u := range p.uses {
			if overwritten[u.mem] == nil {
				overwritten[u.mem] = new([cells]bool)
			}
			done := overwritten[u.mem]
			for lo := u.touched.lo; lo < u.touched.hi; lo = u.mem.boundary(lo+1, 1) {
				part := span{lo, u.mem.boundary(lo+1, 1)}
				one := use{span: span{max(u.lo, part.lo), min(u.hi, part.hi)}, mem: u.mem, mode: u.mode, touched: part}
				if !slices.Contains(done[one.lo:one.hi], false) {
					one.mode &^= in
				}
				for i := one.lo; i < one.hi && u.mode == out; i++ {
					done[i] = true
				}
				if u.mode&out != 0 && !slices.Contains(done[part.lo:part.hi], false) {
					one.covered = part
				}
				if one.mode != 0 {
					uses = append(uses, one)
				}
			}
		}
	}
	return uses
}

// leaveGraph sometimes keeps a graph that it has closed, so that later steps misuse it.
func (w *world) leaveGraph() {
	if len(w.graphs) == 0 {
		return
	}
	g := take(w, &w.graphs)
	if w.oneIn(3) {
		w.dropGraph(g)
		return
	}
	w.Logf("close graph %d", g.index)
	w.giveUp(g)
	require.NoError(w, g.real.Close())
	if g.closed = true; w.oneIn(3) && !w.calm {
		w.keepGraph(g)
	}
}

func (w *world) dropGraph(g *graph) {
	w.Logf("drop graph %d", g.index)
	w.giveUp(g)
	g.dropped = true
}

func (w *world) giveUp(g *graph) {
	require.True(w, g.closed || g.destroys.Load() == 0, "graph %d was released while it was reachable", g.index)
	runtime.KeepAlive(g.real)
	w.reachIf(w.blocked(g.waits), graphLeftUnderWork)
}

// checkGraphs follows a wait for the whole device.
func (w *world) checkGraphs(at moment) {
	for _, e := range w.execs.all[:w.execs.count] {
		if e.closed || at == shutdown {
			require.EqualValues(w, 1, e.destroys.Load(), "releases of graph %d", e.index)
		} else if !e.dropped {
			require.Zero(w, e.destroys.Load(), "graph %d was released while it was reachable", e.index)
		}
	}
}
