package modimage

import (
	"bytes"
	"slices"
	"unicode/utf8"

	"github.com/gpusink/gpusink/internal/cu/ptx"
)

// sniffLength is how much of an image is looked at to guess its encoding.
const sniffLength = 256

// sniffEncoding refuses UTF-16 and UTF-32.
func sniffEncoding(data []byte) *Error {
	encodings := []struct {
		name, bom  string
		width, low int // low is where a unit keeps an ASCII letter
	}{
		{"UTF-32LE", "\xff\xfe\x00\x00", 4, 0}, // before UTF-16LE, whose mark starts the same
		{"UTF-32BE", "\x00\x00\xfe\xff", 4, 3},
		{"UTF-16LE", "\xff\xfe", 2, 0},
		{"UTF-16BE", "\xfe\xff", 2, 1},
	}
	for _, enc := range encodings {
		if rest, marked := bytes.CutPrefix(data, []byte(enc.bom)); marked {
			if len(bytes.TrimRight(rest, blanks)) == 0 {
				return refuse(Empty, "the image is empty but for a %s byte-order mark", enc.name)
			}
			return refuse(UTF16, "the image is text in %s", enc.name)
		}
	}
	for _, enc := range encodings {
		if looksWide(data, enc.width, enc.low) && len(bytes.TrimRight(data, blanks)) > 0 {
			return refuse(UTF16, "the image is text in %s, with no byte-order mark", enc.name)
		}
	}
	return nil
}

// looksWide reports whether data starts with ASCII in units of the given width.
// Half of the units are enough, as a heading comment may be in any script.
func looksWide(data []byte, width, low int) bool {
	head := data[:min(len(data), sniffLength)]
	units, ascii := len(head)/width, 0
	for i := range units {
		unit := head[i*width : (i+1)*width]
		if isText(unit[low]) && bytes.Count(unit, []byte{0}) == width-1 {
			ascii++
		}
	}
	return ascii >= 2 && 2*ascii > units || ascii >= 16
}

func isText(c byte) bool {
	return c >= ' ' && c <= '~' || c >= '\t' && c <= '\r'
}

// sniffSignature refuses files that name their own format.
func sniffSignature(data []byte) *Error {
	if hasPrefix(data, "version https://git-lfs.github.com/spec/") || hasPrefix(data, "version https://hawser.github.com/spec/") {
		return refuse(LFSPointer, "the image is a Git LFS pointer, not the file that it stands for")
	}
	for _, format := range []struct{ magic, name string }{
		{"\x1f\x8b", "a gzip file"},
		{"PK\x03\x04", "a zip archive"},
		{"\x28\xb5\x2f\xfd", "a zstd file"},
		{"\xfd7zXZ", "an xz file"},
		{"BZh", "a bzip2 file"},
		{"!<arch>\n", "a static library"},
		{"BC\xc0\xde", "LLVM bitcode"},
		{"\xed\x43\x4e\x7f", "NVVM IR for link-time optimization"},
		{"; ModuleID", "LLVM IR"},
		{"\x03\x02\x23\x07", "SPIR-V"},
		{"__CLANG_OFFLOAD_BUNDLE__", "a Clang offload bundle"},
		{"MZ", "a Windows program or DLL"},
		{"\xcf\xfa\xed\xfe", "a Mach-O file"},
		{"\x89PNG", "a PNG picture"},
		{"\x93NUMPY", "a NumPy array"},
		{"\xb1\x43\x62\x46", "a host program's pointer to a fatbin"},
	} {
		if hasPrefix(data, format.magic) {
			return looksLike(format.name)
		}
	}
	head := bytes.ToLower(bytes.TrimLeft(data[:min(len(data), sniffLength)], blanks))
	switch {
	case hasPrefix(head, "<!doctype html"), hasPrefix(head, "<html"):
		return looksLike("an HTML page")
	case hasPrefix(head, "<?xml"):
		return looksLike("XML")
	}
	return nil
}

func looksLike(what string) *Error {
	return refuse(Unrecognized, "the image looks like %s, not PTX, a cubin or a fatbin", what)
}

// looksBinary reports whether data starts with control bytes that no text has. A NUL
// is not one of them: it is what a tool leaves between texts.
func looksBinary(data []byte) bool {
	return slices.ContainsFunc(data[:min(len(data), sniffLength)], func(c byte) bool { return c != 0 && c < utf8.RuneSelf && !isText(c) })
}

// sniffLanguage refuses normalized text unless it is meant as PTX, however
// faulty: the JIT explains a mistake better than a guess made here would. What is
// not text at all is left for the driver to judge.
func sniffLanguage(text, original []byte) (Kind, *Error) {
	lex := ptx.NewLexer(string(text))
	first := lex.Next()
	if first.Text == ".version" {
		return PTX, nil
	}
	if looksBinary(original) {
		return Other, nil
	}
	meant, c := false, false
	for tok := first; tok.Kind != ptx.End; tok = lex.Next() {
		switch tok.Text {
		case "__global__", "__device__", "__constant__", "__shared__", "threadIdx", "blockIdx":
			return 0, refuse(Source, "the image is CUDA C source (it uses %s), not PTX", tok.Text)
		case "#":
			c = c || lex.Peek().Text == "include"
		case "extern":
			c = c || lex.Peek().Text == `"C"`
		case ".version", ".target", ".address_size", ".entry", ".func":
			// In C these are fields, joined to what precedes them.
			meant = meant || tok.Offset == 0 || text[tok.Offset-1] <= ' '
		}
	}
	head := original[:min(len(original), 24)]
	switch {
	case meant:
		return PTX, nil
	case c:
		return 0, refuse(Source, "the image is C or CUDA C source, not PTX")
	case first.Kind == ptx.End:
		return 0, refuse(Unrecognized, "the image has nothing but comments")
	case len(original) < sniffLength && !bytes.ContainsAny(original, "\r\n") && hasModuleSuffix(original):
		return 0, refuse(Unrecognized, "the image is the file name %q, not that file's contents", original)
	case utf8.Valid(original) && bytes.IndexByte(original, 0) < 0:
		return 0, refuse(Unrecognized, "the image is text that starts %q, not PTX, which starts with .version", head)
	}
	return Other, nil
}

func hasModuleSuffix(name []byte) bool {
	for _, suffix := range []string{".ptx", ".cubin", ".fatbin", ".cu"} {
		if bytes.HasSuffix(name, []byte(suffix)) {
			return true
		}
	}
	return false
}
