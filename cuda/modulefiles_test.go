package cuda_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/expect"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/test/samples"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// registerSamples gives the simulated device the samples' kernels.
func registerSamples(r *rig) {
	if r.sim == nil {
		return
	}
	r.sim.Register("quiet", func(c *testgpu.Call) { testgpu.Slice[int32](c, 0, 1)[0] = 1 })
	r.sim.Register("say", func(c *testgpu.Call) { c.Printf("the kernel says %d\n", testgpu.Arg[int32](c, 0)) })
	r.sim.Register("put_word", func(c *testgpu.Call) { testgpu.Slice[int64](c, 0, 1)[0] = testgpu.Arg[int64](c, 1) })
	r.sim.Register("pick", func(c *testgpu.Call) {
		testgpu.Slice[int32](c, 0, 1)[0] = testgpu.Arg[[16]int32](c, 1)[15] + testgpu.Arg[int32](c, 2)
	})
}

// before124 hides what a driver has gained with CUDA 12.4.
type before124 struct{ driver.Driver }

func (d before124) Supports(f driver.Feature) bool { return f.Since() < 12040 && d.Driver.Supports(f) }

// onOldAndNewDrivers runs a test of the samples everywhere, with and without the
// calls that describe a module.
func onOldAndNewDrivers(t *testing.T, test func(*rig)) {
	for _, age := range []string{"new", "old"} {
		t.Run(age, func(t *testing.T) {
			everywhere(t, func(r *rig) {
				needsSM90(r)
				registerSamples(r)
				if age == "old" {
					r.faults = testgpu.Inject(before124{r.base})
					r.dev = r.device(0)
					r.s = r.stream()
				}
				test(r)
			})
		})
	}
}

func (r *rig) load(image []byte) { r.mod = must(r.dev.LoadModule(r.ctx, image))(r) }

func TestACubinThatLacksItsLastZeroLoads(t *testing.T) {
	onOldAndNewDrivers(t, func(r *rig) {
		r.load(samples.CubinSM90[:len(samples.CubinSM90)-1])
		saxpy(r)
	})
}

func TestAFatbinHasTheKernelsForTheDevice(t *testing.T) {
	onOldAndNewDrivers(t, func(r *rig) {
		r.load(samples.ByArchFatbin)
		assert.Equal(r, []string{"only_new", "put_word"}, must(r.mod.KernelNames())(r))
		err := second(r.mod.Kernel("only_old"))
		assert.ErrorIs(r, err, cuda.ErrNoKernel)
		assert.ErrorContains(r, err, "it has only_new, put_word")

		out := cuda.AllocOn[int64](r.s, 1)
		r.s.Launch(r.kernel("put_word"), one, out.Out(), cuda.Value(int64(1<<40+1)))
		assert.Equal(r, []int64{1<<40 + 1}, download(r, r.s, out))
	})
}

func TestKernelsForOtherDevicesAreNotListedWhenOursAreHidden(t *testing.T) {
	// A flag marks the second entry, which is for this device, as compressed.
	hidden := bytes.Clone(samples.ByArchFatbin)
	ours := 16 + int(binary.LittleEndian.Uint32(hidden[16+4:])) + int(binary.LittleEndian.Uint64(hidden[16+8:]))
	hidden[ours+41] |= 0x20
	for _, version := range []int{12020, 13000} {
		r := simulated(t, testgpu.Config{Version: version})
		r.faults = testgpu.Inject(unpacking{r.sim, samples.ByArchFatbin})
		mod := must(r.device(0).LoadModule(r.ctx, hidden))(r)
		require.True(t, mod.Prints(), "the entry is hidden")
		names := must(mod.KernelNames())(r)
		assert.Contains(t, names, "put_word", version)
		assert.NotContains(t, names, "only_old", version)
	}
}

func pick(r *rig, image []byte) {
	r.load(image)
	out := cuda.AllocOn[int32](r.s, 1)
	r.s.Launch(r.kernel("pick"), one, out.Out(), cuda.Value([16]int32{15: 40}), cuda.Value(int32(2)))
	assert.Equal(r, []int32{42}, download(r, r.s, out))
}

func TestAWidelyAlignedParameterArrives(t *testing.T) {
	onOldAndNewDrivers(t, func(r *rig) {
		pick(r, samples.AlignedPTX)
		pick(r, samples.AlignedFatbin)
	})
}

func TestAnOldDriverPlacesParametersWithNoAllocation(t *testing.T) {
	old := fakecuda.Options{Version: 12020, Omit: []string{"cuFuncGetParamInfo"}}
	withLibrary(t, func() string { return fakecuda.Build(t, old) }, func(string) {
		r := unwrapped(t)
		pick(r, samples.AlignedPTX)
		if raceDetector {
			t.Skip("the race detector allocates, and empties pools at random")
		}
		k, args := r.kernel("pick"), []cuda.Arg{cuda.AllocOn[int32](r.s, 1).Out(), cuda.Value([16]int32{}), cuda.Value(int32(0))}
		launch := func() { r.s.Launch(k, one, args...) }
		for range 5000 { // grows the journal and the markers
			launch()
		}
		assert.Zero(t, testing.AllocsPerRun(5000, launch))
		require.NoError(t, r.dev.Close())
	})
}

func TestAnUnlinkedKernelFailsAlone(t *testing.T) {
	onOldAndNewDrivers(t, func(r *rig) {
		r.load(samples.RelocatablePrintCubin)
		assert.Equal(r, []string{"quiet", "say"}, must(r.mod.KernelNames())(r))
		err := second(r.mod.Kernel("say"))
		assert.ErrorIs(r, err, cuda.ErrUnlinked)
		assert.ErrorContains(r, err, `kernel "say" needs "vprintf"`)
		assert.ErrorContains(r, err, "-rdc=true")
		expect.Explains(r, err)

		out := cuda.AllocOn[int32](r.s, 1)
		r.s.Launch(r.kernel("quiet"), one, out.Out())
		assert.Equal(r, []int32{1}, download(r, r.s, out))
	})
}

func TestAnUnknownFormatIsForTheDriverToJudge(t *testing.T) {
	everywhere(t, func(r *rig) {
		before := r.faults.Calls(testgpu.OpModuleLoad)
		err := second(r.dev.LoadModule(r.ctx, []byte("\x89\x01\x00\x02")))
		assert.Equal(r, before+1, r.faults.Calls(testgpu.OpModuleLoad))
		assert.ErrorIs(r, err, cuda.ErrUnknownFormat)
		assert.ErrorContains(r, err, "89 01 00 02")
		is[*cuda.DriverError](r, err)
	})
}

func TestTileIRLoadsWhereTheDriverReadsIt(t *testing.T) {
	for _, version := range []int{13000, 13020} {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			withLibrary(t, func() string { return fakecuda.Build(t, fakecuda.Options{Version: version}) }, func(string) {
				r := unwrapped(t)
				mod, err := r.dev.LoadModule(r.ctx, []byte("\x7fTileIR\x00\x0d\x01\x00\x00\x00"))
				if version == 13000 {
					assert.ErrorIs(t, err, cuda.ErrUnknownFormat)
					assert.ErrorContains(t, err, "Tile IR")
					assert.ErrorContains(t, err, "update the driver")
					return
				}
				require.NoError(t, err)
				assert.Equal(t, []string{"noop"}, must(mod.KernelNames())(r))
				assert.True(t, mod.Prints(), "nothing is known against it")
				r.s.Launch(must(mod.Kernel("noop"))(r), one)
				assert.NoError(t, errors.Join(r.s.Sync(r.ctx), r.dev.Close()))
			})
		})
	}
}

func TestEveryKernelOfALargeModuleIsFound(t *testing.T) {
	const kernels = 20_000
	r, ptx := simulated(t, testgpu.Config{Version: 12020}), bytes.Clone(tinyPTX)
	for i := range kernels {
		ptx = fmt.Appendf(ptx, ".entry k%d(.param .b8 p[%d]) { ret; }\n", i, 1+i%100)
	}
	r.load(ptx)
	for i := range kernels {
		require.Equal(t, []int{1 + i%100}, r.kernel(fmt.Sprint("k", i)).ParamSizes())
	}
}

func TestOnlyAModuleWithPrintfPrints(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	assert.False(t, r.mod.Prints())
	for _, image := range [][]byte{samples.PrintPTX, samples.PrintCubin} {
		r.load(image)
		assert.True(t, r.mod.Prints())
	}
}
