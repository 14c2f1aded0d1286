package model_test

import (
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

const mostBuffers = 5

// region is what buffers and pinned memory have in common.
type region interface {
	cuda.Memory[uint32]
	In() cuda.Arg
	Out() cuda.Arg
	InOut() cuda.Arg
	ClearMark() error
	Close() error
}

// buffer is an allocation and its model. One of device and pinned is set.
type buffer struct {
	*memory
	name   string
	device *cuda.Buffer[uint32]
	pinned *cuda.Pinned[uint32]
	parts  map[span]*cuda.Buffer[uint32] // as Split gave them
}

func anyBuffer(*buffer) bool      { return true }
func isOpen(b *buffer) bool       { return !b.closed }
func onDevice(b *buffer) bool     { return b.device != nil }
func openOnDevice(b *buffer) bool { return onDevice(b) && isOpen(b) }

// buffer picks one that suits, making one on the device if none does.
func (w *world) buffer(suits func(*buffer) bool) *buffer {
	for {
		if b := w.anyOf(suits); b != nil {
			return b
		}
		w.uploadNew()
	}
}

// anyOf gives nil if no buffer suits.
func (w *world) anyOf(suits func(*buffer) bool) *buffer {
	if fit := slices.DeleteFunc(slices.Clone(w.buffers), func(b *buffer) bool { return !suits(b) }); len(fit) > 0 {
		return pick(w, fit)
	}
	return nil
}

func (w *world) keep(b *buffer) {
	if len(w.buffers) >= mostBuffers {
		w.dropBuffer()
	}
	w.buffers = append(w.buffers, b)
}

func (w *world) newBuffer() *buffer {
	w.made++
	fresh := &memory{blank: [cells]level(slices.Repeat([]level{bad}, cells))}
	return &buffer{memory: fresh, name: fmt.Sprint("b", w.made), parts: map[span]*cuda.Buffer[uint32]{}}
}

// span picks all of b, one of its parts, or any range.
func (w *world) span(b *buffer) span {
	lo := w.dice.IntN(cells)
	switch {
	case b.closed || w.oneIn(3):
		return whole
	case w.oneIn(3):
		return span{lo, lo + 1 + w.dice.IntN(cells-lo)}
	}
	return span{b.boundary(lo, -1), b.boundary(lo+1, 1)}
}

// pair picks a range of each buffer, of the same length.
func (w *world) pair(dst, src *buffer) (to, from span) {
	if src.closed {
		return whole, whole
	}
	to = w.span(dst)
	lo := w.dice.IntN(cells - to.len() + 1)
	return to, span{lo, lo + to.len()}
}

func (w *world) deviceView(b *buffer, s span) *cuda.Buffer[uint32] {
	if part := b.parts[s]; part != nil {
		w.reach(partUsed)
		return part
	}
	if s == whole {
		return b.device
	}
	view, err := b.device.Slice(s.lo, s.hi)
	require.NoError(w, err)
	w.reach(sliceUsed)
	return view
}

func (w *world) view(b *buffer, s span) region {
	if b.device != nil {
		return w.deviceView(b, s)
	}
	if s == whole {
		return b.pinned
	}
	view, err := b.pinned.Slice(s.lo, s.hi)
	require.NoError(w, err)
	return view
}

var allocationCalls = []testgpu.Op{testgpu.OpMemAlloc, testgpu.OpMemAllocAsync}

// allocating runs call, perhaps with a fault. A passing lack of memory must be overcome.
func (w *world) allocating(call func()) (failed bool) {
	code := pick(w, []driver.Result{driver.InvalidValue, driver.OutOfMemory})
	failed = w.inject(w.mishap(), code, call, allocationCalls...)
	w.reachIf(failed && code == driver.OutOfMemory, memoryReclaimed)
	return failed && code != driver.OutOfMemory
}

func (w *world) allocNow() {
	b := w.newBuffer()
	w.Logf("%s = Alloc", b.name)
	var err error
	if w.mishap() {
		var oom *cuda.OutOfMemoryError
		_, err = cuda.Alloc[uint32](w.ctx, w.dev, deviceBytes)
		require.ErrorAs(w, err, &oom)
		w.reach(tooLargeNow)
		return
	}
	failed := w.allocating(func() { b.device, err = cuda.Alloc[uint32](w.ctx, w.dev, cells, cuda.Label(b.name)) })
	if w.agree(badIf(failed), err, "the allocation"); !failed {
		w.keep(b)
	}
}

func (w *world) allocOn() { w.allocOnStream(w.stream()) }

func (w *world) allocOnStream(s *stream) *buffer {
	b, tooLarge := w.newBuffer(), w.mishap()
	o := w.newOp(allocation, s.queue, b.use(whole, inOut))
	w.Logf("%s: %s = AllocOn %s, too large: %v", o.label(), b.name, s.name, tooLarge)
	failed := tooLarge
	if tooLarge {
		var err error
		b.device, err = cuda.AllocOn[uint32](s.as(o), deviceBytes, cuda.Label(b.name)).Slice(0, cells)
		require.NoError(w, err)
		w.reach(tooLargeOnStream)
	} else {
		failed = w.allocating(func() { b.device = cuda.AllocOn[uint32](s.as(o), cells, cuda.Label(b.name)) })
	}
	w.queued(o, failed)
	b.ruined = o.ran == bad
	w.keep(b)
	return b
}

func (w *world) uploadNew() {
	s := w.stream()
	w.uploadTo(s, w.allocOnStream(s), whole)
}

func (w *world) allocPinned() {
	b := w.newBuffer()
	w.Logf("%s = AllocPinned", b.name)
	var err error
	b.pinned, err = cuda.AllocPinned[uint32](w.ctx, w.dev, cells, cuda.Label(b.name))
	require.NoError(w, err)
	for i := range b.values {
		b.values[i].known, b.blank[i] = true, good
	}
	w.keep(b)
}

func (w *world) split() {
	b, cut := w.buffer(openOnDevice), 1+w.dice.IntN(cells-1)
	w.Logf("split %s at %d", b.name, cut)
	parts, err := b.device.Split(cut, cells-cut)
	require.NoError(w, err)
	b.parts[span{0, cut}], b.parts[span{cut, cells}] = parts[0], parts[1]
	b.cuts[cut], w.lastSplit = true, len(w.history)
}

func (w *world) clearMark() {
	b := w.buffer(isOpen)
	u := b.use(w.span(b), out)
	w.Logf("clear the mark of %s%v", b.name, u.span)
	w.agree(badIf(b.ruined), w.view(b, u.span).ClearMark(), "ClearMark")
	w.reachIf(u.mark() == bad && !b.ruined, clearedByOwner)
	for i := u.touched.lo; i < u.touched.hi; i++ {
		b.values[i].known = b.values[i].known && b.marks[i] == good
	}
	u.covered = u.touched
	o := w.newOp(host, nil, u)
	o.fill(badIf(b.ruined))
	w.record(o)
}

// closeBuffer sometimes keeps the buffer, so that later steps misuse it.
func (w *world) closeBuffer() {
	if len(w.buffers) == 0 {
		return
	}
	b := take(w, &w.buffers)
	w.Logf("close %s", b.name)
	w.reachIf(w.inUse(b), closedUnderWork)
	require.NoError(w, w.view(b, whole).Close())
	if b.closed = true; w.oneIn(5) && !w.calm {
		w.keep(b)
	}
}

func (w *world) dropBuffer() {
	if len(w.buffers) > 0 {
		b := take(w, &w.buffers)
		w.Logf("drop %s", b.name)
		w.reachIf(w.inUse(b), droppedUnderWork)
	}
}

func (w *world) inUse(b *buffer) bool {
	return w.blocked(w.dependencies(w.newOp(host, nil, b.use(whole, inOut))).must)
}
