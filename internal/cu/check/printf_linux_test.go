package check

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
)

// The functions give C's answer for a format that takes a width, a precision and one value.
const printfSource = `
#include <stdio.h>
#include <string.h>
static char text[1024];
char *small(char *f, int w, int p, int v) { snprintf(text, sizeof text, f, w, p, v); return text; }
char *large(char *f, int w, int p, long long v) { snprintf(text, sizeof text, f, w, p, v); return text; }
char *real(char *f, int w, int p, long long bits) {
  double v;
  memcpy(&v, &bits, sizeof v);
  snprintf(text, sizeof text, f, w, p, v);
  return text;
}`

func TestMessagesAreWhatCPrints(t *testing.T) {
	lib, err := dl.Open(fakecuda.Library(t, "libprintf.so", printfSource))
	require.NoError(t, err)
	defer lib.Close()
	compare := func(function, conversions string, bits uint64, value any) {
		f, fn := dl.NewFrame(), lib.Symbol(function)
		defer f.Release()
		for verb := range strings.FieldsSeq(conversions) {
			for _, flags := range []string{"", "-", "+", " ", "#", "0", "+0#", "-0 "} {
				if verb == "p" && strings.ContainsAny(flags, "+ ") || strings.EqualFold(verb, "g") && strings.Contains(flags, "#") && value == 999999.5 {
					continue // C leaves the first open, and glibc drops the zeros of the second.
				}
				for _, size := range [][2]int{{0, -1}, {14, -1}, {-14, 3}, {9, 0}, {0, 1}, {30, 20}} {
					format := "%" + flags + "*.*" + verb + "|"
					want := dl.String(f.CallWord(fn, f.CString(format), uintptr(size[0]), uintptr(size[1]), uintptr(bits)))
					require.Equal(t, want, Record{Format: format, Values: values(size[0], size[1], value)}.Message(), "%s of %v, %v", format, size, value)

					format = "%" + flags + fmt.Sprintf("%.0d", size[0])
					if size[1] >= 0 {
						format += fmt.Sprint(".", size[1])
					}
					format += verb + "|"
					require.Equal(t, want, Record{Format: format, Values: values(value)}.Message(), "%s of %v", format, value)
				}
			}
		}
	}
	for _, n := range []int64{0, 1, -1, 8, 200, -70000, math.MaxInt32, math.MinInt32} {
		compare("small", "d i u o x X hd hu hhd hhx", uint64(n), n)
		compare("small", "d u x hhu", uint64(n), uint32(n))
	}
	for _, n := range []int64{0, -1, 1 << 40, math.MinInt64} {
		compare("large", "ld llu zx jo td", uint64(n), n)
		compare("large", "lld zu llX p", uint64(n), uint64(n))
	}
	compare("small", "c", 'x', 'x')
	for _, x := range []float64{
		0, math.Copysign(0, -1), 1, -1.5, 2.5, 1.96875, 1.0 / 3, 1e-4, 1e-5, 100000, 999999.5, 1e6, 1e100, 0x1.eep3,
		math.MaxFloat64, math.SmallestNonzeroFloat64, 0x1.8p-1030, math.Inf(1), math.Inf(-1), math.NaN(),
	} {
		compare("real", "f F lf e E g G a A", math.Float64bits(x), x)
	}
}
