package guard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/ptx"
)

const (
	noSite     = 1<<32 - 1  // This is in $$site until the thread fails.
	gaveUpSite = noSite - 1 // The thread leaves because other work has failed.
)

// temporaries are in every twin. Only those on the first line live from one instruction to the next.
const temporaries = `.reg .b32 $$site, $$low, $$high, $$fuel; .reg .b64 $$anchor;
.reg .b32 $$a32, $$n32, $$lo32, $$hi32, $$off32, $$x32, $$y32, $$z32, $$trips;
.reg .b64 $$a64, $$n64, $$lo64, $$hi64, $$off64, $$x64, $$y64, $$z64;
.reg .pred $$q, $$counts, $$both, $$fast;`

const forget = "mov.u32 $$site, 0xffffffff; mov.u32 $$low, 0; mov.u32 $$high, 0; mov.u64 $$anchor, 0;"

// rewrite writes the body of a twin.
func (f *function) rewrite(t *twin) error {
	if err := f.read(t); err != nil {
		return err
	}
	f.trace()
	for i := range f.code {
		switch in := &f.code[i]; {
		case in.op == nil:
		case in.op.name == "call":
			f.planCall(in)
		case in.op.name == "trap":
			f.traits |= checks
		default:
			f.plan(in)
		}
	}
	f.gather()
	f.findEnds()

	f.out, f.unreported = f.out[:0], true
	for i := 0; i < len(f.code); i++ {
		if f.code[i].loop > 0 {
			if l := f.simpleLoop(i); l != nil {
				i = l.write()
				continue
			}
		}
		f.write(&f.code[i])
	}
	f.end("")
	f.copy("$$end:")
	f.report("0")
	f.emit("ret;\n$$giveUp: mov.u32 $$site, %#x;\n$$leave:", uint32(gaveUpSite))
	f.report("1")
	f.stop()

	code := len(f.out)
	f.prologue()
	t.body = slices.Concat(f.out[code:], f.out[:code])
	f.program.traits |= t.traits
	return f.err
}

// stop follows a call that does not return. If ptxas saw an exit with a wgmma unfinished, it would run each alone.
func (f *function) stop() {
	if f.traits&warpGroups != 0 {
		f.copy("wgmma.wait_group.sync.aligned 0;")
	}
	f.copy("exit;")
}

func (f *function) prologue() {
	if !f.Kernel {
		f.copy(".reg .b64 $$bounds; ld.param.b64 $$bounds, [$$address];")
	}
	for _, kind := range []string{aPredicate, a32, a64} {
		if n := f.numbered[kind]; n > 0 {
			f.emit(".reg .%[1]s $$%[1]s_<%[2]d>;", kind, n)
		}
	}
	if f.copy(forget); f.traits&loops != 0 {
		f.header("u32", "$$fuel", fuelField)
	}
	for _, s := range f.anchors {
		if s.param > 0 {
			f.emit("ld.param.b64 %s, [$$anchor%d];", s.anchor, s.param)
		} else {
			f.emit("mov.b64 %s, 0;", s.anchor)
		}
	}
}

// header loads a field of the table, which a device function has only the address of.
func (f *function) header(kind, to string, field int) {
	if f.Kernel {
		f.emit("ld.param.%s %s, [$$table+%d];", kind, to, field)
	} else {
		f.emit("ld.%s %s, [$$bounds+%d];", kind, to, field)
	}
}

// slot loads the launch's check.Param into $$lo64, $$hi64, $$y64 and $$z64.
func (f *function) slot() {
	for i, r := range []string{"$$lo64", "$$hi64", "$$y64", "$$z64"} {
		f.header("u64", r, slotField+8*i)
	}
}

// pass opens a scope in which words are arguments, and gives their names. They could be passed in
// registers, but ptxas crashes on that in a module that calls through a pointer.
func (f *function) pass(words ...string) (names []string) {
	f.copy("{")
	for i, word := range words {
		names = append(names, fmt.Sprintf("$$argument%d", i))
		f.emit(".param .b64 %[1]s; st.param.b64 [%[1]s], %[2]s;", names[i], word)
	}
	return names
}

// ask calls a helper, and puts its result in $$x64.
func (f *function) ask(helper string, words ...string) {
	f.emit(".param .b64 $$result; call ($$result), %s, (%s); ld.param.b64 $$x64, [$$result]; }", helper, strings.Join(f.pass(words...), ", "))
}

// often writes text that is the same in every twin, and is much of a small one.
func (f *function) often(name string, write func()) {
	key, start := passage{f.Kernel, name}, len(f.out)
	if f.out = append(f.out, f.passages[key]...); len(f.out) == start {
		write()
		f.passages[key] = slices.Clone(f.out[start:])
	}
}

type passage struct {
	kernel bool
	name   string
}

// report writes the record, if the thread has failed. The thread stops there if stop is 1.
func (f *function) report(stop string) { f.often(stop, func() { f.tell("$$report", stop) }) }

// tell calls one of the two helpers that write the record.
func (f *function) tell(helper, stop string, more ...string) {
	f.slot()
	f.header("u32", "$$z32", flagsField)
	f.emit("mad.lo.u32 $$z32, %s, %d, $$z32; mov.b64 $$n64, {$$site, $$z32}; mov.b64 $$x64, {$$low, $$high};", stop, leavesFlag)
	words := f.pass("$$lo64", "$$hi64", "$$y64", "$$z64", "$$n64", "$$x64", "$$anchor")
	f.emit("call %s, (%s); }", helper, strings.Join(append(words, more...), ", "))
}

// end ends a thread, or returns from a device function. Threads that have not failed do so on the
// spot. If they met at one end first, those that return early would miss a barrier that others wait at.
func (f *function) end(predicate string) {
	if predicate == "" {
		f.copy("setp.eq.u32 $$q, $$site, 0xffffffff; @$$q ret; bra $$end;")
	} else {
		f.emit("setp.eq.and.u32 $$q, $$site, 0xffffffff, %[1]s; @$$q ret; @%[1]s bra $$end;", predicate)
	}
}

// findEnds notes the labels that a plain ret or exit follows, if no other label has their name.
func (f *function) findEnds() {
	ends := false
	for i := len(f.code) - 1; i >= 0 && f.Kernel; i-- {
		if in := &f.code[i]; in.op != nil {
			ends = in.Predicate == "" && (in.op.name == "ret" || in.op.name == "exit")
		} else if in.Kind == ptx.Label {
			_, again := f.lastLabels[in.Op]
			f.lastLabels[in.Op] = ends && !again
		}
	}
}

// flush writes the record of any failure so far, and goes on.
func (f *function) flush() {
	if !f.unreported || f.traits&checks == 0 {
		return
	}
	done := f.fresh(aLabel)
	f.emit("setp.eq.u32 $$q, $$site, 0xffffffff; @$$q bra %s;", done)
	f.report("0")
	f.emit("%s: %s", done, forget)
	f.unreported = false
}

// fail ends a thread for which the predicate holds. An earlier failure is the likelier cause, so it is kept.
func (f *function) fail(predicate string, site int) {
	f.emit("setp.eq.u32 $$q, $$site, 0xffffffff; %[1]sselp.b32 $$site, %[2]d, $$site, $$q; %[1]sbra $$leave;", guardOf(predicate), site<<cellBits)
}

func (f *function) write(in *instruction) {
	switch in.Kind {
	case ptx.Instruction:
		f.instruction(in)
		f.follow(in)
	case ptx.Label:
		if f.targets[in.Op] { // The others are for the debug information of the function itself.
			f.copy(in.Text)
			f.unreported = true
		}
	case ptx.Prototype:
		f.emit("%s: .callprototype %s _ (%s);", in.Op, in.Operands[0], twinParams(in.Variables, true))
	default:
		f.copy(in.Text)
	}
}

func (f *function) instruction(in *instruction) {
	switch op := in.op; {
	case in.accesses != nil:
		f.guard(in)
		f.unreported = true
		return
	case op.name == "call":
		f.call(in)
		return
	case op.name == "trap":
		f.fail(in.Predicate, f.site(in, Site{Kind: Trap}))
		return
	case op.name == "ret", op.name == "exit" && f.Kernel, op.name == "bra" && len(in.Operands) == 1 && f.lastLabels[in.Operands[0]]:
		f.end(in.Predicate)
		return
	case op.name == "exit":
		f.flush()
	case in.loop < 0:
		f.watch()
	case op.name == "nanosleep", op.has(".try_wait"):
		f.emit("setp.gt.s32 $$q, $$fuel, 0; @$$q sub.s32 $$fuel, $$fuel, %d;", fuelOfAWait)
	case op.isBarrier() && !op.has(".warp") && f.mayBeAwaited():
		f.flush()
	}
	f.copy(in.Text)
}

// mayBeAwaited reports whether a thread that fails must tell before it waits at a barrier, because
// the threads that it waits for may be in a loop that only its record will end.
func (f *function) mayBeAwaited() bool {
	if f.traits&(countedBarrier|waits|calls|freeLoops) != 0 || !f.Kernel {
		return true
	}
	// Warps that multiply matrices go through their loops together, and a call among them is costly.
	return f.traits&loops != 0 && f.traits&collective == 0
}

// watch comes before each jump back. A skipped access can leave a loop with no end: in this thread, in one that
// waits for it, or in a later launch. So every so many turns, a thread looks for a failure.
func (f *function) watch() {
	done := f.fresh(aLabel)
	f.emit("sub.s32 $$fuel, $$fuel, %d; setp.gt.s32 $$q, $$fuel, 0; @$$q bra %s;", fuelOfATurn, done)
	f.often("look", f.look)
	f.emit("%s:", done)
}

// look leaves at once if the launch has failed. If the thread's patience is over, it gives up for a failure of an
// earlier piece of the same replay, whose claim differs from this one's only in the piece, or for one that the host tells of.
func (f *function) look() {
	f.slot()
	f.emit(`mov.b64 {$$x32, $$y32}, $$z64; setp.ne.u32 $$q, $$y32, 0; @$$q ld.global.u64 $$y64, [$$lo64+16]; @$$q ld.global.v2.u64 {$$lo64, $$hi64}, [$$lo64];
ld.volatile.global.u64 $$x64, [$$lo64+%d]; sub.s64 $$x64, $$x64, $$y64; shl.b64 $$z64, $$z64, 40;
setp.eq.u64 $$q, $$x64, $$z64; setp.ne.or.u32 $$q, $$site, 0xffffffff, $$q; @$$q bra $$leave;
shl.b64 $$x64, $$x64, 24; setp.eq.u64 $$both, $$x64, 0;`, claimOffset)
	// The time is made odd, so that 0 can stand for a thread's first look.
	f.emit(`mov.u64 $$x64, %%globaltimer; shr.u64 $$x64, $$x64, %d; cvt.u32.u64 $$x32, $$x64; or.b32 $$x32, $$x32, 1; and.b32 $$x32, $$x32, %[2]d;
and.b32 $$y32, $$fuel, %[2]d; setp.eq.u32 $$q, $$y32, 0; selp.b32 $$y32, $$x32, $$y32, $$q; sub.s32 $$z32, $$x32, $$y32; and.b32 $$z32, $$z32, %[2]d;`, tickBits, 1<<clockBits-1)
	f.header("u32", "$$a32", patienceField)
	f.header("u32", "$$fuel", fuelField)
	f.emit(`setp.ge.u32 $$q, $$z32, $$a32; selp.b32 $$y32, $$x32, $$y32, $$q; or.b32 $$fuel, $$fuel, $$y32;
@$$q ld.volatile.global.u64 $$x64, [$$hi64+%d]; setp.eq.or.u64 $$both, $$x64, $$y64, $$both; and.pred $$q, $$q, $$both; @$$q bra $$giveUp;`, spoiledOffset)
}

// call is the operands of a call. All but the target may be empty.
type call struct {
	results, target, arguments, prototype string
	pointer                               *symbol
}

func callOf(in *instruction) (c call) {
	operands, at := append(slices.Clone(in.Operands), "", "", ""), 0
	if strings.HasPrefix(operands[0], "(") {
		c.results, at = operands[0], 1
	}
	if c.target, c.prototype = operands[at], operands[at+1]; strings.HasPrefix(c.prototype, "(") {
		c.arguments, c.prototype = c.prototype, operands[at+2]
	}
	if at < len(in.named) && in.named[at].isRegister() {
		c.pointer = in.named[at]
	}
	return c
}

// signature gives the parameters of the twin that a call goes to, if it goes to one.
func (f *function) signature(in *instruction, c call) (params []ptx.Variable, ok bool) {
	if c.pointer == nil {
		t := f.program.functions[c.target]
		if t == nil {
			return nil, false
		}
		return t.Params, len(t.Params) == len(in.arguments)
	}
	shape := in.named[len(in.named)-1]
	if shape == nil || shape.Space != label.Space || f.code[shape.at].Kind != ptx.Prototype {
		return nil, false
	}
	return f.code[shape.at].Variables, len(f.code[shape.at].Variables) == len(in.arguments)
}

func isAssert(in *instruction, c call) bool {
	return c.target == "__assertfail" && len(in.arguments) == 5
}

func (f *function) planCall(in *instruction) {
	c := callOf(in)
	params, guarded := f.signature(in, c)
	switch {
	case isAssert(in, c):
		f.traits |= checks | asserts
	case guarded:
		callee := f.program.functions[c.target]
		if f.traits |= calls; c.pointer != nil {
			callee, f.traits = f.program.pointedTo, f.traits|checks
		}
		callee.callers = append(callee.callers, f.twin)
		for i := range params {
			if isWord(&params[i]) {
				f.need(in.arguments[i])
			}
		}
	case c.pointer != nil && in.named[len(in.named)-1] != nil:
		f.err = fmt.Errorf("the call on line %d of the PTX does not fit its prototype", f.lineOf(in.Offset))
	case c.pointer != nil:
		f.leaves("calls through a list of targets are not followed")
	case c.target != "vprintf" && c.target != "malloc" && c.target != "free":
		f.leaves(fmt.Sprintf("it calls %.80s, which the module does not define", c.target))
	}
}

func (f *function) call(in *instruction) {
	c := callOf(in)
	params, guarded := f.signature(in, c)
	arguments := ptx.Items(cmp.Or(c.arguments, "()"))
	if isAssert(in, c) {
		f.assert(in, arguments)
		return
	}
	if !guarded {
		f.copy(in.Text)
		return
	}
	added := []string{"$$bounds"}
	for i, s := range in.arguments {
		if o := (origin{kind: number}); isWord(&params[i]) {
			if s != nil {
				o = s.origin
			}
			added = append(added, f.anchorOf(s, o))
		}
	}
	f.flush()
	target := "$$x64"
	if c.pointer == nil {
		target = f.program.functions[c.target].Name + twinSuffix
	} else {
		f.ask("$$twinOf", c.target)
		f.emit("setp.eq.and.u64 $$counts, $$x64, 0, %s;", cmp.Or(in.Predicate, "1"))
		f.fail("$$counts", f.site(in, Site{Kind: Call}))
	}
	operands := []string{c.results, target, "(" + strings.Join(append(f.pass(added...), arguments...), ", ") + ")", c.prototype}
	f.emit("%s%s %s; }", guardOf(in.Predicate), in.Op, strings.Join(slices.DeleteFunc(operands, func(s string) bool { return s == "" }), ", "))
}

// assert takes the place of a call to __assertfail, whose arguments are the text, the file and the line.
func (f *function) assert(in *instruction, arguments []string) {
	done := f.fresh(aLabel)
	if in.Predicate != "" {
		f.emit("not.pred $$q, %s; @$$q bra %s;", in.Predicate, done)
	}
	f.emit("setp.ne.u32 $$q, $$site, 0xffffffff; @$$q bra $$leave; mov.u32 $$site, %d;", f.site(in, Site{Kind: Assert})<<cellBits)
	f.tell("$$assert", "1", arguments[:3]...)
	f.stop()
	f.emit("%s:", done)
}

// twinParams puts the table's address and the anchors first, since an array of no size must come last.
func twinParams(params []ptx.Variable, unnamed bool) string {
	list := []string{".param .b64 $$address"}
	for i := range params {
		if isWord(&params[i]) {
			list = append(list, fmt.Sprintf(".param .b64 $$anchor%d", i+1))
		}
	}
	for i := 0; unnamed && i < len(list); i++ {
		list[i] = ".param .b64 _"
	}
	return strings.Join(append(list, declarations(params)...), ", ")
}

func declarations(params []ptx.Variable) (list []string) {
	for _, v := range params {
		list = append(list, v.Text)
	}
	return list
}
