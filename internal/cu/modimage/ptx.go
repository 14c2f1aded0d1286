package modimage

import (
	"bytes"
	"strconv"
	"strings"
)

// maxParamBytes is far above any device's limit. It keeps offsets from overflowing.
const maxParamBytes = 1 << 24

// paramBaseAlign is how the start of the parameters is aligned on every architecture.
const paramBaseAlign = 16

// A ptxParser follows a module's declarations and skips its code. Once it is
// lost it sees only the end of the text, so every loop stops.
type ptxParser struct {
	lex  lexer
	tok  token // the first one not yet consumed
	lost bool
	img  Image
}

// describePTX lists what normalized PTX declares. It leaves Bytes unset.
func describePTX(text []byte) *Image {
	p := ptxParser{lex: lexer{text: text}, img: Image{Kind: PTX}}
	p.img.MayPrint = bytes.Contains(text, []byte(printSymbol))
	p.take()
	for p.more() {
		p.statement()
	}
	img := p.img
	img.Listed = !p.lost && img.PTXVersion != 0 && len(img.Targets) > 0
	if !img.Listed {
		img.Kernels, img.Globals = nil, nil
	}
	return &img
}

func (p *ptxParser) more() bool { return p.tok.kind != endToken }

func (p *ptxParser) giveUp() { p.lost, p.tok = true, token{} }

func (p *ptxParser) take() token {
	tok := p.tok
	if !p.lost {
		if p.tok = p.lex.next(); p.tok.kind == badToken {
			p.giveUp()
		}
	}
	return tok
}

func (p *ptxParser) accept(text string) bool {
	if !p.tok.is(text) {
		return false
	}
	p.take()
	return true
}

func (p *ptxParser) expect(text string) {
	if !p.accept(text) {
		p.giveUp()
	}
}

func (p *ptxParser) word() string {
	if p.tok.kind != wordToken {
		p.giveUp()
	}
	return string(p.take().text)
}

// number reads an integer literal, which is written as in C.
func (p *ptxParser) number() int64 {
	n, err := strconv.ParseInt(strings.TrimSuffix(p.word(), "U"), 0, 64)
	if err != nil {
		p.giveUp()
		return 0
	}
	return n
}

// skipNested skips a bracketed run.
func (p *ptxParser) skipNested(opening, closing string) {
	p.expect(opening)
	for depth := 1; depth > 0; {
		switch tok := p.take(); {
		case tok.kind == endToken, tok.is(".entry"):
			p.giveUp()
			return
		case tok.is(opening):
			depth++
		case tok.is(closing):
			depth--
		}
	}
}

func (p *ptxParser) skipStatement() {
	for p.more() && !p.tok.is(";") {
		p.take()
	}
	p.expect(";")
}

func (p *ptxParser) statement() {
	extern := p.accept(".extern")
	switch string(p.take().text) {
	case ".visible", ".weak", ".common":
		// The declaration that follows is listed like any other.
	case ".version":
		p.version()
	case ".target":
		p.targets()
	case ".address_size":
		p.number()
	case ".file":
		p.number()
		for p.tok.kind == stringToken {
			p.take()
		}
		for p.accept(",") {
			p.number()
		}
	case ".section":
		for p.tok.kind == directiveToken || p.tok.kind == wordToken {
			p.take()
		}
		p.skipNested("{", "}")
	case ".pragma", ".alias", ".shared", ".local", ".tex":
		p.skipStatement()
	case ".global", ".const":
		if extern {
			p.skipStatement()
		} else {
			p.globals()
		}
	case ".entry":
		p.entry()
	case ".func":
		p.body()
	default:
		p.giveUp()
	}
}

func (p *ptxParser) version() {
	before, after, _ := strings.Cut(p.word(), ".")
	major, errMajor := strconv.ParseUint(before, 10, 16)
	minor, errMinor := strconv.ParseUint(after, 10, 16)
	if errMajor != nil || errMinor != nil || minor > 9 || p.img.PTXVersion != 0 {
		p.giveUp()
		return
	}
	p.img.PTXVersion = int(10*major + minor)
}

// targets keeps the architecture and drops options such as "debug". A later
// .target replaces an earlier one.
func (p *ptxParser) targets() {
	for ok := true; ok; ok = p.accept(",") {
		family, arch, _ := strings.Cut(p.word(), "_")
		if (family == "sm" || family == "compute") && arch != "" {
			p.img.Targets = []string{"compute_" + arch}
		}
	}
}

func (p *ptxParser) entry() {
	kernel := Kernel{Name: p.word()}
	if p.accept("(") && !p.accept(")") {
		end := 0
		for ok := true; ok; ok = p.accept(",") {
			p.expect(".param")
			elem := p.element()
			p.word()
			size, open := p.dimensions(elem.size)
			if open || size == 0 || size > maxParamBytes || elem.align > maxParamBytes || end > maxParamBytes {
				p.giveUp()
				return
			}
			param := Param{Offset: roundUp(end, int(elem.align)), Size: int(size)}
			if elem.align > paramBaseAlign {
				param.Align = int(elem.align)
			}
			kernel.Params, end = append(kernel.Params, param), param.Offset+param.Size
		}
		p.expect(")")
	}
	if p.body() {
		p.img.Kernels = append(p.img.Kernels, kernel)
	}
}

// body skips the rest of a function, and reports whether it was a definition
// rather than a declaration.
func (p *ptxParser) body() bool {
	for p.more() && !p.tok.is(".entry") {
		switch {
		case p.tok.is("{"):
			p.skipNested("{", "}")
			return true
		case p.accept(".pragma"):
			p.skipStatement()
		case p.take().is(";"):
			return false
		}
	}
	p.giveUp()
	return false
}
