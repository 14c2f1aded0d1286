package ptx

import "strings"

// TokenKind is what a token is.
type TokenKind uint8

// The kinds of token.
const (
	End       TokenKind = iota
	Word                // A word is a name or a number.
	Directive           // A directive is a word after a dot.
	String
	Comment
	Symbol // A symbol is one other ASCII byte.
	Bad    // A byte outside ASCII is bad, as is a string or comment that never ends.
)

// Token is a piece of the text, which starts at Offset.
type Token struct {
	Kind   TokenKind
	Text   string
	Offset int
}

// End is the offset just behind the token.
func (t Token) End() int { return t.Offset + len(t.Text) }

// Lexer splits text whose lines end in LF.
type Lexer struct {
	text string
	pos  int
}

// NewLexer starts at the beginning of text.
func NewLexer(text string) Lexer { return Lexer{text: text} }

// Next gives the next token that is not a comment.
func (l *Lexer) Next() Token {
	for {
		if tok := l.Scan(); tok.Kind != Comment {
			return tok
		}
	}
}

// Peek gives what Next will.
func (l *Lexer) Peek() Token {
	ahead := *l
	return ahead.Next()
}

// Scan gives the next token of any kind.
func (l *Lexer) Scan() Token {
	l.skip(space)
	start := l.pos
	kind := l.advance()
	return Token{kind, l.text[start:l.pos], start}
}

func (l *Lexer) advance() TokenKind {
	rest := l.text[l.pos:]
	if rest == "" {
		return End
	}
	l.pos++
	switch c := rest[0]; {
	case classes[c]&digit != 0:
		l.skip(letter | digit | dot)
		return Word
	case classes[c]&letter != 0:
		l.skip(letter | digit)
		return Word
	case c == '.':
		// A qualifier may have parts, as in .shared::cta.
		for l.skip(letter | digit); strings.HasPrefix(l.text[l.pos:], "::"); l.skip(letter | digit) {
			l.pos += 2
		}
		return Directive
	case c == '"':
		// ptxas knows no escapes, which is what lets a Windows path end in a backslash.
		if l.skipTo("\"\n"); !strings.HasPrefix(l.text[l.pos:], `"`) {
			return Bad
		}
		l.pos++
		return String
	case strings.HasPrefix(rest, "//"):
		l.skipTo("\n")
		return Comment
	case strings.HasPrefix(rest, "/*"):
		length := strings.Index(rest[2:], "*/")
		if length < 0 {
			l.pos = len(l.text)
			return Bad
		}
		l.pos += length + 3
		return Comment
	case c >= 0x80:
		return Bad
	}
	return Symbol
}

func (l *Lexer) skip(class uint8) {
	text, pos := l.text, l.pos
	for pos < len(text) && classes[text[pos]]&class != 0 {
		pos++
	}
	l.pos = pos
}

func (l *Lexer) skipTo(anyOf string) {
	if n := strings.IndexAny(l.text[l.pos:], anyOf); n >= 0 {
		l.pos += n
	} else {
		l.pos = len(l.text)
	}
}

const (
	space = 1 << iota
	letter
	digit
	dot
)

var classes = func() (all [256]uint8) {
	for class, members := range map[uint8]string{
		space: " \t\n\v\f\r", digit: "0123456789", dot: ".",
		letter: "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_$%",
	} {
		for _, c := range members {
			all[c] = class
		}
	}
	return all
}()
