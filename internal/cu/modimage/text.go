package modimage

import (
	"bytes"

	"github.com/gpusink/gpusink/internal/cu/ptx"
)

const (
	utf8BOM = "\xef\xbb\xbf"
	blanks  = " \t\r\n\v\f\x00"
)

// parseText handles whatever is neither a cubin nor a fatbin.
func parseText(data []byte) (*Image, *Error) {
	if refusal := sniffEncoding(data); refusal != nil {
		return nil, refusal
	}
	body := data
	for hasPrefix(body, utf8BOM) {
		body = body[len(utf8BOM):]
	}
	body = bytes.TrimRight(body, blanks)
	switch {
	case len(data) == 0:
		return nil, refuse(Empty, "the image is empty")
	case len(body) == 0:
		return nil, refuse(Empty, "the image is empty but for white space, NULs or a byte-order mark")
	}
	if refusal := sniffSignature(body); refusal != nil {
		return nil, refusal
	}
	text := normalize(body)
	switch kind, refusal := sniffLanguage(text, body); {
	case refusal != nil:
		return nil, refusal
	case kind != PTX:
		return opaque(kind, data), nil
	}
	if at := bytes.IndexByte(text, 0); at >= 0 {
		line := 1 + bytes.Count(text[:at], []byte("\n"))
		return nil, refuse(Unrecognized, "the PTX has a NUL byte on line %d, and the driver would ignore all that follows it", line)
	}
	img := describePTX(text)
	img.Bytes = append(text, 0)
	return img, nil
}

// normalize copies text, ends every line with LF, and blanks the bytes that the
// driver refuses although they mean nothing: those in comments and file names.
// The copy has room for a final NUL.
func normalize(text []byte) []byte {
	out := alignedBuffer(len(text) + 2)
	for i, c := range text {
		switch {
		case c != '\r':
			out = append(out, c)
		case i+1 == len(text) || text[i+1] != '\n':
			out = append(out, '\n')
		}
	}

	inFile := false // within a .file directive
	for lex := ptx.NewLexer(string(out)); ; {
		switch tok := lex.Scan(); tok.Kind {
		case ptx.End:
			// Blanking may have left new white space at the end.
			return append(out[:len(bytes.TrimRight(out, blanks))], '\n')
		case ptx.Comment:
			blank(out[tok.Offset:tok.End()])
		case ptx.String:
			if inFile {
				blank(out[tok.Offset:tok.End()])
			}
		case ptx.Directive:
			inFile = tok.Text == ".file"
		}
	}
}

func blank(text []byte) {
	for i, c := range text {
		if c >= 0x80 {
			text[i] = ' '
		}
	}
}
