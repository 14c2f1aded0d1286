package coredump

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/internal/report"
)

// Place says where the fault was, as far as that is known: "at attention.cu:37, block 3,
// warp 1". It is one line of bounded length, and empty if nothing is known.
func (f *Fault) Place() string {
	var parts []string
	if code := f.code(); code != "" {
		parts = append(parts, code)
	}
	var grid, block Dim
	if f.Launch != nil {
		grid, block = f.Launch.Grid, f.Launch.Block
	}
	if f.Block != nil && f.Doubtful {
		parts = append(parts, "probably block "+f.Block.within(grid))
	} else if f.Block != nil {
		parts = append(parts, "block "+f.Block.within(grid))
	}
	if f.Warp != nil {
		parts = append(parts, fmt.Sprint("warp ", *f.Warp))
	}
	if f.Thread != nil {
		parts = append(parts, "thread "+f.Thread.within(block))
	}
	if f.Warps > 1 {
		parts = append(parts, "and "+report.Count(f.Warps-1, "more warp"))
	}
	return strings.Join(parts, ", ")
}

func (f *Fault) code() string {
	var text string
	switch {
	case f.Source.Line != 0:
		text = "at " + f.Source.String()
		if f.InlinedAt.Line != 0 && f.InlinedAt != f.Source {
			text += " (inlined at " + f.InlinedAt.String() + ")"
		}
	case f.Offset != nil:
		text = fmt.Sprintf("at offset %#x", *f.Offset)
	default:
		return ""
	}
	if f.Function != "" {
		text += " in function " + Name(f.Function)
	}
	return text
}

// Advice says how to get the source line, if that is why Place has none.
func (f *Fault) Advice() string {
	if f.NoLineInfo {
		return "for the source line, compile the kernel with -lineinfo"
	}
	return ""
}

// String gives "attention.cu:37". The path may be a Windows one on any system.
func (s Source) String() string {
	return fmt.Sprintf("%s:%d", report.Short(s.File[strings.LastIndexAny(s.File, `/\`)+1:]), s.Line)
}

// Name quotes a symbol and bounds its length. A C++ symbol follows its plain name.
func Name(symbol string) string {
	if plain := modimage.Demangle(symbol); plain != "" {
		return fmt.Sprintf("%s (%s)", quote(plain), report.Short(symbol))
	}
	return quote(symbol)
}

// quote bounds the text once it is escaped, since that can make it four times as long.
func quote(text string) string { return report.Short(strconv.Quote(text)) }

// within prints an index as one number, unless it or the size that it counts in needs three.
func (d Dim) within(size Dim) string {
	if d.Y == 0 && d.Z == 0 && size.Y <= 1 && size.Z <= 1 {
		return fmt.Sprint(d.X)
	}
	return fmt.Sprintf("(%d, %d, %d)", d.X, d.Y, d.Z)
}

// Shape gives "4 blocks of 128 threads", or "2x3x2 blocks of 32x4 threads".
func (l *Launch) Shape() string { return l.Grid.count("block") + " of " + l.Block.count("thread") }

func (d Dim) count(noun string) string {
	switch {
	case d.Z != 1:
		return fmt.Sprintf("%dx%dx%d %ss", d.X, d.Y, d.Z, noun)
	case d.Y != 1:
		return fmt.Sprintf("%dx%d %ss", d.X, d.Y, noun)
	}
	return report.Count(int(d.X), noun)
}

// Arguments lists the launch's arguments on one line of bounded length: by value, or
// else only by size, since values can be users' data.
func (l *Launch) Arguments(values bool) string {
	const most = 24
	show := Value
	if !values {
		show = func(argument []byte) string { return report.Size(int64(len(argument))) }
	}
	switch {
	case l.Params == nil:
		return "not in the dump"
	case len(l.Params) == 0:
		return "none"
	case l.Layout == nil && values:
		return "together, " + hexBytes(l.Params)
	case l.Layout == nil:
		return "together, " + show(l.Params)
	}
	var shown []string
	for _, p := range l.Layout[:min(len(l.Layout), most)] {
		shown = append(shown, show(l.Params[p.Offset:][:p.Size]))
	}
	if more := len(l.Layout) - most; more > 0 {
		shown = append(shown, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(shown, ", ")
}

// Value prints one argument. A dump has its size and not its type, so what is small enough
// to be a count is in decimal, and what may be an address or a float is in hexadecimal.
func Value(argument []byte) string {
	switch r := record(argument); len(r) {
	case 1:
		return fmt.Sprint(r[0])
	case 2:
		return fmt.Sprint(int16(r.u16(0)))
	case 4:
		if n := int32(r.u32(0)); -1<<22 <= n && n < 1<<28 {
			return fmt.Sprint(n)
		}
		return fmt.Sprintf("%#x (%g as a float)", r.u32(0), math.Float32frombits(r.u32(0)))
	case 8:
		if n := int64(r.u64(0)); -1<<44 <= n && n < 1<<44 {
			return fmt.Sprint(n)
		}
		return fmt.Sprintf("%#x", r.u64(0))
	}
	return hexBytes(argument)
}

func hexBytes(data []byte) string {
	const most = 32
	if len(data) > most {
		return fmt.Sprintf("%s {%x...}", report.Size(int64(len(data))), data[:most])
	}
	return fmt.Sprintf("%s {%x}", report.Size(int64(len(data))), data)
}
