package ptx

import (
	"fmt"
	"strconv"
	"strings"
)

// Error is the first place where the text could not be followed. The text may still be good PTX
// of a later version.
type Error struct {
	Offset int
	Near   string
}

func (e *Error) Error() string {
	if e.Near == "" {
		return "the PTX ends early"
	}
	return fmt.Sprintf("the PTX cannot be followed at %.40q", e.Near)
}

// A parser that is lost sees only the end of the text, so every loop stops.
type parser struct {
	lex  Lexer
	tok  Token // The first token that is not yet consumed.
	end  int   // The end of the last one that is.
	lost *Error
}

func newParser(text string, from int) *parser {
	p := &parser{lex: Lexer{text, from}}
	p.take()
	return p
}

func (p *parser) err() error {
	if p.lost == nil {
		return nil
	}
	return p.lost
}

func (p *parser) more() bool { return p.tok.Kind != End }

func (p *parser) giveUp() {
	if p.lost == nil {
		p.lost = &Error{p.tok.Offset, p.tok.Text}
	}
	p.tok = Token{Offset: p.lost.Offset}
}

func (p *parser) take() Token {
	tok := p.tok
	if p.lost == nil {
		if p.end, p.tok = tok.End(), p.lex.Next(); p.tok.Kind == Bad {
			p.giveUp()
		}
	}
	return tok
}

// since gives the text from start to the last consumed token.
func (p *parser) since(start int) string { return p.lex.text[start:max(start, p.end)] }

func (p *parser) accept(text string) bool {
	if p.tok.Text != text {
		return false
	}
	p.take()
	return true
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		p.giveUp()
	}
}

func (p *parser) word() string {
	if p.tok.Kind != Word {
		p.giveUp()
	}
	return p.take().Text
}

func (p *parser) number() int64 {
	n, ok := Integer(p.tok.Text)
	if !ok || n < 0 {
		p.giveUp()
		return 0
	}
	p.take()
	return n
}

// Integer reads a literal that is written as in C. One of 64 bits may come out negative.
func Integer(text string) (n int64, ok bool) {
	digits, negative := strings.CutPrefix(text, "-")
	if digits == "" || classes[digits[0]] != digit {
		return 0, false
	}
	u, err := strconv.ParseUint(strings.TrimSuffix(digits, "U"), 0, 64)
	if negative {
		u = -u
	}
	return int64(u), err == nil
}

// skipNested skips a bracketed run.
func (p *parser) skipNested(opening, closing string) {
	p.expect(opening)
	for depth := 1; depth > 0; p.take() {
		switch p.tok.Text {
		case "", ".entry":
			p.giveUp()
			return
		case opening:
			depth++
		case closing:
			depth--
		}
	}
}

func (p *parser) skipStatement() {
	for p.more() && p.tok.Text != ";" {
		p.take()
	}
	p.expect(";")
}
