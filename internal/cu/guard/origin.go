package guard

import (
	"math/bits"
	"slices"

	"github.com/gpusink/gpusink/internal/cu/ptx"
)

// origin says what pointer a register's values are computed from, wherever the register is read.
// Where that depends on the path taken, the register gets an anchor, which says it at run time.
type origin struct {
	kind     originKind
	sure     bool    // The value is a pointer. Otherwise it may be a number of 64 bits.
	root     int     // An index in Kernel.Roots.
	variable *symbol // The variable that it points into.
	zeros    uint8   // So many low bits are 0: of a number, or of a pointer's distance from its root.
	madeOf   sources
	granule  uint8 // The pointer was rounded down to a multiple of 1<<granule.
}

// sources are what has gone into a value, by any arithmetic.
type sources uint8

const (
	workspace sources = 1 << iota // The address of the driver's workspace has.
	memory                        // Something that was loaded has, so a failure may have left the value wild.
)

func sourcesOf(from ...origin) (all sources) {
	for _, o := range from {
		if all |= o.madeOf; o.kind >= anyRoot {
			all |= memory
		}
	}
	return all
}

type originKind uint8

const (
	unreached originKind = iota
	number
	fromRoot
	fromVariable
	anyRoot  // The anchor says which of the kernel's roots it is.
	anywhere // The anchor may also be a variable, or a pointer that was loaded.
	mixed    // The value is computed from pointers in a way that is not followed.
)

const (
	mostZeros   = 5 // No access is wider than 32 bytes.
	mostGranule = 12
)

func (o origin) dynamic() bool { return o.kind == anyRoot || o.kind == anywhere }

func (o origin) same(other origin) bool {
	return o.kind == other.kind && o.root == other.root && o.variable == other.variable && !o.dynamic()
}

// asNumber gives the zeros of the value itself.
func (o origin) asNumber() uint8 {
	if o.kind != number {
		return 0
	}
	return o.zeros
}

// either is the origin of a value that is one of two.
func either(a, b origin) origin {
	switch {
	case a.kind == unreached:
		return b
	case b.kind == unreached:
		return a
	case a.kind == mixed || b.kind == mixed:
		return origin{kind: mixed}
	case !a.same(b):
		kind := anyRoot
		if a.kind == fromVariable || b.kind == fromVariable || max(a.kind, b.kind) == anywhere {
			kind = anywhere
		}
		return origin{kind: kind, sure: a.sure && b.sure, granule: max(a.granule, b.granule)}
	}
	a.sure, a.madeOf, a.zeros, a.granule = a.sure && b.sure, a.madeOf|b.madeOf, min(a.zeros, b.zeros), max(a.granule, b.granule)
	return a
}

// opaque is the origin of a result that is no pointer plus a number. One that comes of a pointer
// may be the distance to another buffer, so a pointer that it is added to is no longer followed.
func opaque(zeros uint8, from ...origin) origin {
	if slices.ContainsFunc(from, func(o origin) bool { return o.sure || o.kind == mixed }) {
		return origin{kind: mixed}
	}
	return origin{kind: number, zeros: min(zeros, mostZeros), madeOf: sourcesOf(from...)}
}

// flow is the origin of one result, and the way to its anchor if it needs one.
type flow struct {
	origin
	rule rule
	a, b int // The operands that the rule reads.
}

type rule uint8

const (
	copied rule = iota // The anchor is that of operand a.
	loaded             // The anchor is the value itself.
	summed
	subtracted
	selected
)

func (f *function) originOf(in *instruction, operand int) origin {
	if operand >= len(in.Operands) {
		return origin{kind: mixed}
	}
	switch s := in.named[operand]; {
	case s == nil:
		text := in.Operands[operand]
		if n, ok := ptx.Integer(text); ok {
			return origin{kind: number, zeros: uint8(min(bits.TrailingZeros64(uint64(n)), mostZeros))}
		}
		if isWorkspace(text) {
			return origin{kind: number, madeOf: workspace}
		}
		for name := range ptx.Names(text) { // An expression such as "table+8" is not followed.
			if f.program.variables[name] != nil {
				return origin{kind: mixed}
			}
		}
		return origin{kind: number}
	case s.isRegister():
		return s.origin
	case s.Space == ".param" && in.op.name == "ld":
		return s.origin
	case s.Space == ".param" || s.Size == 0 && s.Space != ".shared":
		return origin{kind: mixed}
	default:
		return origin{kind: fromVariable, sure: true, variable: s}
	}
}

// flowTo works out one result of an instruction from what is known of its operands so far.
func (f *function) flowTo(in *instruction, result int) flow {
	op, to := in.op, in.results[result]
	switch {
	case to.Type == ".pred" || op.name == "set":
		return flow{origin: origin{kind: number}}
	case !op.is(known):
		return flow{origin: origin{kind: mixed}}
	case op.name == "st" && !isWord(to.Variable):
		return flow{origin: origin{kind: number}}
	case op.name == "ld" || op.name == "ldu" || op.name == "atom" || op.name == "call":
		return f.load(in, result)
	case len(in.results) > mostOperands || len(in.Operands)+len(in.arguments) > mostOperands:
		return flow{origin: origin{kind: number}}
	}
	var room [4]origin
	from := room[:0]
	for i := 1; i < len(in.Operands); i++ {
		from = append(from, f.originOf(in, i))
	}
	for _, s := range in.arguments {
		if s.isRegister() {
			from = append(from, s.origin)
		}
	}
	switch {
	case slices.ContainsFunc(from, func(o origin) bool { return o.kind == unreached }):
		return flow{}
	case in.arguments != nil && isWord(to.Variable) && opaque(0, from...).kind == number: // A pointer may have travelled as halves.
		return flow{origin: origin{kind: anywhere, sure: to.pointer}, rule: loaded}
	case !op.whole || len(in.results) > 1 || in.arguments != nil:
		return flow{origin: opaque(0, from...)}
	}
	return compute(in, from)
}

// compute follows integer arithmetic.
func compute(in *instruction, from []origin) flow {
	switch op, n := in.op, len(from); {
	case n == 1 && (op.name == "mov" || op.name == "st"):
		return flow{origin: from[0], a: 1}
	case op.space() == ".shared::cluster" || op.name == "mapa": // The address may be in another block.
		return flow{origin: origin{kind: mixed}}
	case n == 1 && op.name == "cvta":
		from[0].sure = from[0].kind != number && from[0].kind != mixed
		return flow{origin: from[0], a: 1}
	case n == 1 && op.name == "cvt" && len(op.parts) == 2 && !op.has(".f16", ".f32", ".f64"):
		if from[0].kind == fromVariable && from[0].variable.Space != ".global" { // Such an address fits in 32 bits.
			return flow{origin: from[0], a: 1}
		}
		return flow{origin: opaque(from[0].asNumber(), from...)}
	case n == 2 && (op.name == "add" || (op.name == "or" || op.name == "xor") && (from[0].kind == number || from[1].kind == number)):
		result := sum(from[0], 1, from[1], 2)
		if op.name != "add" && result.kind != number {
			result.zeros = 0
		}
		return result
	case n == 3 && op.name == "mad" && !op.has(".hi"):
		return sum(opaque(from[0].asNumber()+from[1].asNumber(), from[:2]...), 1, from[2], 3)
	case n == 2 && op.name == "mul" && !op.has(".hi"):
		return flow{origin: opaque(from[0].asNumber()+from[1].asNumber(), from...)}
	case n == 2 && op.name == "shl":
		by, _ := ptx.Integer(in.Operands[2])
		return flow{origin: opaque(from[0].asNumber()+uint8(min(uint64(by), mostZeros)), from...)}
	case n == 2 && op.name == "sub":
		return difference(from[0], from[1])
	case n == 2 && op.name == "and":
		return masked(in, from)
	case n == 2 && op.name == "rem":
		return flow{origin: opaque(0, from[1])}
	case n == 3 && op.name == "selp":
		return flow{origin: either(from[0], from[1]), rule: selected, a: 1, b: 2}
	case n == 2 && (op.name == "min" || op.name == "max") && from[0].same(from[1]):
		return flow{origin: either(from[0], from[1]), a: 1}
	}
	return flow{origin: opaque(0, from...)}
}

func sum(a origin, i int, b origin, j int) flow {
	if b.sure && !a.sure || a.kind == number {
		a, i, b, j = b, j, a, i
	}
	switch {
	case a.kind == mixed || b.kind == mixed || b.sure:
		return flow{origin: origin{kind: mixed}}
	case a.sure || b.kind == number:
		a.zeros, a.madeOf = min(a.zeros, b.asNumber()), sourcesOf(a, b)
		return flow{origin: a, a: i}
	}
	// Only the launch knows which of the two is the pointer.
	return flow{either(either(a, b), origin{kind: anyRoot}), summed, i, j}
}

func difference(a, b origin) flow {
	switch {
	case b.sure && a.same(b):
		return flow{origin: origin{kind: number, madeOf: sourcesOf(a, b)}}
	case b.sure || b.kind == mixed || b.kind == number || a.sure || a.kind == mixed:
		if b.sure {
			b = origin{kind: mixed}
		}
		return sum(a, 1, b, 2)
	}
	return flow{either(either(a, b), origin{kind: anyRoot}), subtracted, 1, 2}
}

// masked tells a pointer that is rounded down from a few low bits that are taken from one.
func masked(in *instruction, from []origin) flow {
	mask, constant := ptx.Integer(in.Operands[2])
	o, zeros := from[0], uint8(bits.TrailingZeros64(uint64(mask)))
	switch {
	case constant && uint64(mask) < 1<<mostGranule:
		return flow{origin: opaque(max(zeros, o.asNumber()))} // So few bits are never wild.
	case constant && o.kind != number && o.kind != mixed && zeros <= mostGranule && uint64(mask)>>(6*in.op.size-1) != 0:
		o.zeros, o.granule = 0, max(o.granule, zeros)
		return flow{origin: o, a: 1}
	}
	return flow{origin: opaque(max(o.asNumber(), from[1].asNumber()), from...)}
}

func (f *function) load(in *instruction, result int) flow {
	to := in.results[result]
	if !isWord(to.Variable) || in.op.name != "call" && (in.op.size != 8 || !in.op.whole) {
		if f.Kernel && in.op.space() == ".param" && len(in.named) > 1 && in.named[1] != nil && in.named[1].param > 0 {
			return flow{origin: origin{kind: number}}
		}
		return flow{origin: origin{kind: number, madeOf: memory}}
	}
	if in.op.space() == ".param" && len(in.Operands) > 1 {
		switch param, offset := paramAt(in); {
		case param == nil:
		case f.Kernel && offset >= 0 && offset < param.Size-int64(8*result+7):
			sure := to.pointer || param.Pointer
			return flow{origin: origin{kind: fromRoot, sure: sure, root: f.root(param.param-1, int(offset)+8*result, sure), zeros: mostZeros}}
		case !f.Kernel && param == in.named[1] && isWord(param.Variable):
			return flow{origin: origin{kind: anywhere, sure: to.pointer}, a: 1}
		}
	}
	return flow{origin: origin{kind: anywhere, sure: to.pointer}, rule: loaded}
}

// paramAt gives the parameter that a load reads, by its name or by a register that has its address.
func paramAt(load *instruction) (*symbol, int64) {
	_, offset, _ := ptx.Address(load.Operands[1])
	s := load.named[1]
	for steps := 0; steps < 4 && s.isRegister() && len(s.writes) == 1; steps++ {
		switch in := s.writes[0]; {
		case in.op.name == "mov" && len(in.Operands) == 2:
			s = in.named[1]
		case in.op.name == "add" && len(in.Operands) == 3:
			more, constant := ptx.Integer(in.Operands[2])
			if !constant {
				return nil, 0
			}
			s, offset = in.named[1], offset+more
		}
	}
	if s == nil || s.param == 0 {
		return nil, 0
	}
	return s, offset
}

func (f *function) root(param, offset int, pointer bool) int {
	k, root := f.kernel, Root{Param: param, Offset: offset}
	i, seen := f.roots[root]
	if !seen {
		i, k.Roots = len(k.Roots), append(k.Roots, root)
		f.roots[root] = i
	}
	k.Roots[i].Pointer = k.Roots[i].Pointer || pointer
	return i
}

// trace finds every register's origin. An origin can change only a few times, so each instruction
// is looked at only a few times.
func (f *function) trace() {
	var queue []*instruction
	for i := range f.code {
		in := &f.code[i]
		for j, s := range in.named {
			if !s.isRegister() {
				continue
			}
			isAddress := in.Operands[j][0] == '[' && in.op.space() != ".param" && (in.op.name == "ld" || in.op.name == "st")
			s.pointer = s.pointer || len(s.writes) == 1 && (isAddress || j == 1 && in.op.name == "cvta")
			if j > 0 {
				f.readBy(s, in)
			}
		}
		for _, s := range in.arguments {
			if s.isRegister() {
				f.readBy(s, in)
			}
		}
		if in.queued = len(in.results) > 0; in.queued {
			queue = append(queue, in)
		}
	}
	for _, s := range f.params {
		if s.origin = (origin{kind: number}); !f.Kernel && isWord(s.Variable) {
			s.origin = origin{kind: anywhere}
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		in := queue[0]
		in.queued = false
		for i, s := range in.results {
			if s == nil {
				continue
			}
			was := s.origin
			if s.origin = either(was, f.flowTo(in, i).origin); s.origin == was {
				continue
			}
			for _, reader := range s.reads {
				if !reader.queued {
					reader.queued, queue = true, append(queue, reader)
				}
			}
		}
	}
}

// mostOperands bounds the instructions that are looked at again. Those with more compute no address.
const mostOperands = 8

func (f *function) readBy(s *symbol, in *instruction) {
	if len(s.writes) == 0 && s.param == 0 { // Compilers read registers that nothing writes.
		s.origin = origin{kind: number}
	}
	if n := len(in.results); n > 0 && n <= mostOperands && len(in.Operands)+len(in.arguments) <= mostOperands {
		s.reads = append(s.reads, in)
	}
}
