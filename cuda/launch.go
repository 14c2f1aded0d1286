package cuda

import (
	"encoding/binary"
	"runtime"
	"slices"
	"sync"

	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

const (
	pointerBytes = 8
	// slotParamBytes is how much of a launch's parameters takes another slot in the driver's queue.
	slotParamBytes = 4096
)

// longLists holds the lists of uses that do not fit on a launch's stack.
var longLists = sync.Pool{New: func() any { return new([]stream.Use) }}

// Launch queues a kernel. args are its parameters in order, with any [Indirect]
// buffers anywhere among them. Their number, sizes and kinds are checked against the
// kernel's. A launch that is refused, here or by the driver, fails at the next
// synchronization point and marks its outputs.
//
// Launch does not allocate, however many and however large its arguments are.
func (s *Stream) Launch(k *Kernel, g Grid, args ...Arg) {
	w := s.work(stream.Kernel, "kernel", 0)
	g.describe(&w)
	var room [usualUses]stream.Use
	uses := room[:0]
	if len(args) > usualUses-2 { // The module and a witness may be added.
		list := borrowList(len(args) + 2)
		defer returnList(list)
		uses = (*list)[:0]
	}
	checked, d := false, s.device()
	for i := range args {
		uses, checked = args[i].appendUse(uses, d), checked || args[i].kind == aCheck
	}
	if !k.runsOn(s) {
		s.refuseLaunch(k, &w, uses)
		return
	}
	w.Name, w.Kind, w.Slots = k.name, d.launchKind, uint16(1+k.paramBytes/slotParamBytes)
	q := s.own.queue
	capture, param := s.capturing(), check.Param{}
	var slot *checkSlot
	if (checked || k.guard != nil) && capture == nil {
		w.Slots += k.guard.slots(args)
		var err error
		if slot, err = s.takeCheckSlot(); err != nil {
			s.refuse(&w, err, uses)
			return
		}
		defer slot.Release()
		uses, param = append(uses, stream.Witnessed(slot)), slot.param
	}
	issue := func() error {
		if !g.fits(k) {
			return g.mistake(k)
		}
		l := &q.launch
		if err := k.pack(l, args, &param); err != nil {
			return err
		}
		l.Function, l.Stream, l.Grid, l.Block, l.Shared = k.function, q.handle, w.Blocks, w.Threads, uint32(g.SharedBytes)
		l.Team = driver.Team{}
		if g.hasTeam() {
			if err := k.setTeam(&g, l); err != nil {
				return err
			}
		}
		if k.guard != nil {
			return k.guard.launch(s, k, l, args, &param, slot)
		}
		return q.launchKernel(l)
	}
	if uses = append(uses, stream.Hold(k.code)); capture != nil {
		capture.add(&w, func() error { param = capture.launching(); return issue() }, uses, args, k)
	} else {
		s.submitNow(&w, issue, uses)
	}
	runtime.KeepAlive(args)
	runtime.KeepAlive(k)
	runtime.KeepAlive(s)
}

func (q *queue) launchKernel(l *driver.Launch) error {
	d := q.dev
	l.Then = q.ahead
	err := d.cu.OnStream(q.handle, "cuLaunchKernel", func() driver.Result { return d.drv.LaunchKernel(l) })
	q.aheadIsLast = err == nil && l.Then != 0
	return err
}

func borrowList(n int) *[]stream.Use {
	list := longLists.Get().(*[]stream.Use)
	if cap(*list) < n {
		*list = make([]stream.Use, n)
	}
	*list = (*list)[:n]
	return list
}

// returnList clears the list first, so that the pool keeps no buffer alive.
func returnList(list *[]stream.Use) {
	clear(*list)
	longLists.Put(list)
}

func (s *Stream) refuseLaunch(k *Kernel, w *stream.Work, uses []stream.Use) {
	mistake := k.mistake(s)
	if w.Name = k.Name(); !s.valid() && k.valid() && len(uses) == 0 {
		// With no stream and no buffer, only the kernel leads to a sink.
		k.module.dev.Record(call{op: "launch kernel", label: k.name, pc: w.PC}.fail(mistake))
	}
	s.refuse(w, mistake, uses)
	runtime.KeepAlive(s)
}

// pack lays the arguments out for the driver.
func (k *Kernel) pack(l *driver.Launch, args []Arg, checkParam *check.Param) error {
	if need := k.paramBytes + wordBytes; cap(l.Params) < need {
		l.Params = make([]byte, max(need, 256))
	}
	l.Params, l.Starts, l.Placed = l.Params[:k.paramBytes], k.starts, k.placed
	next := 0
	for i := range args {
		a := &args[i]
		if a.indirect && a.check(k.dev) == nil {
			continue
		}
		if next >= len(k.params) || a.indirect {
			return k.argumentMistake(args)
		}
		p, word := &k.params[next], a.word
		switch next++; {
		case a.access != 0 && p.Size == pointerBytes && p.Type != modimage.Float && a.region.usable():
			word = uint64(a.region.ptr())
		case a.size > 0 && int(a.size) == p.Size && !a.kind.clashes(p.Type):
		case a.other != nil && a.other.size > 0 && a.other.size == p.Size:
			copy(l.Params[p.Offset:], a.value())
			continue
		case a.kind == aCheck && checkSpan(k.params[next-1:]) > 0:
			copy(l.Params[p.Offset:], raw.BytesOf(checkParam))
			next += checkSpan(k.params[next-1:]) - 1
			continue
		default:
			return k.argumentMistake(args)
		}
		// What a short value spills over is padding, or a parameter that is yet to be written.
		binary.LittleEndian.PutUint64(l.Params[p.Offset:p.Offset+wordBytes], word)
	}
	if next < len(k.params) {
		return k.argumentMistake(args)
	}
	return nil
}

// checkSpan counts the first parameters that together hold a gpusink::Check, or gives 0. A language
// with only scalar parameters, such as Triton, declares it as four words.
func checkSpan(params []modimage.Param) int {
	const words = check.ParamBytes / wordBytes
	if len(params) > 0 && params[0].Size == check.ParamBytes {
		return 1
	}
	if len(params) < words || slices.ContainsFunc(params[:words], func(p modimage.Param) bool { return p.Size != wordBytes }) {
		return 0
	}
	return words
}

// argumentMistake says why pack failed.
func (k *Kernel) argumentMistake(args []Arg) error {
	var mismatch error
	passed, next := 0, 0 // These count the arguments and the parameters that they stand for.
	for i := range args {
		a := &args[i]
		if err := a.check(k.dev); err != nil {
			return argumentError(i, err)
		}
		if a.indirect {
			continue
		}
		span := 1
		if next < len(k.params) {
			if a.kind == aCheck && checkSpan(k.params[next:]) > 0 {
				span = checkSpan(k.params[next:])
			} else if mismatch == nil {
				mismatch = a.mismatch(i, k.params[next])
			}
		}
		passed, next = passed+1, next+span
	}
	if next == len(k.params) && mismatch != nil { // Otherwise the count is the likelier mistake.
		return mismatch
	}
	hint := ""
	if lacking := len(k.params) - next; k.module.code.Triton && lacking > 0 && lacking <= 2 {
		hint = "; Triton adds one or two pointers to scratch space behind a kernel's own parameters: pass Value(uintptr(0)) for each, unless the kernel uses it"
	}
	return misuse("it takes %s, not %d%s", report.Count(len(k.params)-(next-passed), "argument"), passed, hint)
}

// mismatch says why argument i does not suit a parameter, if it does not.
func (a *Arg) mismatch(i int, p modimage.Param) error {
	wanted := p.Size
	switch given, isBuffer := len(a.value()), a.access != 0; {
	case a.kind == aCheck:
		return misuse("argument %d is a Check, but the kernel takes %s there, which is no gpusink::Check", i+1, report.Size(int64(wanted)))
	case isBuffer && wanted != pointerBytes:
		return misuse("argument %d is a buffer, but the kernel takes %s there", i+1, report.Size(int64(wanted)))
	case isBuffer && p.Type == modimage.Float:
		return misuse("argument %d is a buffer, but the kernel takes a float there", i+1)
	case a.kind == anInteger && p.Type == modimage.Float:
		return misuse("argument %d is an integer, but the kernel takes a float of %s there", i+1, report.Size(int64(wanted)))
	case a.kind == aFloat && p.Type == modimage.Integer:
		return misuse("argument %d is a float, but the kernel takes an integer or a pointer of %s there", i+1, report.Size(int64(wanted)))
	case !isBuffer && given == 8 && wanted == 4:
		return misuse("argument %d has 8 bytes, but the kernel takes 4 there; Go's int and float64 have 8, so convert it to int32 or float32", i+1)
	case !isBuffer && given != wanted:
		return misuse("argument %d has %s, but the kernel takes %d there", i+1, report.Size(int64(given)), wanted)
	}
	return nil
}
