package guard

import (
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/ptx"
)

// opcode is an instruction's name with its qualifiers.
type opcode struct {
	name   string
	parts  []string // The qualifiers, each with its dot.
	spaces []string // The state spaces among them. ".shared::cta" is ".shared".
	size   int64    // The bytes in the last type.
	lanes  int64
	whole  bool // The last type is an integer's or bits, and no qualifier saturates or carries.
	class
}

type class uint8

const (
	known class = 1 << iota
	noResult
	together // Threads of a warp run it as one, so they must not be split over two copies of the code.
	jumps
	hint // The address is not accessed.
)

var classes = func() map[string]class {
	all := map[string]class{}
	for c, names := range map[class]string{
		known: `abs add addc alloca and atom bfe bfi bfind bmsk brev clz cnot copysign cos cp cvt cvta div dp2a dp4a ex2 fma fns
			getctarank isspacep istypep ld ldu lg2 lop3 mad mad24 madc mapa max membar min mov mul mul24 multimem neg not or popc
			prmt rcp red rem rsqrt sad selp set setp shf shl shr sin slct sqrt st stacksave sub subc suld suq sured sust szext tanh
			testp tex tld4 txq xor vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2
			vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4`,
		noResult: "brkpt griddepcontrol nanosleep pmevent stackrestore",
		together: `activemask bar barrier clusterlaunchcontrol elect ldmatrix match mbarrier mma movmatrix redux setmaxnreg shfl
			stmatrix tcgen05 tensormap vote wgmma wmma`,
		jumps | noResult: "bra brx call exit ret trap",
		hint:             "applypriority createpolicy discard fence prefetch prefetchu",
	} {
		for name := range strings.FieldsSeq(names) {
			all[name] = c | known
		}
	}
	return all
}()

func (p *Program) opcode(text string) *opcode {
	if op := p.opcodes[text]; op != nil {
		return op
	}
	names := strings.Split(text, ".")
	op := &opcode{name: names[0], lanes: 1, class: classes[names[0]]}
	for _, name := range names[1:] {
		part := "." + name
		op.parts, op.lanes = append(op.parts, part), max(op.lanes, ptx.VectorLength(part))
		if size := ptx.TypeSize(part); size != 0 {
			op.size, op.whole = size, !strings.Contains(name, "f")
		}
		switch part {
		case ".global", ".local", ".const", ".shared", ".shared::cluster", ".param":
			op.spaces = append(op.spaces, part)
		case ".shared::cta", ".param::entry", ".param::func":
			op.spaces = append(op.spaces, part[:strings.Index(part, ":")])
		}
	}
	op.whole = op.whole && !op.has(".sat", ".cc")
	if op.isBarrier() && !op.has(".red") {
		op.class |= noResult
	}
	if op.has(".prefetch") {
		op.class |= hint
	}
	if len(op.parts) > mostQualifiers {
		op.parts, op.class = nil, 0
	}
	p.opcodes[text] = op
	return op
}

const mostQualifiers = 24

func (op *opcode) is(c class) bool { return op.class&c != 0 }

func (op *opcode) has(anyOf ...string) bool {
	return slices.ContainsFunc(op.parts, func(part string) bool { return slices.Contains(anyOf, part) })
}

// space is empty for a generic address.
func (op *opcode) space() string {
	if len(op.spaces) == 0 {
		return ""
	}
	return op.spaces[0]
}

func (op *opcode) isBarrier() bool { return op.name == "bar" || op.name == "barrier" }

// synchronizes reports whether an access is of a kind that threads signal to each other with.
func (op *opcode) synchronizes() bool {
	return op.name == "atom" || op.name == "red" || op.has(".volatile", ".acquire", ".release", ".relaxed")
}

// isWorkspace reports whether an operand is half of the address of the driver's workspace.
func isWorkspace(operand string) bool { return operand == "%envreg1" || operand == "%envreg2" }

// traits gives those that one instruction shows.
func (in *instruction) traits() traits {
	switch op := in.op; op.name {
	case "bar", "barrier":
		withCount := 2
		if op.has(".red") {
			withCount = 4
		}
		if op.has(".cluster") {
			return collective
		} else if len(in.Operands) >= withCount {
			return collective | countedBarrier
		}
	case "wgmma":
		return collective | warpGroups
	case "mma", "wmma", "ldmatrix", "stmatrix", "movmatrix", "tcgen05", "setmaxnreg":
		return collective
	case "cp":
		if op.has(".bulk") { // The copy may outlive the block that it writes to.
			return collective
		}
	case "mapa":
		return collective | unnameable
	case "cvta":
		if op.space() == ".param" || op.space() == ".shared::cluster" {
			return unnameable
		}
	case "mov", "cvt":
		if slices.ContainsFunc(in.Operands, isWorkspace) {
			return gridWide
		}
	case "mbarrier", "nanosleep":
		return waits
	case "ld", "atom":
		if op.space() != ".shared" && (op.synchronizes() || op.has(".cg", ".cv")) {
			return waits
		}
	}
	return 0
}
