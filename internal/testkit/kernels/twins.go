package kernels

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

var twins = map[string]testgpu.Kernel{
	"noop":          func(*testgpu.Call) {},
	"saxpy":         saxpy,
	"spin":          func(c *testgpu.Call) { busy(c, 0) },
	"store":         store,
	"late_store":    lateStore,
	"check_index":   checkIndex,
	"trap":          func(c *testgpu.Call) { c.Fail(driver.LaunchFailed) },
	"scale":         scale,
	"affine":        affine,
	"half_to_float": halfToFloat,
	"reverse":       reverse,
	"gather":        gather,
	"bump":          bump,

	"gate": gate,
}

// Register gives d a Go twin of every kernel in PTX, ChecksPTX and StepPTX.
func Register(d *testgpu.Driver) {
	for _, set := range []map[string]testgpu.Kernel{twins, checkTwins} {
		for name, fn := range set {
			d.Register(name, fn)
		}
	}
}

// covered is how many of the elements counted by argument i have a thread, so
// that too small a grid leaves the rest untouched, as it does on a GPU.
func covered(c *testgpu.Call, i int) int {
	n := int64(testgpu.Arg[int32](c, i))
	return int(max(0, min(n, int64(c.Grid[0])*int64(c.Block[0]))))
}

func saxpy(c *testgpu.Call) {
	n, a := covered(c, 0), float64(testgpu.Arg[float32](c, 1))
	x, y := testgpu.Slice[float32](c, 2, n), testgpu.Slice[float32](c, 3, n)
	for i := range y {
		// The product is exact in float64, like that of the GPU's fused multiply-add.
		y[i] = float32(a*float64(x[i]) + float64(y[i]))
	}
}

// store is atomic, since it may set the flag that a gate is watching.
func store(c *testgpu.Call) {
	atomic.StoreInt32(&testgpu.Slice[int32](c, 0, 1)[0], 1)
}

func lateStore(c *testgpu.Call) {
	busy(c, 1)
	store(c)
}

func checkIndex(c *testgpu.Call) {
	if testgpu.Arg[int32](c, 0) >= testgpu.Arg[int32](c, 1) {
		c.Fail(driver.Assert)
	}
}

func scale(c *testgpu.Call) {
	n, a := covered(c, 3), testgpu.Arg[float32](c, 2)
	x, y := testgpu.Slice[float32](c, 0, n), testgpu.Slice[float32](c, 1, n)
	for i := range y {
		y[i] = a * x[i]
	}
}

func affine(c *testgpu.Call) {
	n, p := covered(c, 3), testgpu.Arg[Affine](c, 0)
	x, y := testgpu.Slice[float32](c, 1, n), testgpu.Slice[float32](c, 2, n)
	for i := range y {
		y[i] = float32(float64(p.A*x[i]) + p.B + float64(p.C))
	}
}

func halfToFloat(c *testgpu.Call) {
	n, h := covered(c, 3), widen(testgpu.Arg[uint16](c, 1))
	x, y := testgpu.Slice[uint16](c, 0, n), testgpu.Slice[float32](c, 2, n)
	for i := range y {
		y[i] = widen(x[i]) + h
	}
}

// widen converts the bits of an IEEE 754 half-precision number.
func widen(h uint16) float32 {
	sign, exponent, fraction := uint32(h>>15)<<31, uint32(h>>10&31), uint32(h&1023)
	switch exponent {
	case 0:
		return math.Float32frombits(sign | math.Float32bits(float32(fraction)*0x1p-24))
	case 31:
		return math.Float32frombits(sign | 255<<23 | fraction<<13)
	}
	return math.Float32frombits(sign | (exponent+127-15)<<23 | fraction<<13)
}

func reverse(c *testgpu.Call) {
	n := max(0, testgpu.Arg[int32](c, 1))
	if int64(c.Shared) < 4*int64(n) {
		c.Fail(driver.IllegalAddress)
	}
	slices.Reverse(testgpu.Slice[int32](c, 0, int(n)))
}

func gather(c *testgpu.Call) {
	n := covered(c, 2)
	table, out := testgpu.Slice[driver.Ptr](c, 0, n), testgpu.Slice[int32](c, 1, n)
	for i, p := range table {
		out[i] = testgpu.At[int32](c, p, 1)[0]
	}
}

func bump(c *testgpu.Call) {
	by, counter := testgpu.Arg[int32](c, 0), testgpu.Global[int32](c, "counter")
	for i := range counter {
		counter[i] += by
	}
}

func duration(c *testgpu.Call, i int) time.Duration {
	return time.Duration(min(testgpu.Arg[uint64](c, i), math.MaxInt64))
}

// busy takes as many nanoseconds as argument i says.
func busy(c *testgpu.Call, i int) {
	d := duration(c, i)
	if d == 0 {
		return
	}
	select {
	case <-time.After(d):
	case <-c.Done():
	}
}

// gate reads its flag atomically, so the host must write it that way.
func gate(c *testgpu.Call) {
	flag := &testgpu.Slice[int32](c, 0, 1)[0]
	limit, poll := time.After(duration(c, 1)), time.NewTicker(200*time.Microsecond)
	defer poll.Stop()
	for atomic.LoadInt32(flag) == 0 {
		select {
		case <-poll.C:
		case <-limit:
			return
		case <-c.Done():
			return
		}
	}
}
