package contract

import (
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/samples"
	"github.com/gpusink/gpusink/internal/testgpu"
)

func registerSamples(sim *testgpu.Driver) {
	sim.Register("quiet", func(c *testgpu.Call) { testgpu.Slice[int32](c, 0, 1)[0] = 1 })
	sim.Register("say", func(c *testgpu.Call) { c.Printf("the kernel says %d\n", testgpu.Arg[int32](c, 0)) })
	sim.Register("pick", func(c *testgpu.Call) {
		testgpu.Slice[int32](c, 0, 1)[0] = testgpu.Arg[[16]int32](c, 1)[15] + testgpu.Arg[int32](c, 2)
	})
}

func (g *rig) needSM90() {
	major, r := g.DeviceGetAttribute(g.dev, driver.ComputeCapabilityMajor)
	g.ok(r)
	if major != 9 || g.Info().Version/1000 != 13 {
		g.t.Skip("the samples are for sm_90 and CUDA 13")
	}
}

// loadSample adds the named kernels of an image to those that the rig launches.
func (g *rig) loadSample(image []byte, kernels ...string) driver.Module {
	m, log, r := g.ModuleLoad(slices.Concat(image, []byte{0}))
	require.Equal(g.t, driver.Success, r, log)
	g.releaseIdle(func() driver.Result { return g.ModuleUnload(m) })
	for _, name := range kernels {
		g.functions[name], r = g.ModuleGetFunction(m, name)
		g.ok(r)
	}
	return m
}

var sampleCases = []testCase{
	{name: "a fatbin has only the device's kernels", run: func(g *rig) {
		g.needSM90()
		m := g.loadSample(samples.ByArchFatbin, "only_new")
		g.is(driver.NotFound, result(g.ModuleGetFunction(m, "only_old")))
		names, r := g.ModuleFunctionNames(m)
		g.ok(r)
		assert.ElementsMatch(g.t, []string{"only_new", "put_word"}, names)
	}},
	{name: "an unlinked kernel is listed, and fails alone", run: func(g *rig) {
		g.needSM90()
		m := g.loadSample(samples.RelocatablePrintCubin)
		g.is(driver.InvalidImage, result(g.ModuleGetFunction(m, "say")))
		g.ok(result(g.ModuleGetFunction(m, "say"))) // Only the first call tells.
		names, r := g.ModuleFunctionNames(m)
		g.ok(r)
		assert.ElementsMatch(g.t, []string{"quiet", "say"}, names)
		g.functions["quiet"], r = g.ModuleGetFunction(m, "quiet")
		g.ok(r)
		p := upload[int32](g, 0)
		g.launch(g.s, "quiet", arg(p))
		assert.Equal(g.t, []int32{1}, download[int32](g, p, 1))
	}},
	{name: "a parameter's address is aligned, not its offset", run: func(g *rig) {
		g.needSM90()
		g.loadSample(samples.AlignedPTX, "pick")
		for i, want := range []int{0, 48, 112} {
			offset, _, r := g.FuncGetParamInfo(g.functions["pick"], i)
			g.ok(r)
			assert.Equal(g.t, want, offset)
		}
	}},
	{name: "the driver places arguments that lie anywhere", run: func(g *rig) {
		g.loadSample(samples.AlignedPTX, "pick")
		p := upload[int32](g, 0)
		l := g.config(g.s, "pick", arg(int32(2)), arg([16]int32{15: 40}), arg(p))
		l.Starts = []int{72, 8, 0}
		g.ok(g.LaunchKernel(l))
		clear(l.Params)
		assert.Equal(g.t, []int32{42}, download[int32](g, p, 1))
	}},
}
