package model_test

import (
	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

var oneThread = cuda.Grid1D(1, 1)

var copyCalls = []testgpu.Op{
	testgpu.OpMemcpyHtoDAsync, testgpu.OpMemcpyDtoHAsync, testgpu.OpMemcpyDtoDAsync, testgpu.OpMemsetAsync,
}

func isClosed(m *memory) bool { return m.closed }
func isRuined(m *memory) bool { return m.ruined }

// queued tells the model of work that was put on a stream. It reports whether the
// work may run.
func (w *world) queued(o *op, refused bool) bool {
	closed, input := o.usesAny(isClosed), o.input()
	skip := max(input, badIf(o.on.cancelled), o.blank())
	o.fill(max(skip, badIf(closed)))
	o.ran = max(skip, badIf(refused || closed))
	o.verdict = o.ran
	if o.ran != good {
		w.owe(o.label(), debt{owner: o.on, optional: skip != good})
		o.on.trouble = max(o.on.trouble, o.ran)
	}
	w.reachIf(closed, usedAfterClose)
	w.reachIf(input == bad, skippedForMark)
	w.reachIf(o.on.cancelled, skippedForContext)
	w.reachIf(o.ran == good && w.blocked(w.dependencies(o).must&^o.on.work.must), orderedAcrossStreams)
	for _, u := range o.uses {
		if o.ran == good && u.mode == out && u.mark() == bad {
			w.reachEither(u.covered == u.touched, clearedByOverwrite, keptByPartialWrite)
		}
	}
	w.add(o)
	return o.ran != bad
}

func (w *world) upload() {
	b := w.buffer(onDevice)
	w.uploadTo(w.stream(), b, w.span(b))
}

func (w *world) uploadTo(s *stream, b *buffer, to span) {
	u, src := b.use(to, out), make([]uint32, to.len())
	o := w.newOp(transfer, s.queue, u)
	w.Logf("%s: upload %s%v on %s", o.label(), b.name, to, s.name)
	for i := range src {
		src[i] = w.dice.Uint32()
	}
	failed := w.inject(w.mishap(), driver.InvalidValue, func() { w.deviceView(b, to).Upload(s.as(o), src) }, copyCalls...)
	if w.queued(o, failed) {
		for i, v := range src {
			u.values()[i] = cell{v, true}
		}
	}
	clear(src) // it must have been copied by now
}

func (w *world) fill() {
	b, s, value := w.buffer(onDevice), w.stream(), w.dice.Uint32()
	u := b.use(w.span(b), out)
	o := w.newOp(transfer, s.queue, u)
	w.Logf("%s: fill %s%v on %s", o.label(), b.name, u.span, s.name)
	failed := w.inject(w.mishap(), driver.InvalidValue, func() { w.deviceView(b, u.span).Fill(s.as(o), value) }, copyCalls...)
	if w.queued(o, failed) {
		for i := range u.values() {
			u.values()[i] = cell{value, true}
		}
	}
}

func (w *world) copy() {
	dst, src, s := w.buffer(anyBuffer), w.buffer(anyBuffer), w.stream()
	to, from := w.pair(dst, src)
	misuse := dst.pinned != nil && src.pinned != nil || dst == src && to.overlaps(from)
	if misuse && !w.mishap() {
		return
	}
	read, written := src.use(from, in), dst.use(to, out)
	o := w.newOp(transfer, s.queue, read, written)
	w.Logf("%s: copy %s%v to %s%v on %s", o.label(), src.name, from, dst.name, to, s.name)
	failed := w.inject(w.mishap(), driver.InvalidValue, func() {
		cuda.Copy[uint32](s.as(o), w.view(dst, to), w.view(src, from))
	}, copyCalls...)
	if w.queued(o, failed || misuse) {
		copy(written.values(), read.values())
		w.reachIf(dst.pinned != nil || src.pinned != nil, pinnedCopied)
	}
}

func (w *world) launch() {
	dst, src, s := w.buffer(anyBuffer), w.buffer(anyBuffer), w.stream()
	to, from := w.pair(dst, src)
	how, keep, target := out, uint32(0), w.view(dst, to).Out()
	if w.oneIn(2) {
		how, keep, target = inOut, 1, w.view(dst, to).InOut()
	}
	read, written := src.use(from, in), dst.use(to, how)
	o := w.newOp(kernel, s.queue, read, written)
	grid, misuse := oneThread, w.mishap()
	if misuse {
		grid = cuda.Grid{}
	}
	w.Logf("%s: launch from %s%v to %s%v on %s, InOut: %v, bad grid: %v",
		o.label(), src.name, from, dst.name, to, s.name, how == inOut, misuse)

	id := uint32(o.id)
	args := []cuda.Arg{cuda.Value(id), cuda.Value(uint32(to.len())), cuda.Value(keep), w.view(src, from).In(), target}
	var h *handle
	if len(w.handles) > 0 && w.oneIn(2) {
		h = pick(w, w.handles)
		args = append(args, h.real.Use())
	}
	failed := w.inject(w.mishap(), driver.InvalidValue, func() {
		s.as(o).Launch(w.kernels["mix"], grid, args...)
	}, testgpu.OpLaunchKernel)
	if !w.queued(o, failed || misuse) {
		return
	}
	if h != nil && o.ran == good {
		h.usedBy(o)
	}
	mixInto(id, read, written)
}

// mixInto is what the kernel "mix" computes.
func mixInto(id uint32, read, written use) {
	keep := uint32(0)
	if written.mode == inOut {
		keep = 1
	}
	for i, old := range written.values() {
		x := read.values()[i]
		written.values()[i] = cell{mix(id, x.value, keep*old.value), x.known && (old.known || keep == 0)}
	}
}

// ticks launches kernels that use no memory.
func (w *world) ticks(s *stream, n int, grid cuda.Grid) {
	w.Logf("%d launches on %s, bad grid: %v", n, s.name, grid != oneThread)
	for range n {
		o := w.newOp(kernel, s.queue)
		s.as(o).Launch(w.kernels["tick"], grid, cuda.Value(uint32(o.id)))
		w.queued(o, grid != oneThread)
	}
}

// burst is enough to overflow a stream's sink, or to span its markers.
func (w *world) burst() {
	w.ticks(w.stream(), 10+w.dice.IntN(25), pick(w, []cuda.Grid{oneThread, {}}))
}
