package guard

import (
	"fmt"
	"math/bits"
	"regexp"
	"slices"

	"github.com/gpusink/gpusink/internal/cu/ptx"
)

// access is one address that an instruction reads or writes.
type access struct {
	operand int
	space   string // The space is empty for a generic address.
	width   int64  // The access is aligned to its width. Unless size is set, it has that many bytes.
	size    string // An operand that holds the number of bytes.
	write   bool
	remedy  remedy
	matrix  *matrix

	base   *symbol
	offset int64
	origin origin
	group  *group
	place  int64 // The offset from what the group's addresses have in common.
}

// matrix is what a wmma loads or stores: lines of elements, each a stride of elements after the last.
type matrix struct {
	lines, length, bits int64
	stride              string
}

var matrixShape, matrixElement = regexp.MustCompile(`\.m(\d\d?)n(\d\d?)k(\d{1,3})\b`), regexp.MustCompile(`\.(?:[bfsu]|bf|tf)(\d\d?)\b`)

// matrixOf gives nil for a form that is not known.
func matrixOf(in *instruction) *matrix {
	found := slices.Concat(matrixShape.FindStringSubmatch(in.Op), matrixElement.FindStringSubmatch(in.Op))
	if len(found) != 6 {
		return nil
	}
	number := func(i int) int64 { n, _ := ptx.Integer(found[i]); return n }
	m := &matrix{lines: number(1), length: number(2), bits: number(5)}
	if in.op.has(".a") {
		m.length = number(3)
	} else if in.op.has(".b") {
		m.lines = number(3)
	}
	if in.op.has(".col") {
		m.lines, m.length = m.length, m.lines
	}
	if m.stride = fmt.Sprint(m.length); len(in.Operands) > 2 {
		m.stride = in.Operands[2]
	}
	return m
}

// remedy is what becomes of a bad access.
type remedy uint8

const (
	skipped    remedy = iota
	redirected        // The whole warp must take part, so the thread uses another address.
	left              // Others wait for the access in a way that nothing can stand in for.
)

// group is the accesses that one check is made for. They are on one line of the source and at
// constant distances, and all are made if the first is.
type group struct {
	first     *access
	lowest    int64
	extent    int64
	places    []int64
	site      int
	passed    string // The predicate that lets the members run.
	failed    string
	elsewhere string // If it is set, the members always run, at this address.
	hoisted   bool
	aligned   bool // The members are aligned if their root is.
}

// relative is a register's value within one run of code with no jumps, as a distance from an unknown.
type relative struct {
	run, unknown int
	distance     int64
}

func (f *function) covers(space string) bool {
	return space == "" || space == ".global" || space == ".const" || f.program.level == Full && (space == ".shared" || space == ".local")
}

// narrow reports whether addresses in a space have 32 bits that count.
func narrow(space string) bool { return space != "" && space != ".global" }

// accessesOf gives nil for an instruction that has none that can be checked.
func accessesOf(in *instruction) []access {
	op := in.op
	one := access{space: op.space(), width: op.size * op.lanes}
	switch {
	case op.is(hint) || op.has(".tensor") || one.space == ".param":
	case op.name == "cp" && len(op.spaces) == 2 && len(in.Operands) >= 3:
		to, from := access{space: op.spaces[0], write: true}, access{operand: 1, space: op.spaces[1]}
		if to.width, _ = ptx.Integer(in.Operands[2]); op.has(".bulk") {
			to.width, to.size, to.remedy = 16, in.Operands[2], left
		}
		from.width, from.size, from.remedy = to.width, to.size, to.remedy
		if len(in.Operands) > 3 && !op.has(".bulk") && (len(in.Operands) > 4 || !op.has(".L2::cache_hint")) {
			from.size = in.Operands[3]
		}
		return []access{from, to}
	case op.has(".async", ".bulk"):
	case op.name == "ld" || op.name == "ldu":
		one.operand = 1
		return []access{one}
	case op.name == "atom":
		one.operand, one.write = 1, true
		return []access{one}
	case op.name == "st" || op.name == "red":
		one.write = true
		return []access{one}
	case (op.name == "ldmatrix" || op.name == "stmatrix") && op.has(".m8n8") && one.space == ".shared":
		if one.width, one.write, one.remedy = 16, op.name == "stmatrix", redirected; !one.write {
			one.operand = 1
		}
		return []access{one}
	case op.name == "wmma" && op.has(".load", ".store"):
		if one.matrix, one.write = matrixOf(in), op.has(".store"); one.matrix == nil {
			return nil
		}
		if one.width = max(1, one.matrix.bits/8); !one.write {
			one.operand = 1
		}
		return []access{one}
	}
	return nil
}

// mostDistance keeps sums of offsets far from overflowing.
const mostDistance = 1 << 28

// bulkGranule is how far a bulk read may go past its buffer. Libraries round such reads to whole lines.
const bulkGranule = 7

// plan keeps the accesses of an instruction that will be checked, and notes the others.
func (f *function) plan(in *instruction) {
	all := accessesOf(in)
	if all == nil {
		f.noteOther(in)
	}
	for _, a := range all {
		if !f.covers(a.space) {
			if f.program.level == Full {
				f.leaves("shared memory of a cluster is not checked")
			}
			continue
		}
		ok := a.operand < len(in.Operands) && a.width <= 1<<mostZeros && bits.OnesCount64(uint64(a.width)) == 1
		if ok {
			_, a.offset, ok = ptx.Address(in.Operands[a.operand])
			a.base, a.origin = in.named[a.operand], f.originOf(in, a.operand)
		}
		if !ok || a.base == nil || a.offset > mostDistance || a.offset < -mostDistance ||
			a.base.isRegister() && a.base.Size != 8 && (a.base.Size != 4 || !narrow(a.space)) {
			f.leaves(fmt.Sprintf("one form of %s is not known", in.op.name))
			continue
		}
		if a.remedy == left && !a.write {
			a.origin.granule = max(a.origin.granule, bulkGranule)
		}
		if a.write && in.op.synchronizes() {
			f.noteSignal(in.op, a.origin)
		}
		if f.attribute(&a) {
			in.accesses = append(in.accesses, a)
			f.traits |= checks
		}
	}
}

// noteSignal hears of a write that other work may wait for. No mark follows a variable, so not even a count
// may be left half done there. Elsewhere an atomic is taken for a sum, unless it only stores.
func (f *function) noteSignal(op *opcode, o origin) {
	if o.kind == fromVariable && o.variable.Space == ".global" {
		f.traits |= collective
	} else if o.kind == fromRoot && (op.name == "st" || op.has(".exch")) {
		f.kernel.Roots[o.root].Signals = true
	}
}

// attribute settles what an access is checked against, and reports whether it is checked.
func (f *function) attribute(a *access) bool {
	o := &a.origin
	switch {
	case o.kind == number && o.madeOf&workspace != 0:
		return false
	case o.kind == fromVariable && (a.space == "" || a.space == o.variable.Space):
		return f.covers(o.variable.Space)
	case a.space == ".shared": // All of the block's shared memory is the bound.
		*o = origin{kind: mixed}
		return true
	case (o.kind == fromRoot || o.kind == anyRoot) && !narrow(a.space):
		f.need(a.base)
		return true
	case o.kind == anywhere && a.base.Size == 8:
		f.need(a.base)
	case f.program.level == Full && !narrow(a.space):
		*o = origin{kind: mixed, granule: o.granule}
	default:
		f.leaves("it has addresses whose buffer cannot be told")
		return false
	}
	f.traits |= searches | calls
	return true
}

// noteOther lists an instruction that reaches memory in some way that is not checked.
func (f *function) noteOther(in *instruction) {
	op, reaches := in.op, in.op.name == "wgmma"
	for _, operand := range in.Operands {
		reaches = reaches || operand[0] == '['
	}
	onChip := op.name == "wgmma" || op.name == "tcgen05" || op.name == "mbarrier" || op.has(".mbarrier") || op.has(".m8n8") ||
		len(op.spaces) == 1 && narrow(op.space()) && !op.has(".tensor")
	switch {
	case !op.is(known):
		f.leaves(fmt.Sprintf("the instruction %.40s is not known", op.name))
	case !reaches || op.is(hint) || op.space() == ".param" || onChip && f.program.level != Full:
	case op.has(".tensor"):
		f.leaves("copies through a tensor map are not checked")
	default:
		f.leaves(op.name + " is not checked")
	}
}

// gather puts every access in a group.
func (f *function) gather() {
	type key struct {
		run, address, predicate int
		negated, write          bool
		space                   string
		width, phase            int64
		place                   source
		origin                  origin
	}
	groups, run, unknowns := map[key]*group{}, 1, 0
	value := func(s *symbol) relative {
		if s == nil {
			return relative{}
		}
		if s.offset.run != run {
			unknowns++
			s.offset = relative{run: run, unknown: unknowns}
		}
		return s.offset
	}
	for i := range f.code {
		in := &f.code[i]
		if in.Kind == ptx.Label && f.targets[in.Op] || in.op != nil && (in.op.is(jumps) || !in.op.is(known)) {
			run++
		}
		for j := range in.accesses {
			a, base := &in.accesses[j], value(in.accesses[j].base)
			a.place = base.distance + a.offset
			o := a.origin
			o.zeros, o.madeOf = 0, 0
			k := key{run, base.unknown, value(in.predicate).unknown, in.Predicate != "" && in.Predicate[0] == '!', a.write, a.space, a.width, a.place & (a.width - 1), in.place, o}
			joins := (in.op.name == "ld" || in.op.name == "st") && (in.Predicate == "" || in.predicate != nil)
			if a.group = groups[k]; a.group == nil || !joins {
				a.group = &group{first: a, lowest: a.place, site: -1}
			}
			if joins {
				groups[k] = a.group
			}
			g := a.group
			end := max(g.lowest+g.extent, a.place+a.width)
			g.lowest, g.places = min(g.lowest, a.place), append(g.places, a.place)
			g.extent = end - g.lowest
		}
		sum := relative{}
		if in.op != nil && in.op.name == "add" && in.op.whole && in.Predicate == "" && len(in.Operands) == 3 {
			if n, constant := ptx.Integer(in.Operands[2]); constant && n < mostDistance && n > -mostDistance {
				sum = value(in.named[1])
				sum.distance += n
			}
		}
		for _, s := range in.results {
			if s != nil {
				if s.offset = sum; sum.distance > mostDistance || sum.distance < -mostDistance {
					s.offset = relative{}
				}
			}
		}
	}
}
