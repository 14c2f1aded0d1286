package guard

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/ptx"
)

// function is the state of one twin's rewriting. The fields above it last for the whole module.
type function struct {
	program      *Program
	code         []instruction
	out          []byte
	offset, line int // The text has this many lines up to this offset.
	inlined      map[ptx.Place]source
	passages     map[passage][]byte

	perFunction
}

type perFunction struct {
	*twin
	names      map[string]*symbol // What is in scope.
	runs       map[string]*symbol // The runs of registers that are in scope, such as %r<4>.
	members    map[member]*symbol
	scopes     [][]hidden
	params     []*symbol
	targets    map[string]bool // The labels that something jumps to.
	lastLabels map[string]bool // The labels at which a kernel just ends.
	place      source
	roots      map[Root]int
	cellsOf    map[cell]int
	numbered   map[string]int // How many registers of each type, and labels, have been added.
	anchors    []*symbol
	barrier    int  // The statement of the latest barrier that has been read.
	unreported bool // The code so far may have a failure in its registers.
	err        error
}

// symbol is a register, a variable, a parameter or a label.
type symbol struct {
	*ptx.Variable
	name   string // A member of a run has a name of its own.
	depth  int    // The depth of its scope.
	at     int    // The statement that declares it, or -1.
	param  int    // For a parameter of the function, its index plus 1.
	writes []*instruction
	reads  []*instruction

	origin  origin
	pointer bool   // The one value that it ever has is used as an address.
	anchor  string // The register that holds its anchor, if it needs one.
	offset  relative
}

type member struct {
	run   *symbol
	index int
}

// hidden is what a name meant before a scope declared it.
type hidden struct {
	among map[string]*symbol
	name  string
	was   *symbol
}

// instruction is any statement. Only a true instruction has an opcode.
type instruction struct {
	ptx.Statement
	op        *opcode
	place     source
	depth     int
	predicate *symbol
	named     []*symbol // For each operand, the symbol that it is or whose address it has.
	results   []*symbol
	arguments []*symbol // A call's arguments, or the items of a vector that is moved.
	accesses  []access
	queued    bool
	loop      int // At a label, the last branch back to it. At such a branch, -1.
}

// source is where an instruction came from: the innermost place in its function's own file, and
// the innermost of all.
type source struct{ own, inner ptx.Place }

func (s *symbol) isRegister() bool { return s != nil && s.Space == ".reg" }

// isWord reports whether v can hold a pointer and nothing else.
func isWord(v *ptx.Variable) bool { return v.Scalar && v.Size == 8 && v.Type != ".f64" }

func (f *function) read(t *twin) error {
	f.code, f.inlined = f.code[:0], map[ptx.Place]source{}
	f.perFunction = perFunction{
		twin: t, names: map[string]*symbol{}, runs: map[string]*symbol{}, members: make(map[member]*symbol, (t.End-t.Start)/64), scopes: make([][]hidden, 1), targets: map[string]bool{}, lastLabels: map[string]bool{},
		roots: map[Root]int{}, cellsOf: map[cell]int{}, numbered: map[string]int{},
	}
	for i := range t.Results {
		f.declare(&t.Results[i], -1)
	}
	for i := range t.Params {
		s := f.declare(&t.Params[i], -1)
		s.param, f.params = i+1, append(f.params, s)
	}
	if err := f.program.source.Body(t.Function, f.add); err != nil {
		return err
	}
	// The code has stopped growing, so pointers into it now stay good.
	for i := range f.code {
		in := &f.code[i]
		for _, s := range in.results {
			if s != nil {
				s.writes = append(s.writes, in)
			}
		}
	}
	return f.err
}

func (f *function) declare(v *ptx.Variable, at int) *symbol {
	name, depth := v.Name, len(f.scopes)-1
	if strings.Contains(name, mark) {
		f.err = errMarked
	}
	among := f.names
	if v.Count > 0 {
		among = f.runs
	}
	s := &symbol{Variable: v, name: v.Name, depth: depth, at: at}
	f.scopes[depth] = append(f.scopes[depth], hidden{among, name, among[name]})
	among[name] = s
	return s
}

// find gives nil for a literal, a special register, a function and any larger operand.
func (f *function) find(name string) *symbol {
	if name == "" || name[0] < 'A' && name[0] > '%' {
		return nil
	}
	s, stem := f.names[name], name
	for stem != "" && stem[len(stem)-1]-'0' <= 9 {
		stem = stem[:len(stem)-1]
	}
	if run := f.runs[stem]; run != nil && (s == nil || run.depth > s.depth) {
		if index, err := strconv.Atoi(name[len(stem):]); err == nil && int64(index) < run.Count {
			if s = f.members[member{run, index}]; s == nil {
				s = &symbol{Variable: run.Variable, name: name, depth: run.depth, at: run.at}
				f.members[member{run, index}] = s
			}
		}
	}
	if s == nil && f.program.variables[name] != nil {
		s = &symbol{Variable: f.program.variables[name], name: name, depth: -1, at: -1}
		f.names[name] = s
	}
	return s
}

var label = ptx.Variable{Space: "label"}

func (f *function) add(s *ptx.Statement) {
	at := len(f.code)
	f.code = append(f.code, instruction{Statement: *s, place: f.place, depth: len(f.scopes) - 1})
	switch in := &f.code[at]; s.Kind {
	case ptx.Instruction:
		f.resolve(in)
	case ptx.Open:
		f.scopes = append(f.scopes, nil)
	case ptx.Close:
		for scope := f.scopes[in.depth]; len(scope) > 0; scope = scope[:len(scope)-1] {
			last := scope[len(scope)-1]
			last.among[last.name] = last.was
		}
		f.scopes = f.scopes[:in.depth]
	case ptx.Declaration:
		for i := range s.Variables {
			f.declare(&s.Variables[i], at)
		}
	case ptx.Label, ptx.Prototype:
		v := label
		v.Name = s.Op
		f.declare(&v, at)
	case ptx.Location:
		f.locate(s)
	case ptx.Other:
		if s.Op == ".branchtargets" {
			for _, name := range s.Operands {
				f.targets[name] = true
			}
		}
	}
}

// locate relies on a caller's place being named before that of what is inlined there.
func (f *function) locate(s *ptx.Statement) {
	if s.Place.Line == 0 { // The compiler has merged several lines.
		return
	}
	f.place = source{s.Place, s.Place}
	if s.Caller.Line != 0 {
		caller, seen := f.inlined[s.Caller]
		if !seen {
			caller.own = s.Caller
		}
		if caller.own.File != s.Place.File {
			f.place.own = caller.own
		}
	}
	f.inlined[s.Place] = f.place
	f.place.own.Column, f.place.inner.Column = 0, 0
}

// resolve finds an instruction's symbols while their scopes are open.
func (f *function) resolve(in *instruction) {
	in.op, in.predicate = f.program.opcode(in.Op), f.find(strings.TrimPrefix(in.Predicate, "!"))
	f.traits |= in.traits()
	if in.op.isBarrier() && !in.op.has(".warp") {
		f.barrier = len(f.code) - 1
	}
	if len(in.Operands) == 0 {
		return
	}
	in.named = make([]*symbol, len(in.Operands))
	for i, operand := range in.Operands {
		switch operand[0] {
		case '[':
			operand, _, _ = ptx.Address(operand)
		case '{', '(':
			continue
		}
		if in.named[i] = f.find(operand); in.named[i] == nil && in.op.name != "call" {
			f.program.pointTo(operand)
		}
	}
	first := in.Operands[0]
	switch op := in.op; {
	case op.name == "call":
		c := callOf(in)
		in.results, in.arguments = f.findAll(c.results), f.findAll(c.arguments)
	case op.name == "bra":
		if f.targets[first] = true; in.named[0] != nil && in.named[0].Space == label.Space {
			f.code[in.named[0].at].loop, in.loop = len(f.code)-1, -1
			if f.traits |= loops; f.barrier <= in.named[0].at {
				f.traits |= freeLoops
			}
		}
	case op.name == "brx":
		f.traits, in.loop = f.traits|loops|freeLoops, -1
	case op.name == "st" && op.space() == ".param":
		in.results = in.named[:1]
	case op.is(noResult) || first[0] == '[':
	case in.named[0] != nil:
		if in.results = in.named[:1]; op.name == "mov" && len(in.Operands) == 2 && in.Operands[1][0] == '{' {
			in.arguments = f.findAll(in.Operands[1])
		}
	case first[0] == '{':
		in.results = f.findAll(first)
	default: // The operand is a pair such as "d|p", or one element of a vector.
		for name := range ptx.Names(first) {
			in.results = append(in.results, f.find(name))
		}
	}
}

func (f *function) findAll(list string) (all []*symbol) {
	if list == "" {
		return nil
	}
	for _, name := range ptx.Items(list) {
		all = append(all, f.find(name))
	}
	return all
}

// emit writes lines of the twin.
func (f *function) emit(format string, args ...any) {
	f.out = append(fmt.Appendf(f.out, format, args...), '\n')
}

func (f *function) copy(text string) { f.out = append(append(f.out, text...), '\n') }

// The types of the registers that are added in numbers, and the stem of labels' names.
const (
	aPredicate = "pred"
	a32        = "b32"
	a64        = "b64"
	aLabel     = "L"
)

// fresh names a new register or label.
func (f *function) fresh(kind string) string {
	f.numbered[kind]++
	return mark + kind + "_" + strconv.Itoa(f.numbered[kind]-1)
}

// lineOf gives the line of the PTX that an offset is on. Offsets come nearly in order.
func (f *function) lineOf(offset int) int {
	text := f.program.source.Text
	if offset >= f.offset {
		f.line += strings.Count(text[f.offset:offset], "\n")
	} else {
		f.line -= strings.Count(text[offset:f.offset], "\n")
	}
	f.offset = offset
	return f.line
}
