package check

import (
	"fmt"
	"log/slog"
	"regexp"
	"strings"
)

// conversion matches one of printf's. A width or a precision of over two digits is not taken
// for one, so that a message stays short.
var conversion = regexp.MustCompile(`%%|%([-+ #0]{0,5}\d{0,2})(\.\d{0,2})?(?:hh|h|ll|l|z|j|t|L)?([diuoxXcfFeEgGps])`)

// Message is the format with its values filled in. A value is printed as the kind that it is,
// whatever the format says, and one that the format has no place for follows it.
func (r Record) Message() string {
	left := r.Values
	text := conversion.ReplaceAllStringFunc(r.Format, func(spec string) string {
		if spec == "%%" {
			return "%"
		}
		if len(left) == 0 {
			return spec
		}
		v, parts := left[0], conversion.FindStringSubmatch(spec)
		left = left[1:]
		return convert(parts[1], parts[2], parts[3], v)
	})
	text = strings.TrimRight(text, "\r\n")
	for _, v := range left {
		text += " " + v.String()
	}
	return text
}

func convert(flags, precision, verb string, v slog.Value) string {
	isFloat := v.Kind() == slog.KindFloat64
	switch {
	case isFloat != strings.Contains("fFeEgG", verb), verb == "s", verb == "c":
		return v.String()
	case isFloat && precision == "":
		precision = ".6"
	case verb == "i", verb == "u":
		verb = "d"
	case verb == "p":
		flags, verb = "#"+flags, "x"
	}
	return fmt.Sprintf("%"+flags+precision+verb, v.Any())
}
