package modimage

import "bytes"

type tokenKind int

const (
	endToken       tokenKind = iota
	wordToken                // a name or a number
	directiveToken           // a word after a dot
	stringToken
	commentToken
	symbolToken // one other ASCII byte
	badToken    // a byte outside ASCII, or a string or comment that never ends
)

// A token's text is a view of the lexer's.
type token struct {
	kind tokenKind
	text []byte
}

func (t token) is(text string) bool { return string(t.text) == text }

// A lexer splits PTX whose lines end in LF.
type lexer struct {
	text []byte
	pos  int
}

// next returns the next token that is not a comment.
func (l *lexer) next() token {
	for {
		if tok := l.scan(); tok.kind != commentToken {
			return tok
		}
	}
}

func (l *lexer) peek() token {
	ahead := *l
	return ahead.next()
}

func (l *lexer) scan() token {
	l.skip(isSpace)
	start := l.pos
	kind := l.advance()
	return token{kind, l.text[start:l.pos]}
}

func (l *lexer) advance() tokenKind {
	rest := l.text[l.pos:]
	if len(rest) == 0 {
		return endToken
	}
	l.pos++
	switch c := rest[0]; {
	case isDigit(c):
		l.skip(func(c byte) bool { return isWord(c) || c == '.' })
		return wordToken
	case isWord(c):
		l.skip(isWord)
		return wordToken
	case c == '.':
		l.skip(isWord)
		return directiveToken
	case c == '"':
		return l.finishString()
	case hasPrefix(rest, "//"):
		l.skipLine()
		return commentToken
	case hasPrefix(rest, "/*"):
		length := bytes.Index(rest[2:], []byte("*/"))
		if length < 0 {
			l.pos = len(l.text)
			return badToken
		}
		l.pos += length + 3
		return commentToken
	case c >= 0x80:
		return badToken
	}
	return symbolToken
}

// finishString ends a string at the next quote: ptxas knows no escapes, which
// is what lets a Windows path end in a backslash.
func (l *lexer) finishString() tokenKind {
	l.skip(func(c byte) bool { return c != '"' && c != '\n' })
	if !hasPrefix(l.text[l.pos:], `"`) {
		return badToken
	}
	l.pos++
	return stringToken
}

func (l *lexer) skipLine() {
	l.skip(func(c byte) bool { return c != '\n' })
}

func (l *lexer) skip(match func(byte) bool) {
	for l.pos < len(l.text) && match(l.text[l.pos]) {
		l.pos++
	}
}

func isSpace(c byte) bool { return c == ' ' || c >= '\t' && c <= '\r' }
func isDigit(c byte) bool { return c >= '0' && c <= '9' }

func isWord(c byte) bool {
	return isDigit(c) || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c == '_' || c == '$' || c == '%'
}
