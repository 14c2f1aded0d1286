package check

import (
	"cmp"
	"fmt"
	"log/slog"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// widest bounds a width and a precision, so that a message stays short.
const widest = 150

var conversionSyntax = regexp.MustCompile(`%%|%([-+ #0']*)(\*|\d{0,3})(\.\*|\.\d{0,3})?(hh|h|ll|l|z|j|t|L)?([diuoxXcfFeEgGaAps])`)

// conversion is one of printf's, such as %-8.3f.
type conversion struct {
	flags, length, verb string
	width, precision    int // The precision is negative if there is none.
}

// Message is the format with its values filled in, as C's printf would. Where C would print
// nonsense, a value is printed as the kind that it is. One that the format has no place for follows it.
func (r Record) Message() string {
	left := r.Values
	take := func() (v slog.Value) {
		v, left = left[0], left[1:]
		return v
	}
	number := func(text string) int {
		if text == "*" {
			text = take().String()
		}
		n, _ := strconv.Atoi(text) // It is 0 for no digits, and for a fraction.
		return max(-widest, min(n, widest))
	}
	text := conversionSyntax.ReplaceAllStringFunc(r.Format, func(spec string) string {
		if spec == "%%" {
			return "%"
		}
		if len(left) <= strings.Count(spec, "*") {
			return spec
		}
		parts := conversionSyntax.FindStringSubmatch(spec)
		c := conversion{flags: parts[1], width: number(parts[2]), precision: -1, length: parts[4], verb: parts[5]}
		if parts[3] != "" {
			c.precision = number(parts[3][1:])
		}
		if c.width < 0 {
			c.flags, c.width = c.flags+"-", -c.width
		}
		return c.format(take())
	})
	text = strings.TrimRight(text, "\r\n")
	for _, v := range left {
		text += " " + v.String()
	}
	return text
}

func (c conversion) has(flag string) bool { return strings.Contains(c.flags, flag) }

func (c conversion) format(v slog.Value) string {
	isFloat := v.Kind() == slog.KindFloat64
	var text string
	switch {
	case isFloat != strings.Contains("fFeEgGaA", c.verb), c.verb == "s":
		return c.pad("", v.String(), false)
	case isFloat:
		text = c.float(v.Float64())
	case v.Kind() == slog.KindInt64:
		text = c.integer(uint64(v.Int64()), true)
	default:
		text = c.integer(v.Uint64(), false)
	}
	if strings.Contains("XFEGA", c.verb) {
		return strings.ToUpper(text)
	}
	return text
}

// pad puts zeros, if they are allowed and asked for, between the prefix and the digits.
func (c conversion) pad(prefix, digits string, zeros bool) string {
	n := max(0, c.width-len(prefix)-len(digits))
	switch {
	case c.has("-"):
		return prefix + digits + strings.Repeat(" ", n)
	case zeros && c.has("0"):
		return prefix + strings.Repeat("0", n) + digits
	}
	return strings.Repeat(" ", n) + prefix + digits
}

func (c conversion) sign(negative bool) string {
	switch {
	case negative:
		return "-"
	case c.has("+"):
		return "+"
	case c.has(" "):
		return " "
	}
	return ""
}

// narrow reads an integer as the type that the conversion names. A record does not say how wide a
// value was, so one that cannot have been of 32 bits is kept whole.
func (c conversion) narrow(bits uint64, signed bool) (magnitude uint64, negative bool) {
	size := map[string]int{"hh": 8, "h": 16, "": 32}[c.length]
	wantsSign := c.verb == "d" || c.verb == "i"
	switch fits := bits <= math.MaxUint32 && !signed || int64(bits) == int64(int32(bits)) && signed; {
	case size == 0 || c.verb == "p":
	case !fits:
		wantsSign = signed && (wantsSign || c.verb == "u")
	case wantsSign:
		bits = uint64(int64(bits) << (64 - size) >> (64 - size))
	default:
		bits &= 1<<size - 1
	}
	if wantsSign && int64(bits) < 0 {
		return -bits, true
	}
	return bits, false
}

func (c conversion) integer(bits uint64, signed bool) string {
	switch {
	case c.verb == "c" && c.length == "l":
		return c.pad("", string(rune(bits)), false)
	case c.verb == "c":
		return c.pad("", string([]byte{byte(bits)}), false)
	case c.verb == "p" && bits == 0:
		return c.pad("", "(nil)", false)
	}
	n, negative := c.narrow(bits, signed)
	base, prefix := cmp.Or(map[string]int{"o": 8, "x": 16, "X": 16, "p": 16}[c.verb], 10), ""
	digits := strconv.FormatUint(n, base)
	if c.precision >= 0 {
		digits = strings.TrimPrefix(digits, "0")
		digits = strings.Repeat("0", max(0, c.precision-len(digits))) + digits
	}
	switch {
	case negative, c.verb == "d", c.verb == "i":
		prefix = c.sign(negative)
	case base == 16 && n != 0 && c.has("#"), c.verb == "p":
		prefix = "0x"
	case base == 8 && c.has("#") && !strings.HasPrefix(digits, "0"):
		digits = "0" + digits
	}
	return c.pad(prefix, digits, c.precision < 0)
}

func (c conversion) float(x float64) string {
	prefix, verb, precision := c.sign(math.Signbit(x)), strings.ToLower(c.verb), c.precision
	if x = math.Abs(x); precision < 0 {
		precision = 6
	}
	var text string
	switch {
	case math.IsNaN(x):
		return c.pad(prefix, "nan", false)
	case math.IsInf(x, 0):
		return c.pad(prefix, "inf", false)
	case verb == "a":
		prefix, text = prefix+"0x", hexFloat(x, c.precision)
	case verb == "g":
		precision = max(precision, 1) - 1
		text = strconv.FormatFloat(x, 'e', precision, 64)
		if exponent, _ := strconv.Atoi(text[strings.Index(text, "e")+1:]); -4 <= exponent && exponent <= precision {
			text = strconv.FormatFloat(x, 'f', precision-exponent, 64)
		}
	default:
		text = strconv.FormatFloat(x, verb[0], precision, 64)
	}
	end := len(text)
	if i := strings.LastIndexAny(text, "ep"); i >= 0 {
		end = i
	}
	whole, fraction, _ := strings.Cut(text[:end], ".")
	if verb == "g" && !c.has("#") || verb == "a" && c.precision < 0 {
		fraction = strings.TrimRight(fraction, "0")
	}
	if fraction != "" || c.has("#") {
		whole += "."
	}
	return c.pad(prefix, whole+fraction+text[end:], true)
}

// hexFloat keeps the exponent that x is stored with, as C does and strconv does not.
func hexFloat(x float64, precision int) string {
	const digits = 13
	exponent := max(math.Ilogb(x), -1022)
	if x == 0 {
		exponent = 0
	}
	if precision < 0 {
		precision = digits
	}
	kept := min(precision, digits)
	text := fmt.Sprintf("%0*x", kept+1, uint64(math.RoundToEven(math.Ldexp(x, 4*kept-exponent))))
	return fmt.Sprintf("%s.%s%sp%+d", text[:1], text[1:], strings.Repeat("0", precision-kept), exponent)
}
