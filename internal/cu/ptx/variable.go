package ptx

import "math"

// Variable is a variable, a parameter or a run of registers.
type Variable struct {
	Name        string
	Space, Type string // Space and Type are as written, such as ".global" and ".u32".
	Size, Align int64  // Textures, samplers, surfaces and arrays of unknown length have no size.
	Count       int64  // The declaration %r<4> has a Count of 4, and stands for %r0 to %r3.
	Scalar      bool   // The variable is neither an array nor a vector.
	Pointer     bool   // The parameter is marked .ptr.
	Extern      bool
	Value       string // The initializer's text.
	Text        string // A parameter's whole declaration.
}

var typeSizes = map[string]int64{
	".b8": 1, ".u8": 1, ".s8": 1,
	".b16": 2, ".u16": 2, ".s16": 2, ".f16": 2, ".bf16": 2,
	".b32": 4, ".u32": 4, ".s32": 4, ".f32": 4, ".f16x2": 4, ".bf16x2": 4,
	".b64": 8, ".u64": 8, ".s64": 8, ".f64": 8,
	".b128": 16,
	".pred": 0, ".texref": 0, ".samplerref": 0, ".surfref": 0,
}

var vectorLengths = map[string]int64{".v2": 2, ".v4": 4, ".v8": 8}

// TypeSize gives the bytes in a type such as ".f32", or 0.
func TypeSize(name string) int64 { return typeSizes[name] }

// VectorLength gives the number in a qualifier such as ".v4", or 0.
func VectorLength(name string) int64 { return vectorLengths[name] }

// element reads a state space and the directives between it and a name.
func (p *parser) element() Variable {
	v, lanes := Variable{Space: p.take().Text}, int64(1)
	for p.tok.Kind == Directive {
		name := p.tok.Text
		size, isType := typeSizes[name]
		isSpace := name == ".global" || name == ".const" || name == ".shared" || name == ".local"
		switch {
		case p.accept(".align"):
			if n := p.number(); !v.Pointer { // After .ptr it is the alignment of what is pointed to.
				v.Align = max(v.Align, n)
			}
			continue
		case p.accept(".attribute"):
			p.skipNested("(", ")")
			continue
		case name == ".ptr":
			v.Pointer = true
		case isType:
			v.Type, v.Size = name, size
		case vectorLengths[name] != 0:
			lanes = vectorLengths[name]
		case !isSpace || !v.Pointer:
			p.giveUp()
		}
		p.take()
	}
	if v.Type == "" {
		p.giveUp()
	}
	v.Size *= lanes
	v.Align, v.Scalar = max(v.Align, v.Size), lanes == 1
	return v
}

// named reads a name with its dimensions and its initializer.
func (p *parser) named(v Variable) Variable {
	v.Name = p.word()
	if p.accept("<") {
		v.Count = p.number()
		p.expect(">")
	}
	open := false
	for first := true; p.accept("["); first = false {
		if v.Scalar = false; first && p.accept("]") {
			open = true
			continue
		}
		v.Size = p.multiply(v.Size, p.number())
		p.expect("]")
	}
	var rows int64
	if p.accept("=") {
		start := p.tok.Offset
		rows = p.initializer()
		v.Value = p.since(start)
	}
	if open {
		v.Size = p.multiply(v.Size, rows)
	}
	return v
}

func (p *parser) multiply(a, b int64) int64 {
	if b != 0 && a > math.MaxInt64/b {
		p.giveUp()
		return 0
	}
	return a * b
}

// variables appends those of one statement.
func (p *parser) variables(list []Variable, extern bool) []Variable {
	element := p.element()
	element.Extern = extern
	for more := true; more; more = p.accept(",") {
		list = append(list, p.named(element))
	}
	p.expect(";")
	return list
}

// initializer skips a value, and gives the number of items in its outer list.
func (p *parser) initializer() int64 {
	items, depth := int64(1), 0
	for p.more() && p.tok.Text != ";" && (depth > 0 || p.tok.Text != ",") {
		switch p.take().Text {
		case "{", "(":
			depth++
		case "}", ")":
			depth--
		case ",":
			if depth == 1 {
				items++
			}
		}
	}
	if depth != 0 {
		p.giveUp()
	}
	return items
}
