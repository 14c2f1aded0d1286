package guard

import (
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/ptx"
)

// loop is a loop of one block, whose checks may be made once, before it.
//
// The loop is written twice. Before it, a thread works out how often it can turn and what range each
// address will cover. If all are within bounds it takes the copy without those checks. Otherwise it
// takes the copy that checks each access, so only that one ever finds a failure.
type loop struct {
	*function
	label, end int          // The statements that start and end it.
	branch     *instruction // The one branch that has a predicate.
	leavesIf   bool         // That branch leaves the loop, and a plain one goes back.
	last       map[*symbol]*step
	steps      map[*instruction]*step
}

// step is a value that the loop computes, or with no instruction one that a turn starts with.
type step struct {
	in       *instruction
	from     []*step // An operand that is no register has nil.
	register *symbol
	fixed    bool    // The value is the same in each turn.
	linear   bool    // The value grows by the same amount in each turn, modulo its width.
	carries  *symbol // The value is what this register started the turn with, plus something fixed.
	constant bool    // That something is a sum of literals.
	at       [2]string
	bounded  bool
}

const (
	mostLoopStatements = 4096
	fewestTurns        = 3 // For fewer, the checks cost less than working them out.
	mostTurns          = 1 << 24
)

// simpleLoop gives nil unless the loop at a label is one block with a count.
func (f *function) simpleLoop(label int) *loop {
	l := &loop{function: f, label: label, end: f.code[label].loop}
	depth := f.code[label].depth
	if l.end-label > mostLoopStatements || f.code[l.end].depth != depth {
		return nil
	}
	var body []*instruction
	for i := label + 1; i < l.end; i++ {
		switch in := &f.code[i]; {
		case in.Kind == ptx.Label && f.targets[in.Op], in.Kind == ptx.Prototype, in.Kind == ptx.Declaration && in.depth == depth,
			in.Kind == ptx.Other && in.Op != ".pragma", in.Kind == ptx.Close && in.depth == depth, in.op != nil && !in.op.is(known):
			return nil
		case in.op != nil:
			body = append(body, in)
		}
	}
	if l.branch = &f.code[l.end]; l.branch.Predicate == "" && len(body) > 0 {
		l.branch, body, l.leavesIf = body[len(body)-1], body[:len(body)-1], true
	}
	if l.branch.op.name != "bra" || l.branch.predicate == nil || l.leavesIf && (l.branch.loop < 0 || l.branch.depth != depth) ||
		slices.ContainsFunc(body, func(in *instruction) bool { return in.op.is(jumps) }) {
		return nil
	}
	l.study(body)
	if test := l.last[l.branch.predicate]; test == nil || !isComparison(test.in) || !test.from[1].isLinear() || !test.from[2].isLinear() {
		return nil
	}
	return l
}

func isComparison(in *instruction) bool {
	return in != nil && in.op.name == "setp" && in.op.whole && in.op.size >= 4 && in.Predicate == "" && len(in.op.parts) == 2 &&
		len(in.Operands) == 3 && in.named[0] != nil && isFixed(in, 1) && isFixed(in, 2)
}

// isFixed reports whether an operand is a symbol, or else has the same value all through a thread.
func isFixed(in *instruction, operand int) bool {
	_, literal := ptx.Integer(in.Operands[operand])
	name, _, _ := strings.Cut(in.Operands[operand], ".")
	return in.named[operand] != nil || literal || name == "%tid" || name == "%ntid" || name == "%ctaid" || name == "%nctaid"
}

func (s *step) isFixed() bool  { return s == nil || s.fixed }
func (s *step) isLinear() bool { return s == nil || s.fixed || s.linear }

// study finds the values that are fixed or linear.
func (l *loop) study(body []*instruction) {
	l.last, l.steps = map[*symbol]*step{}, map[*instruction]*step{}
	written := map[*symbol]bool{}
	for _, in := range body {
		for _, s := range in.results {
			written[s] = true
		}
	}
	var starts, pure []*step
	for _, in := range body {
		s := &step{in: in, from: make([]*step, len(in.named))}
		for i, r := range in.named {
			if r == nil || i == 0 && in.Operands[0][0] != '[' {
				continue
			}
			if r.at > l.label && l.last[r] == nil { // The name means nothing before the loop.
				s.from[i] = new(step)
			} else if r.isRegister() {
				if l.last[r] == nil {
					l.last[r] = &step{register: r, fixed: !written[r], carries: r, constant: true}
					starts = append(starts, l.last[r])
				}
				s.from[i] = l.last[r]
			}
		}
		if l.isPure(in) {
			pure, s.register = append(pure, s), in.results[0]
			s.fixed = !slices.ContainsFunc(s.from, func(from *step) bool { return !from.isFixed() })
			s.carry()
		}
		l.steps[in] = s
		for _, r := range in.results {
			l.last[r] = s
		}
	}
	for _, s := range starts {
		s.linear = !s.fixed && l.last[s.register].carries == s.register
	}
	for _, s := range pure {
		s.linear = !s.fixed && s.keepsLinear()
	}
}

// isPure reports whether an instruction can be repeated before the loop.
func (l *loop) isPure(in *instruction) bool {
	op := in.op
	if in.Predicate != "" || !op.whole || op.size < 4 || op.size > 8 || len(in.results) != 1 || !in.named[0].isRegister() ||
		!in.named[0].Scalar || in.named[0].Size < 4 || in.named[0].Size > 8 || len(in.Operands) < 2 {
		return false
	}
	for i := 1; i < len(in.Operands); i++ {
		if !isFixed(in, i) {
			return false
		}
	}
	switch op.name {
	case "ld":
		return l.Kernel && op.space() == ".param" && in.named[1] != nil && in.named[1].param > 0
	case "cvt":
		return len(op.parts) == 2 && !op.has(".f16", ".f32", ".f64") && in.named[0].Size == ptx.TypeSize(op.parts[0]) &&
			(in.named[1] == nil || in.named[1].Size == op.size)
	case "add", "sub", "mul", "shl", "shr", "and", "or", "xor", "min", "max":
		return len(in.Operands) == 3
	case "mad":
		return len(in.Operands) == 4
	}
	return op.name == "mov" || op.name == "cvta" || op.name == "neg"
}

func (s *step) carry() {
	carried := func(i int) bool { return !s.from[i].isFixed() && s.from[i].carries != nil }
	switch name := s.in.op.name; {
	case name == "mov" && carried(1):
		s.carries, s.constant = s.from[1].carries, s.from[1].constant
	case (name == "add" || name == "sub") && carried(1) && s.from[2].isFixed():
		n, _ := ptx.Integer(s.in.Operands[2])
		s.carries, s.constant = s.from[1].carries, s.from[1].in == nil && n != 0
	case name == "add" && carried(2) && s.from[1].isFixed():
		s.carries = s.from[2].carries
	}
}

func (s *step) keepsLinear() bool {
	if slices.ContainsFunc(s.from, func(from *step) bool { return !from.isLinear() }) {
		return false
	}
	switch op := s.in.op; op.name {
	case "mul", "mad":
		return !op.has(".hi") && (s.from[1].isFixed() || s.from[2].isFixed())
	case "shl":
		return s.from[2].isFixed()
	case "add", "sub", "neg", "mov", "cvta", "cvt":
		return true
	}
	return false
}

// operand gives what an operand of s is in the first turn or the second, and computes it if need be.
func (l *loop) operand(s *step, i, turn int) string {
	if s.from[i] == nil {
		return s.in.Operands[i]
	}
	return l.value(s.from[i], turn)
}

func (l *loop) value(s *step, turn int) string {
	if s.fixed {
		turn = 0
	}
	switch {
	case s.at[turn] != "":
	case s.in == nil && turn == 0:
		s.at[turn] = s.register.name
	case s.in == nil:
		s.at[turn] = l.value(l.last[s.register], 0)
	default:
		operands := []string{a32}
		if s.register.Size == 8 {
			operands[0] = a64
		}
		for i := 1; i < len(s.from); i++ {
			operands = append(operands, l.operand(s, i, turn))
		}
		operands[0] = l.fresh(operands[0])
		l.emit("%s %s;", s.in.Op, strings.Join(operands, ", "))
		s.at[turn] = operands[0]
	}
	return s.at[turn]
}

// bound clears $$fast if a 32-bit value that s widens would wrap round, since s is not linear then.
func (l *loop) bound(s *step) {
	if s.isFixed() || s.in == nil || s.bounded {
		return
	}
	s.bounded = true
	op := s.in.op
	widens := op.has(".wide") || op.name == "cvt" && s.register.Size > op.size
	for i, from := range s.from {
		if l.bound(from); !widens || from.isFixed() || i > 2 {
			continue
		}
		first, second := l.value(from, 0), l.value(from, 1)
		if l.emit("sub.s32 $$x32, %s, %s;", second, first); op.parts[len(op.parts)-1] == ".s32" {
			l.emit("cvt.s64.s32 $$x64, %s; add.s64 $$x64, $$x64, 0x80000000;", first)
		} else {
			l.emit("cvt.u64.u32 $$x64, %s;", first)
		}
		l.copy("mad.wide.s32 $$x64, $$x32, $$trips, $$x64; setp.lt.and.u64 $$fast, $$x64, 0x100000000, $$fast;")
	}
}

// count puts in $$trips a number of turns after the first that the loop will not exceed. The number is
// a guess, and is then proved by making the loop's own test for that turn.
func (l *loop) count(slow string) {
	test := l.last[l.branch.predicate]
	w, staysIf := 8*test.in.op.size, (l.branch.Predicate[0] == '!') == l.leavesIf
	stays, leaves := "$$q", "!$$q"
	if !staysIf {
		stays, leaves = leaves, stays
	}
	x0, y0 := l.operand(test, 1, 0), l.operand(test, 2, 0)
	x1, y1 := l.operand(test, 1, 1), l.operand(test, 2, 1)
	l.emit("mov.b%[1]d $$a%[1]d, %[2]s; mov.b%[1]d $$n%[1]d, %[3]s; mov.b%[1]d $$lo%[1]d, %[4]s; mov.b%[1]d $$hi%[1]d, %[5]s;", w, x0, y0, x1, y1)
	l.emit("%[2]s $$q, $$lo%[1]d, $$hi%[1]d; @%[3]s bra %[4]s;", w, test.in.Op, leaves, slow)
	l.emit("sub.s%[1]d $$lo%[1]d, $$lo%[1]d, $$a%[1]d; sub.s%[1]d $$hi%[1]d, $$hi%[1]d, $$n%[1]d; sub.s%[1]d $$x%[1]d, $$n%[1]d, $$a%[1]d; sub.s%[1]d $$y%[1]d, $$lo%[1]d, $$hi%[1]d;", w)
	if w == 64 {
		l.copy("cvt.u32.u64 $$x32, $$x64; cvt.u32.u64 $$y32, $$y64;")
	}
	// A loop that goes on while the two are equal takes one turn more.
	if l.copy("abs.s32 $$x32, $$x32; abs.s32 $$y32, $$y32; add.s32 $$x32, $$x32, $$y32;"); test.in.op.has(".le", ".ge", ".ls", ".hs", ".eq") != staysIf {
		l.copy("sub.s32 $$x32, $$x32, 1;")
	}
	l.emit("div.u32 $$trips, $$x32, $$y32; sub.s32 $$x32, $$trips, %d; setp.ge.u32 $$q, $$x32, %d; @$$q bra %s;", fewestTurns-1, mostTurns, slow)
	l.emit("cvt.u%[1]d.u32 $$x%[1]d, $$trips; mad.lo.s%[1]d $$a%[1]d, $$lo%[1]d, $$x%[1]d, $$a%[1]d; mad.lo.s%[1]d $$n%[1]d, $$hi%[1]d, $$x%[1]d, $$n%[1]d;", w)
	l.emit("%[2]s $$q, $$a%[1]d, $$n%[1]d; not.pred $$fast, %[3]s;", w, test.in.Op, stays)
	l.bound(test.from[1])
	l.bound(test.from[2])
}

// anchorBefore gives the anchor that an address has in every turn, if that is known before the loop.
func (l *loop) anchorBefore(s *step) (anchor string, ok bool) {
	for steps := 0; s != nil && s.in != nil && steps < 64; steps++ {
		flow := l.flowTo(s.in, 0)
		if !flow.dynamic() || flow.rule != copied {
			return "", false
		}
		s = s.from[flow.a]
	}
	if s == nil || s.in != nil || s.register.anchor == "" {
		return "", false
	}
	return s.register.anchor, true
}

// hoist clears $$fast unless all the accesses of a group, in all turns, are good.
func (l *loop) hoist(a *access, base *step, anchor string) {
	first, second := l.value(base, 0), l.value(base, 1)
	if l.bound(base); a.base.Size == 8 {
		l.emit("sub.s64 $$x64, %s, %s; cvt.u32.u64 $$x32, $$x64; cvt.s64.s32 $$y64, $$x32; setp.eq.and.s64 $$fast, $$x64, $$y64, $$fast;", second, first)
	} else {
		l.emit("sub.s32 $$x32, %s, %s;", second, first)
	}
	l.emit("and.b32 $$y32, $$x32, %d; setp.eq.and.u32 $$fast, $$y32, 0, $$fast; mul.wide.s32 $$z64, $$x32, $$trips;", a.width-1)
	l.address(a, first, a.offset+a.group.lowest-a.place)
	l.stretch(a, a.group.extent)
	l.test("$$both", a, 0, anchor)
	l.copy("and.pred $$fast, $$fast, $$both;")
}

// write writes the loop, and gives its last statement.
func (l *loop) write() (end int) {
	var hoists []func()
	checked, split := false, true
	for i := l.label; i < l.end; i++ {
		in := &l.code[i]
		checked, split = checked || in.accesses != nil, split && (in.op == nil || !in.op.is(together))
		if len(in.accesses) != 1 || in.Predicate != "" {
			continue
		}
		a := &in.accesses[0]
		base, anchor, ok := l.steps[in].from[a.operand], "0", true
		if a.group.first != a || a.size != "" || base == nil || !base.isLinear() {
			continue
		}
		if a.origin.dynamic() {
			anchor, ok = l.anchorBefore(base)
		}
		if ok {
			hoists = append(hoists, func() { l.hoist(a, base, anchor); a.group.hoisted = true })
		}
	}
	l.function.write(&l.code[l.label])
	name := l.code[l.label].Op
	if len(hoists) == 0 || !split {
		l.turn(name, checked || !l.ends())
		return l.end
	}
	fast, slow, done := l.fresh(aLabel), l.fresh(aLabel), l.fresh(aLabel)
	l.count(slow)
	for _, hoist := range hoists {
		hoist()
	}
	// A loop round this one must look sooner if this one is long.
	l.emit("@!$$fast bra %s; shr.u32 $$x32, $$trips, 8; setp.gt.s32 $$q, $$fuel, 0; @$$q mad.lo.s32 $$fuel, $$x32, %d, $$fuel;\n%s:", slow, -fuelOfATurn, fast)
	l.turn(fast, false)
	for i := l.label; i < l.end; i++ {
		for _, a := range l.code[i].accesses {
			a.group.hoisted = false
		}
	}
	l.emit("bra %s;\n%s: .pragma \"nounroll\";", done, slow)
	l.turn(slow, true)
	l.emit("%s:", done)
	return l.end
}

// ends reports whether the loop ends whatever the data: it compares a 32-bit counter with something fixed, and neither was loaded.
func (l *loop) ends() bool {
	test := l.last[l.branch.predicate]
	counter := test.from[1]
	if sourcesOf(l.originOf(test.in, 1), l.originOf(test.in, 2))&memory != 0 {
		return false
	}
	return test.in.op.size == 4 && test.from[2].isFixed() && !counter.isFixed() && counter.carries != nil && l.last[counter.carries].constant &&
		l.last[counter.carries].in != nil && l.last[counter.carries].in.op.name != "mov"
}

// turn writes the body, which jumps back to a label.
func (l *loop) turn(label string, watched bool) {
	for i := l.label + 1; i < l.end; i++ {
		l.function.write(&l.code[i])
	}
	if watched {
		l.watch()
	}
	l.emit("%sbra %s;", guardOf(l.code[l.end].Predicate), label)
	l.unreported = true
}
