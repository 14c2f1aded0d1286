package model_test

import (
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

func (w *world) replay() {
	if len(w.graphs) == 0 {
		w.captureGraph()
		return
	}
	g, s := pick(w, w.graphs), w.stream()
	o := w.newOp(kernel, s.queue, g.uses...)
	o.pieces = append([]piece{}, g.pieces...)
	sound := o.input() == good && o.blank() == good && !g.closed && !s.cancelled && !o.usesAny(isClosed)
	failsCheck := sound && g.checks && w.oneIn(8)
	w.Logf("%s: replay graph %d on %s, fails a check: %v", o.label(), g.index, s.name, failsCheck)
	w.execs.next = order{o.id, failsCheck}
	refused := w.inject(!failsCheck && w.mishap(), driver.InvalidValue, func() { s.as(o).Replay(g.real) }, testgpu.OpGraphLaunch)

	w.reachIf(g.closed, replayOfClosedGraph)
	w.reachIf(o.usesAny(isClosed), replayOfClosedBuffer)
	w.reachIf(o.input() == bad, replaySkipped)
	w.reachIf(sound && w.blocked(w.dependencies(o).must&^s.work.must), replayOrdered)
	before, _ := oneByOne(g.pieces, 0)
	least, _ := oneByOne(g.pieces, len(g.pieces))
	if w.queued(o, refused || g.closed) {
		for _, p := range g.pieces {
			p.compute()
		}
	}
	if o.ran == good {
		g.waits |= o.waits.must
		w.reach(replayRan)
	}
	// Reads hold the device to the model's marks, so it is enough to hold the model to the rule.
	for m, alone := range least {
		for i, mark := range m.marks {
			if !g.overwrites(m, span{m.boundary(i, -1), m.boundary(i+1, 1)}) { // Pieces can clear a part between them, which none could alone.
				require.GreaterOrEqual(w, mark, alone.marks[i], "a replay marks less than its pieces would have")
			}
			w.reachIf(!refused && mark > alone.marks[i], replayMoreCautious)
			w.reachIf(mark == good && before[m].marks[i] == bad, replayClearedMark)
		}
	}
	if failsCheck {
		w.failCheck(s, o)
	}
}

func (g *graph) overwrites(m *memory, part span) bool {
	return slices.ContainsFunc(g.uses, func(u use) bool { return u.mem == m && u.covered == part })
}

// oneByOne gives a copy of each of the pieces' buffers, as it would be after so many
// of them had been queued one by one. blank says whether one would read what nothing has written.
func oneByOne(pieces []piece, count int) (copies map[*memory]*memory, blank level) {
	copies = map[*memory]*memory{}
	for _, p := range pieces {
		for _, u := range p.uses {
			copied := *u.mem
			copies[u.mem] = &copied
		}
	}
	overwritten := map[*cell]bool{}
	for _, p := range pieces[:count] {
		alone := op{kind: p.kind}
		for _, u := range p.uses {
			alone.uses = append(alone.uses, copies[u.mem].use(u.span, u.mode))
		}
		blank = max(blank, alone.blank())
		alone.fill(good)
		// A piece reads nothing bad where earlier ones have overwritten it, even if that cleared no whole part.
		var exact op
		for _, u := range alone.uses {
			for i := u.lo; i < u.hi; i++ {
				if u.mode&in != 0 && !overwritten[&u.mem.values[i]] {
					exact.uses = append(exact.uses, u.mem.use(span{i, i + 1}, in))
				}
				overwritten[&u.mem.values[i]] = overwritten[&u.mem.values[i]] || u.mode == out
			}
			u.mode &^= in
			exact.uses = append(exact.uses, u)
		}
		exact.leaveMarks()
	}
	return copies, blank
}

// failCheck waits for the replay at once, so that no later step depends on when its failure is seen.
func (w *world) failCheck(s *stream, o *op) {
	o.verdict = bad
	o.leaveMarks()
	w.owe(o.label(), debt{owner: s.queue})
	w.release(s.everything().may)
	err := s.real.Sync(w.ctx)
	require.NoError(w, w.ctx.Err(), "the wait hung")
	w.agree(bad, result(err), "a replay that failed a check")
	_ = w.drained(streamSync, s.queue, err) // If the sink was full, the failure may come as the Result.
	w.checkRuns()
	w.reach(replayFailedCheck)
}
