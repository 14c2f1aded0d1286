package modimage

import "strings"

// Demangle returns the plain name of a function from its Itanium C++ symbol,
// without namespaces, template arguments or parameters: "saxpy" for
// "_Z5saxpyifPKfPf". It returns "" for any other symbol.
func Demangle(symbol string) string {
	rest, mangled := strings.CutPrefix(symbol, "_Z")
	if !mangled {
		return ""
	}
	rest, nested := strings.CutPrefix(rest, "N")
	rest = strings.TrimPrefix(rest, "St") // std::
	for {
		name, after := sourceName(strings.TrimPrefix(rest, "L")) // L is "static"
		if name == "" || !nested {
			return name
		}
		rest = after
		for strings.HasPrefix(rest, "B") { // an ABI tag
			_, rest = sourceName(rest[1:])
		}
		// A kernel cannot be a class's member, and a namespace cannot be a
		// template, so template arguments come only after the last name.
		if strings.HasPrefix(rest, "E") || strings.HasPrefix(rest, "I") {
			return name
		}
	}
}

// sourceName splits off a name that follows its length, or returns "".
func sourceName(s string) (name, rest string) {
	length, i := 0, 0
	for ; i < len(s) && s[i] >= '0' && s[i] <= '9' && length <= len(s); i++ {
		length = 10*length + int(s[i]-'0')
	}
	if length > len(s)-i {
		return "", ""
	}
	return s[i : i+length], s[i+length:]
}
