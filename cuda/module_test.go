package cuda_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/nvrtc"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/test/expect"
	"github.com/gpusink/gpusink/internal/test/samples"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

func TestArgumentsOfAnyFixedSize(t *testing.T) {
	everywhere(t, func(r *rig) {
		x, y := cuda.Upload(r.s, ramp(2)), cuda.AllocOn[float32](r.s, 2)
		two := cuda.Value(int32(2))
		r.s.Launch(r.kernel("affine"), cuda.Grid1D(2, 2), cuda.Value(kernels.Affine{A: 2, B: 0.5, C: 10}), x.In(), y.Out(), two)
		assert.Equal(r, []float32{12.5, 14.5}, download(r, r.s, y))
		assert.Equal(r, []int{24, 8, 8, 4}, r.kernel("affine").ParamSizes())

		half, oneAndAHalf, minusTwo := cuda.ToFloat16(0.5), cuda.ToFloat16(1.5), cuda.ToFloat16(-2)
		halves := cuda.Upload(r.s, []cuda.Float16{oneAndAHalf, minusTwo})
		r.s.Launch(r.kernel("half_to_float"), cuda.Grid1D(2, 2), halves.In(), cuda.Value(half), y.Out(), two)
		assert.Equal(r, []float32{2, -1.5}, download(r, r.s, y))

		structs := []kernels.Affine{{A: 1, B: 2, C: 3}, {A: 4, B: 5, C: 6}}
		assert.Equal(r, structs, download(r, r.s, cuda.Upload(r.s, structs)))
	})
}

func TestALargeArgument(t *testing.T) {
	everywhere(t, func(r *rig) {
		if r.sim != nil {
			r.sim.Register("last", func(c *testgpu.Call) { testgpu.Slice[int32](c, 1, 1)[0] = testgpu.Arg[[100]int32](c, 0)[99] })
		}
		mod := must(r.dev.LoadModule(r.ctx, []byte(`.version 7.0
.target sm_75
.address_size 64
.visible .entry last(.param .align 4 .b8 v[400], .param .u64 out) {
	.reg .b32 %r; .reg .b64 %p;
	ld.param.u32 %r, [v+396]; ld.param.u64 %p, [out]; st.u32 [%p], %r; ret;
}`)))(r)
		out := cuda.AllocOn[int32](r.s, 1)
		r.s.Launch(must(mod.Kernel("last"))(r), one, cuda.Value([100]int32{99: 42}), out.Out())
		assert.Equal(r, []int32{42}, download(r, r.s, out))
	})
}

func TestDynamicSharedMemory(t *testing.T) {
	everywhere(t, func(r *rig) {
		const n = 15 << 10
		values := make([]int32, n)
		for i := range values {
			values[i] = int32(i)
		}
		b, reverse, grid := cuda.Upload(r.s, values), r.kernel("reverse"), cuda.Grid1D(256, 256)
		grid.SharedBytes = 4 * n
		r.s.Launch(reverse, grid, b.InOut(), cuda.Value(int32(n)))
		assert.ErrorContains(r, r.s.Sync(r.ctx), "over the kernel's limit of 49152; Kernel.AllowShared raises it")
		require.NoError(r, errors.Join(b.ClearMark(), reverse.AllowShared(4*n), reverse.AllowShared(1)))
		r.s.Launch(r.kernel("reverse"), grid, b.InOut(), cuda.Value(int32(n)))
		slices.Reverse(values)
		assert.True(r, slices.Equal(values, download(r, r.s, b)))
	})
}

func TestIndirectBuffersAndGlobals(t *testing.T) {
	everywhere(t, func(r *rig) {
		a, b := cuda.Upload(r.s, []int32{7}), cuda.Upload(r.s, []int32{8})
		table, out := cuda.Upload(r.s, []uintptr{b.Addr(), a.Addr()}), cuda.AllocOn[int32](r.s, 2)
		gather := func() {
			r.s.Launch(r.kernel("gather"), cuda.Grid1D(2, 2), table.In(), cuda.Indirect(a.In()), out.Out(), cuda.Value(int32(2)), cuda.Indirect(b.In()))
		}
		gather()
		assert.Equal(r, []int32{8, 7}, download(r, r.s, out))
		b.Upload(r.s, nil)
		gather()
		is[*cuda.MarkedError](r, tryDownload(r, r.s, out))

		counter := must(cuda.Global[int32](r.mod, "counter"))(r)
		counter.Upload(r.s, []int32{1, 2, 3, 4})
		r.s.Launch(r.kernel("bump"), one, cuda.Value(int32(10)), cuda.Indirect(counter.InOut()))
		require.NoError(r, counter.Close())
		counter = must(cuda.Global[int32](r.mod, "counter"))(r)
		assert.Equal(r, []int32{11, 12, 13, 14}, download(r, r.stream(), counter))
		require.NoError(r, r.mod.Close())
		is[*cuda.ClosedError](r, tryDownload(r, r.s, counter))
	})
}

func TestDeviceFacts(t *testing.T) {
	everywhere(t, func(r *rig) {
		assert.NotEmpty(r, r.dev.Name())
		assert.Equal(r, 32, must(r.dev.Attribute(cuda.WarpSize))(r))
		assert.Equal(r, 1024, must(r.dev.Attribute(cuda.MaxThreadsPerBlock))(r))
		assert.ErrorIs(r, second(r.dev.Attribute(-5)), code(driver.InvalidValue))
		major, _ := r.dev.ComputeCapability()
		assert.GreaterOrEqual(r, major, 7)
		major, _ = r.dev.DriverVersion()
		assert.GreaterOrEqual(r, major, 11)
	})
}

// needsSM90 skips a test of the samples, which were built for one GPU and driver.
func needsSM90(r *rig) {
	major, minor := r.dev.ComputeCapability()
	if version, _ := r.dev.DriverVersion(); major != 9 || minor != 0 || version != 13 {
		r.Skip("the samples are for sm_90 and CUDA 13")
	}
}

func TestModulesAsPeopleHaveThem(t *testing.T) {
	everywhere(t, func(r *rig) {
		needsSM90(r)
		for name, image := range map[string][]byte{
			"PTX":               samples.PTX,
			"final NUL":         append(slices.Clone(samples.PTX), 0),
			"CRLF":              bytes.ReplaceAll(samples.PTX, []byte("\n"), []byte("\r\n")),
			"byte-order mark":   append([]byte("\ufeff"), samples.PTX...),
			"non-ASCII comment": append([]byte("// café /* 核 */\n"), samples.PTX...),
			"cubin":             samples.CubinSM90,
			"fatbin":            samples.Fatbin,
			"compressed fatbin": samples.CompressedFatbin,
		} {
			if name == "compressed fatbin" && r.sim != nil {
				continue // only a real driver can unpack it
			}
			r.Log(name)
			r.mod = must(r.dev.LoadModule(r.ctx, image))(r)
			saxpy(r)
			assert.Equal(r, []string{samples.MangledScale, "affine", "read_table", "saxpy"}, must(r.mod.KernelNames())(r), name)
		}
	})
}

func TestTritonModules(t *testing.T) {
	r := onGPU(t)
	needsSM90(r)
	for _, image := range [][]byte{samples.TritonPTX, samples.TritonCubin} {
		add := must(must(r.dev.LoadModule(r.ctx, image))(r).Kernel("add"))(r)
		x, sum, unused := cuda.Upload(r.s, ramp(2000)), cuda.AllocOn[float32](r.s, 2000), cuda.Value(uint64(0))
		r.s.Launch(add, cuda.Grid1D(256, 128), x.In(), x.In(), sum.Out(), cuda.Value(int32(2000)), unused, unused)
		for i, got := range download(r, r.s, sum) {
			require.EqualValues(t, 2*(i+1), got)
		}
	}
}

func TestCodeCompiledAtRunTime(t *testing.T) {
	r := onGPU(t)
	image, err := nvrtc.Compile(r.ctx, r.dev, nvrtc.Program{Name: "half.cu", Source: `#include <cuda_fp16.h>
extern "C" __global__ void twice(const __half *x, float *y) { y[0] = 2 * __half2float(x[0]); }`})
	if missing := (*nvrtc.LibraryError)(nil); errors.As(err, &missing) {
		hardware.Missing(t, err.Error())
	}
	require.NoError(t, err)
	y := cuda.AllocOn[float32](r.s, 1)
	r.s.Launch(must(must(r.dev.LoadModule(r.ctx, image))(r).Kernel("twice"))(r), one, cuda.Upload(r.s, []uint16{0x3E00}).In(), y.Out())
	assert.Equal(t, []float32{3}, download(r, r.s, y))
}

func TestEachBadModuleGetsItsOwnMessage(t *testing.T) {
	everywhere(t, func(r *rig) {
		needsSM90(r)
		ptx := func(old, replacement string) []byte {
			return []byte(strings.Replace(string(tinyPTX), old, replacement, 1))
		}
		load := func(image []byte) error { return second(r.dev.LoadModule(r.ctx, image, cuda.Label("m"))) }
		good := must(r.dev.LoadModule(r.ctx, samples.PTX))(r)
		type badCase struct {
			problem cuda.ModuleProblem
			err     error
			says    []string
		}
		cases := []badCase{
			{cuda.ErrEmptyImage, load(nil), []string{`load module "m", from cuda/module_test.go:`}},
			{cuda.ErrUTF16, load(raw.Bytes(utf16.Encode([]rune("\ufeff" + string(tinyPTX))))), []string{"UTF-8"}},
			{cuda.ErrSourceCode, load([]byte(`extern "C" __global__ void k() {}`)), []string{"nvcc -ptx"}},
			{cuda.ErrLFSPointer, load([]byte("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n")), []string{"git lfs pull"}},
			{cuda.ErrTruncated, load(samples.CubinSM90[:len(samples.CubinSM90)-2]), []string{"cubin"}},
			{cuda.ErrTruncated, load(samples.Fatbin[:len(samples.Fatbin)/2]), []string{"fatbin"}},
			{cuda.ErrImageTooLarge, load(make([]byte, 1<<30+1)), []string{"1073741825"}},
			{cuda.ErrUnknownFormat, load([]byte("\x1f\x8b\x08\x00\x00\x00")), []string{"gzip"}},
			{cuda.ErrPTXVersion, load(ptx("7.0", "99.0")), []string{"PTX 99.0", "CUDA 13.", "up to 9."}},
			{cuda.ErrArchitecture, load(samples.CubinSM75), []string{"code for sm_75", "is sm_90"}},
			{cuda.ErrArchitecture, load(ptx("7.0\n.target sm_75", "8.6\n.target sm_100")), []string{"compute_100", "is sm_90"}},
			{cuda.ErrNoKernel, second(good.Kernel("saxpi")), []string{`no kernel "saxpi"`, "affine, read_table, saxpy"}},
			{cuda.ErrNoKernel, second(good.Kernel("saxpy\x00")), nil},
			{cuda.ErrNoKernel, second(good.Kernel("mangled_scale")), []string{`extern "C"`, samples.MangledScale}},
			{cuda.ErrNoGlobal, second(cuda.Global[int32](good, "tabel")), []string{"it has table"}},
		}
		if r.sim == nil {
			cases = append(cases, badCase{cuda.ErrPTXSyntax, load(append([]byte("\ufeff// é\r\n\r\n"), ptx("ret;", "\nbogus;")...)), []string{"line 7", "bogus"}})
		} else { // the simulated device has no compiler
			r.faults.Add(testgpu.Rule{Ops: []testgpu.Op{testgpu.OpModuleLoad}, Nth: 1, Code: driver.InvalidPTX})
			cases = append(cases, badCase{cuda.ErrPTXSyntax, load(tinyPTX), nil})
		}
		for _, c := range cases {
			assert.ErrorIs(r, c.err, c.problem)
			is[*cuda.ModuleError](r, c.err)
			for _, text := range c.says {
				assert.ErrorContains(r, c.err, text)
			}
			expect.Explains(r, c.err)
		}
	})
}

func TestAMissingFeatureNamesTheDriverItNeeds(t *testing.T) {
	r := simulated(t, testgpu.Config{Version: 12020})
	mod := must(must(cuda.Open(0, using(&unpacking{r.sim, samples.Fatbin})))(r).LoadModule(r.ctx, samples.CompressedFatbin))(r)
	r.dirty = true
	assert.ErrorIs(t, second(mod.Kernel("saxpy")), errors.ErrUnsupported, "its arguments could not be checked")
	err := second(mod.KernelNames())
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "needs a driver for CUDA 12.4 or later, and this one is 12.2")
	expect.Explains(t, err)
}

// unpacking stands in for a driver's ability to read a compressed image.
type unpacking struct {
	*testgpu.Driver
	unpacked []byte
}

func (u unpacking) ModuleLoad([]byte) (driver.Module, string, driver.Result) {
	return u.Driver.ModuleLoad(u.unpacked)
}
