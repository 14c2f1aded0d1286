package ptx

import (
	"iter"
	"strings"
)

// StatementKind is what a statement is.
type StatementKind uint8

// The kinds of statement.
const (
	Instruction StatementKind = iota + 1
	Label
	Open  // A brace opens a scope.
	Close // A brace closes one.
	Declaration
	Location  // The statement is a .loc.
	Prototype // The statement is a label and its .callprototype.
	Other     // The statement is any other directive, with its label if it has one.
)

// Statement is one statement of a function's body.
type Statement struct {
	Kind   StatementKind
	Text   string // The whole statement, with its semicolon.
	Offset int

	// An instruction runs if its predicate is empty or true. A predicate may start with "!".
	Predicate string
	// Op is an opcode with its qualifiers, a directive, or the name of a label or a prototype.
	Op       string
	Operands []string
	// Variables are what a declaration declares, or a prototype's parameters.
	Variables []Variable
	// Place is what a .loc names, and Caller is where that was inlined, if it was.
	Place, Caller Place
}

// Place is a position in the source. File is a key of Module.Files.
type Place struct{ File, Line, Column int32 }

// Body calls visit with each statement of a function, whose braces match. The statement is reused,
// but its slices are not. Any error is an [*Error].
func (m *Module) Body(f *Function, visit func(*Statement)) error {
	b := body{parser: newParser(m.Text[:f.End], f.Start)}
	var s Statement
	for b.more() {
		s = Statement{Offset: b.tok.Offset}
		if b.statement(&s); b.lost == nil {
			s.Text = b.since(s.Offset)
			visit(&s)
		}
	}
	if b.depth != 0 {
		b.giveUp()
	}
	return b.err()
}

type body struct {
	*parser
	depth int
	room  []string // Operands are cut from its end, so that most instructions allocate nothing.
}

func (b *body) statement(s *Statement) {
	switch b.tok.Text {
	case "{":
		b.take()
		s.Kind, b.depth = Open, b.depth+1
	case "}":
		if s.Kind, b.depth = Close, b.depth-1; b.depth < 0 {
			b.giveUp()
		}
		b.take()
	case ".reg", ".param", ".local", ".shared", ".global", ".const":
		s.Kind, s.Variables = Declaration, b.variables(nil, false)
	case ".loc":
		b.location(s)
	case "@":
		b.take()
		negated := b.accept("!")
		if s.Predicate = b.word(); negated {
			s.Predicate = "!" + s.Predicate
		}
		b.instruction(s)
	default:
		if b.tok.Kind == Word {
			b.instruction(s)
		} else {
			b.directive(s)
		}
	}
}

func (b *body) directive(s *Statement) {
	if b.tok.Kind != Directive && b.tok.Text != ";" {
		b.giveUp()
	}
	if s.Kind, s.Op = Other, b.tok.Text; !b.accept(";") {
		b.take()
		b.operands(s)
	}
}

func (b *body) location(s *Statement) {
	place := func() Place { return Place{int32(b.number()), int32(b.number()), int32(b.number())} }
	b.take()
	s.Kind, s.Place = Location, place()
	for b.accept(",") {
		switch b.word() {
		case "inlined_at":
			s.Caller = place()
		case "function_name":
			if b.take(); b.accept("+") {
				b.number()
			}
		default:
			b.giveUp()
		}
	}
}

func (b *body) instruction(s *Statement) {
	start := b.tok.Offset
	if s.Op = b.word(); s.Predicate == "" && b.accept(":") {
		b.labelled(s)
		return
	}
	spaced := false
	for b.tok.Kind == Directive {
		spaced = spaced || b.tok.Offset != b.end
		b.take()
	}
	if s.Kind, s.Op = Instruction, b.since(start); spaced {
		s.Op = squeeze(s.Op)
	}
	b.operands(s)
}

func (b *body) labelled(s *Statement) {
	switch b.tok.Text {
	case ".callprototype":
		b.take()
		s.Kind = Prototype
		start := b.tok.Offset
		b.params()
		s.Operands = []string{b.since(start)} // The results are the one operand.
		b.expect("_")
		s.Variables = b.params()
		b.skipStatement()
	case ".branchtargets", ".calltargets":
		b.directive(s)
	default:
		s.Kind = Label
	}
}

// operands reads up to the semicolon. Each comes out with no space or comment in it.
func (b *body) operands(s *Statement) {
	if cap(b.room) < 16 {
		b.room = make([]string, 0, min(1024, 16+(len(b.lex.text)-b.end)/8))
	}
	list := b.room
	for more := b.tok.Text != ";"; more; more = b.accept(",") {
		start, depth, spaced := b.tok.Offset, 0, false
		for b.more() && b.tok.Text != ";" && (depth > 0 || b.tok.Text != ",") {
			switch b.tok.Text {
			case "[", "{", "(":
				depth++
			case "]", "}", ")":
				depth--
			}
			if depth < 0 {
				b.giveUp()
			}
			spaced = spaced || b.tok.Offset != start && b.tok.Offset != b.end
			b.take()
		}
		operand := b.since(start)
		if depth != 0 || operand == "" {
			b.giveUp()
		}
		if spaced {
			operand = squeeze(operand)
		}
		list = append(list, operand)
	}
	b.expect(";")
	s.Operands, b.room = list[:len(list):len(list)], list[len(list):]
}

func squeeze(text string) string {
	var out strings.Builder
	out.Grow(len(text))
	lex := NewLexer(text)
	for tok := lex.Next(); tok.Kind != End; tok = lex.Next() {
		out.WriteString(tok.Text)
	}
	return out.String()
}

// Names gives the registers, variables and labels that an operand or an initializer mentions.
func Names(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		lex := NewLexer(text)
		for tok := lex.Next(); tok.Kind != End; tok = lex.Next() {
			if tok.Kind == Word && classes[tok.Text[0]] == letter && !yield(tok.Text) {
				return
			}
		}
	}
}

// Items splits an operand that is a list in braces or parentheses. Any other is its own one item.
func Items(operand string) []string {
	switch {
	case len(operand) < 2 || operand[0] != '{' && operand[0] != '(':
		return []string{operand}
	case len(operand) == 2:
		return nil
	}
	return strings.Split(operand[1:len(operand)-1], ",")
}

// Address splits an operand such as "[%rd1+-4]". It is not ok for one of another form.
func Address(operand string) (base string, offset int64, ok bool) {
	inner, opened := strings.CutPrefix(operand, "[")
	inner, closed := strings.CutSuffix(inner, "]")
	n := 0
	for n < len(inner) && classes[inner[n]]&(letter|digit) != 0 {
		n++
	}
	base, rest := inner[:n], inner[n:]
	if ok = rest == ""; !ok && (rest[0] == '+' || rest[0] == '-') {
		offset, ok = Integer(strings.TrimPrefix(rest, "+"))
	}
	return base, offset, ok && opened && closed && base != ""
}
