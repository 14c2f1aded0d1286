package contract

import (
	"math"
	"slices"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

var moduleCases = []testCase{
	{name: "bad images are refused by cause", run: func(g *rig) {
		const body = "\n.target sm_75\n.address_size 64\n.visible .entry k() { ret; }\n\x00"
		_, _, r := g.ModuleLoad([]byte("not ptx\x00"))
		g.is(driver.InvalidImage, r)
		_, log, r := g.ModuleLoad([]byte(".version 99.0" + body))
		g.is(driver.UnsupportedPTXVersion, r)
		assert.Contains(g.t, log, "99.0")
		m, _, r := g.ModuleLoad([]byte(".version 7.0" + body))
		g.ok(r)
		g.ok(g.ModuleUnload(m))
	}},
	{name: "absent names are not found", run: func(g *rig) {
		g.is(driver.NotFound, result(g.ModuleGetFunction(g.module, "absent")))
		_, _, r := g.ModuleGetGlobal(g.module, "absent")
		g.is(driver.NotFound, r)
	}},
	{name: "a module lists its kernels", run: func(g *rig) {
		g.need(driver.FunctionNames)
		names, r := g.ModuleFunctionNames(g.module)
		g.ok(r)
		assert.ElementsMatch(g.t, kernelNames, names)
	}},
	{name: "parameters have offsets and sizes", run: func(g *rig) {
		g.need(driver.ParamInfo)
		for name, params := range map[string][][2]int{
			"noop":          {},
			"saxpy":         {{0, 4}, {4, 4}, {8, 8}, {16, 8}},
			"affine":        {{0, 24}, {24, 8}, {32, 8}, {40, 4}},
			"half_to_float": {{0, 8}, {8, 2}, {16, 8}, {24, 4}},
		} {
			for i, want := range params {
				offset, bytes, r := g.FuncGetParamInfo(g.functions[name], i)
				g.ok(r)
				assert.Equal(g.t, want, [2]int{offset, bytes}, "%s, parameter %d", name, i)
			}
			_, _, r := g.FuncGetParamInfo(g.functions[name], len(params))
			g.is(driver.InvalidValue, r, name)
		}
	}},
	{name: "a refused launch does no harm", run: func(g *rig) {
		for name, spoil := range map[string]func(*driver.Launch){
			"empty grid":    func(l *driver.Launch) { l.Grid[0] = 0 },
			"tall grid":     func(l *driver.Launch) { l.Grid[1] = 65536 },
			"wide block":    func(l *driver.Launch) { l.Block[0] = 2048 },
			"large block":   func(l *driver.Launch) { l.Block = [3]uint32{32, 32, 2} },
			"shared memory": func(l *driver.Launch) { l.Shared = 1 << 20 },
		} {
			l := g.config(g.s, "noop")
			spoil(l)
			g.is(driver.InvalidValue, g.LaunchKernel(l), name)
		}
		g.is(driver.LaunchOutOfResources, g.LaunchKernel(g.config(g.s, "spin", arg(int64(0)), arg(int64(0)))))
		g.launch(g.s, "check_index", arg(int32(0)), arg(int32(1)))
		g.sync()
	}},
	{name: "a launch copies its arguments", run: func(g *rig) {
		p := upload[int32](g, 0, 0)
		open := g.hold(g.s)
		l := g.config(g.s, "late_store", arg(p), arg(int64(0)))
		g.ok(g.LaunchKernel(l))
		copy(l.Params, arg(p+4))
		open()
		assert.Equal(g.t, []int32{1, 0}, download[int32](g, p, 2))
	}},
	{name: "much shared memory needs opting in", run: func(g *rig) {
		const n = 15 << 10
		f := g.functions["reverse"]
		attribute := func(a driver.FuncAttribute) int {
			v, r := g.FuncGetAttribute(f, a)
			g.ok(r)
			return v
		}
		assert.Equal(g.t, 1024, attribute(driver.FuncMaxThreadsPerBlock))
		assert.Zero(g.t, attribute(driver.FuncSharedSizeBytes))
		assert.Equal(g.t, 48<<10, attribute(driver.FuncMaxDynamicSharedSize))

		values := make([]int32, n)
		for i := range values {
			values[i] = int32(i)
		}
		p := upload(g, values...)
		l := g.config(g.s, "reverse", arg(p), arg(int32(n)))
		l.Shared = 4 * n
		g.is(driver.InvalidValue, g.LaunchKernel(l))

		limit, r := g.DeviceGetAttribute(g.dev, driver.MaxSharedMemoryPerBlockOptin)
		g.ok(r)
		g.is(driver.InvalidValue, g.FuncSetAttribute(f, driver.FuncMaxDynamicSharedSize, limit+1))
		g.ok(g.FuncSetAttribute(f, driver.FuncMaxDynamicSharedSize, limit))
		assert.Equal(g.t, limit, attribute(driver.FuncMaxDynamicSharedSize))
		g.ok(g.LaunchKernel(l))
		slices.Reverse(values)
		assert.Equal(g.t, values, download[int32](g, p, n))
	}},
	{name: "globals start as zeros and are device memory", run: func(g *rig) {
		p, bytes, r := g.ModuleGetGlobal(g.module, "counter")
		g.ok(r)
		assert.EqualValues(g.t, 16, bytes)
		g.ok(g.MemsetAsync(p+4, 10, 4, 1, g.s))
		g.launch(g.s, "bump", arg(int32(3)))
		assert.Equal(g.t, []int32{3, 13, 3, 3}, download[int32](g, p, 4))
	}},
	{name: "saxpy touches only what its grid covers", run: func(g *rig) {
		x, y := upload[float32](g, 1, 2, 3), upload[float32](g, 10, 20, 30)
		l := g.config(g.s, "saxpy", arg(int32(3)), arg(float32(2)), arg(x), arg(y))
		l.Grid[0], l.Block[0] = 2, 1
		g.ok(g.LaunchKernel(l))
		assert.Equal(g.t, []float32{12, 24, 30}, download[float32](g, y, 3))
	}},
	{name: "scale and affine take values and structs", run: func(g *rig) {
		x, y := upload[float32](g, 1, 2), g.alloc(8)
		g.launch(g.s, "scale", arg(x), arg(y), arg(float32(3)), arg(int32(2)))
		g.launch(g.s, "affine", arg(kernels.Affine{A: 2, B: 0.5, C: 100}), arg(y), arg(x), arg(int32(2)))
		assert.Equal(g.t, []float32{106.5, 112.5}, download[float32](g, x, 2))
	}},
	{name: "half_to_float widens every kind of half", run: func(g *rig) {
		x, y := upload[uint16](g, 0x3C00, 0xC100, 0x0001, 0x7C00), g.alloc(16)
		g.launch(g.s, "half_to_float", arg(x), arg(uint16(0x3400)), arg(y), arg(int32(4)))
		want := []float32{1.25, -2.25, 0.25 + 0x1p-24, float32(math.Inf(1))}
		assert.Equal(g.t, want, download[float32](g, y, 4))
	}},
	{name: "gather follows pointers", run: func(g *rig) {
		a, out := upload[int32](g, 1, 2), g.alloc(12)
		host, _ := pinned(g, int32(3))
		g.launch(g.s, "gather", arg(upload(g, a+4, host, a)), arg(out), arg(int32(3)))
		assert.Equal(g.t, []int32{2, 3, 1}, download[int32](g, out, 3))
	}},
}
