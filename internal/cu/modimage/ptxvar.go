package modimage

import "math"

// An element is a variable's type without its array dimensions. Textures,
// samplers and surfaces have no size.
type element struct{ size, align int64 }

var scalarSizes = map[string]int64{
	".b8": 1, ".u8": 1, ".s8": 1,
	".b16": 2, ".u16": 2, ".s16": 2, ".f16": 2, ".bf16": 2,
	".b32": 4, ".u32": 4, ".s32": 4, ".f32": 4, ".f16x2": 4, ".bf16x2": 4,
	".b64": 8, ".u64": 8, ".s64": 8, ".f64": 8,
	".b128":   16,
	".texref": 0, ".samplerref": 0, ".surfref": 0,
}

var vectorLengths = map[string]int64{".v2": 2, ".v4": 4, ".v8": 8}

// element reads the directives between a state space and a variable's name.
func (p *ptxParser) element() element {
	var scalar, align int64
	lanes, typed, pointer := int64(1), false, false
	for p.tok.kind == directiveToken {
		switch name := string(p.take().text); name {
		case ".align":
			// After .ptr it is the alignment of what is pointed to.
			if n := p.number(); !pointer {
				align = max(align, n)
			}
		case ".ptr":
			pointer = true
		case ".global", ".const", ".shared", ".local":
			if !pointer {
				p.giveUp()
			}
		case ".attribute":
			p.skipNested("(", ")")
		default:
			if n, ok := vectorLengths[name]; ok {
				lanes = n
			} else if scalar, typed = scalarSizes[name]; !typed {
				p.giveUp()
			}
		}
	}
	if !typed {
		p.giveUp()
	}
	return element{size: scalar * lanes, align: max(align, scalar*lanes)}
}

// dimensions multiplies size by any array dimensions. If the first is left for
// the initializer to give, open is true and the result is the size of one row.
func (p *ptxParser) dimensions(size int64) (total int64, open bool) {
	for first := true; p.accept("["); first = false {
		if first && p.accept("]") {
			open = true
			continue
		}
		size = p.multiply(size, p.number())
		p.expect("]")
	}
	return size, open
}

func (p *ptxParser) multiply(a, b int64) int64 {
	if b != 0 && a > math.MaxInt64/b {
		p.giveUp()
		return 0
	}
	return a * b
}

// globals reads the variables of one .global or .const statement.
func (p *ptxParser) globals() {
	elem := p.element()
	for ok := true; ok; ok = p.accept(",") {
		name := p.word()
		size, open := p.dimensions(elem.size)
		var rows int64
		if p.accept("=") {
			rows = p.initializer()
		}
		if open {
			size = p.multiply(size, rows)
		}
		if elem.size != 0 {
			p.img.Globals = append(p.img.Globals, Global{Name: name, Size: size})
		}
	}
	p.expect(";")
}

// initializer skips a value and returns how many items its outer list has.
func (p *ptxParser) initializer() int64 {
	items, depth := int64(1), 0
	for p.more() && !p.tok.is(";") && (depth > 0 || !p.tok.is(",")) {
		switch string(p.take().text) {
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
