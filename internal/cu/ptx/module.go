// Package ptx reads PTX. It follows the text's structure and leaves its meaning to others, so it
// reads instructions that it has never heard of. All of it takes time in proportion to the text.
package ptx

import (
	"strconv"
	"strings"
)

// Module is what a text declares. Its strings are views of that text.
type Module struct {
	Text        string
	Version     int    // The ISA's version, as 10*major + minor.
	VersionText Token  // The number behind .version.
	Target      string // The architecture, such as "90a".
	AddressSize int
	Files       map[int]string
	Variables   []Variable
	Functions   []Function        // A function that is declared before it is defined is here twice.
	Aliases     map[string]string // The function that each alias stands for.
}

// Function is a kernel or a device function.
type Function struct {
	Name            string
	Kernel, Defined bool
	Results, Params []Variable
	Directives      string // What stands between the parameters and the body, such as ".maxntid 128".
	Start, End      int    // The body lies between these offsets, without its braces.
}

// Parse follows a module's declarations, and skips its code, which [Module.Body] reads. With an
// [*Error] it gives what came before the error.
func Parse(text string) (*Module, error) {
	m := &Module{Text: text, Files: map[int]string{}, Aliases: map[string]string{}}
	p := newParser(text, 0)
	for p.more() {
		p.declaration(m)
	}
	if m.Version == 0 || m.Target == "" {
		p.giveUp()
	}
	return m, p.err()
}

// Arch is the number in the target.
func (m *Module) Arch() int {
	n, _ := strconv.Atoi(strings.TrimRight(m.Target, "af")) // An odd target counts as the oldest.
	return n
}

func (p *parser) declaration(m *Module) {
	extern := p.accept(".extern")
	switch p.tok.Text {
	case ".visible", ".weak", ".common":
		p.take()
	case ".version":
		p.version(m)
	case ".target":
		// Options such as "debug" are dropped, and a later .target replaces an earlier one.
		for more := p.accept(".target"); more; more = p.accept(",") {
			if family, arch, _ := strings.Cut(p.word(), "_"); (family == "sm" || family == "compute") && arch != "" {
				m.Target = arch
			}
		}
	case ".address_size":
		p.take()
		m.AddressSize = int(p.number())
	case ".file":
		p.file(m)
	case ".section":
		for p.tok.Kind == Directive || p.tok.Kind == Word {
			p.take()
		}
		p.skipNested("{", "}")
	case ".alias":
		p.take()
		alias := p.word()
		p.expect(",")
		m.Aliases[alias] = p.word()
		p.expect(";")
	case ".pragma", ".tex":
		p.skipStatement()
	case ".global", ".const", ".shared", ".local":
		m.Variables = p.variables(m.Variables, extern)
	case ".entry", ".func":
		m.Functions = append(m.Functions, p.function())
	default:
		p.giveUp()
	}
}

func (p *parser) version(m *Module) {
	p.take()
	before, after, _ := strings.Cut(p.tok.Text, ".")
	major, errMajor := strconv.ParseUint(before, 10, 16)
	minor, errMinor := strconv.ParseUint(after, 10, 16)
	if errMajor != nil || errMinor != nil || minor > 9 || m.Version != 0 {
		p.giveUp()
		return
	}
	m.Version, m.VersionText = int(10*major+minor), p.take()
}

func (p *parser) file(m *Module) {
	p.take()
	index := int(p.number())
	for p.tok.Kind == String { // A folder may come first.
		m.Files[index] = strings.Trim(p.take().Text, `"`)
	}
	for p.accept(",") {
		p.number()
	}
}

func (p *parser) function() Function {
	f := Function{Kernel: p.take().Text == ".entry"}
	if p.accept(".attribute") {
		p.skipNested("(", ")")
	}
	if !f.Kernel {
		f.Results = p.params()
	}
	f.Name = p.word()
	f.Params = p.params()
	for start := p.tok.Offset; p.more() && p.tok.Text != ".entry"; {
		switch f.Directives = p.since(start); p.tok.Text {
		case "{":
			f.Start = p.tok.End()
			p.skipNested("{", "}")
			f.Defined, f.End = true, p.end-1
			return f
		case ".pragma":
			p.skipStatement()
		case ";":
			p.take()
			return f
		default:
			p.take()
		}
	}
	p.giveUp()
	return f
}

// params reads a list in parentheses, if there is one.
func (p *parser) params() (list []Variable) {
	if !p.accept("(") || p.accept(")") {
		return nil
	}
	for more := true; more; more = p.accept(",") {
		start := p.tok.Offset
		if p.tok.Text != ".param" && p.tok.Text != ".reg" {
			p.giveUp()
		}
		v := p.named(p.element())
		v.Text = p.since(start)
		list = append(list, v)
	}
	p.expect(")")
	return list
}
