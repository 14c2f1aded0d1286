package kernels

import (
	_ "embed" // It is for ChecksPTX.
	"log/slog"
	"math"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// ChecksPTX is checks.cu, compiled.
//
//go:embed checks.ptx
var ChecksPTX []byte

var checkTwins = map[string]testgpu.Kernel{
	"embed":           func(c *testgpu.Call) { embed(c, check.Ordinary, 17) },
	"embed_fatal":     func(c *testgpu.Call) { embed(c, check.Fatal, 24) },
	"embed_unchecked": embedUnchecked,
	"every_value":     everyValue,
	"long_text": func(c *testgpu.Call) {
		failCheck(c, check.Ordinary, 40, 0, "\x1b[2J\n"+strings.Repeat("0123456789", 30))
	},
}

func failCheck(c *testgpu.Call, form check.Form, line uint32, thread int, format string, values ...slog.Value) {
	c.FailCheck(0, form, check.Record{
		File: "checks.cu", Line: line, Format: format, Values: values,
		Block: [3]uint32{uint32(thread) / c.Block[0]}, Thread: [3]uint32{uint32(thread) % c.Block[0]},
	})
}

func embed(c *testgpu.Call, form check.Form, line uint32) {
	n, vocab := covered(c, 5), int(testgpu.Arg[int32](c, 3))
	table, out := testgpu.Slice[float32](c, 2, vocab), testgpu.Slice[float32](c, 4, n)
	for i, id := range testgpu.Slice[int32](c, 1, n) {
		if id < 0 || int(id) >= vocab {
			failCheck(c, form, line, i, "token %d is outside a vocabulary of %d", slog.IntValue(int(id)), slog.IntValue(vocab))
			id = 0
		}
		out[i] = table[id]
	}
}

func embedUnchecked(c *testgpu.Call) {
	n, table := covered(c, 4), testgpu.Arg[driver.Ptr](c, 1)
	out := testgpu.Slice[float32](c, 3, n)
	for i, id := range testgpu.Slice[int32](c, 0, n) {
		out[i] = testgpu.At[float32](c, table+driver.Ptr(4*int64(id)), 1)[0]
	}
}

func everyValue(c *testgpu.Call) {
	n, passed := int(testgpu.Arg[int32](c, 1)), int32(c.Block[0])
	if n >= 100 && passed > 1 {
		passed--
		failCheck(c, check.Ordinary, 8, 1, "%d, %u, %lld, %llx, %.2f, %g, %d and %p",
			slog.IntValue(-n), slog.Uint64Value(4e9), slog.Int64Value(-1<<40), slog.Uint64Value(math.MaxUint64),
			slog.Float64Value(1.5), slog.Float64Value(1e-3), slog.IntValue('a'), slog.Uint64Value(16))
	}
	testgpu.Slice[int32](c, 2, 1)[0] = passed
}
