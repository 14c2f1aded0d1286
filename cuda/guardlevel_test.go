package cuda_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/nvrtc"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/internal/test/samples"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

func TestWhoSetsTheGuardsLevel(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	level := func(env string, module cuda.Option, options ...cuda.DeviceOption) (cuda.GuardLevel, error) {
		t.Setenv("GPUSINK_GUARD", env)
		dev, err := cuda.Open(0, append(options, cuda.DeviceOption(setup.WithDriver(r.sim)))...)
		if err != nil {
			return 0, err
		}
		mod, err := dev.LoadModule(r.ctx, tinyPTX, module)
		return mod.Guard(), errors.Join(err, dev.Close())
	}
	none := cuda.Label("")
	assert.Equal(t, map[bool]cuda.GuardLevel{false: cuda.GuardOff, true: cuda.GuardFull}[raceDetector], must(level("", none))(r))
	assert.Equal(t, cuda.GuardOn, must(level("on", none))(r))
	assert.Equal(t, cuda.GuardOff, must(level("on", none, cuda.Guard(cuda.GuardOff)))(r))
	assert.Equal(t, cuda.GuardFull, must(level("on", cuda.GuardModule(cuda.GuardFull), cuda.Guard(cuda.GuardOff)))(r))
	assert.ErrorContains(t, second(level("yes", none)), `GPUSINK_GUARD is "yes", but must be off, on or full`)
	assert.ErrorContains(t, second(level("", none, cuda.Guard(0))), "not GuardOff, GuardOn or GuardFull")
	assert.ErrorContains(t, second(level("", cuda.GuardModule(9))), "not GuardOff, GuardOn or GuardFull")
}

func coverageOf(r *rig, image []byte, kernel string) string {
	coverage, why := must(must(r.dev.LoadModule(r.ctx, image))(r).Kernel(kernel))(r).Coverage()
	return strings.Join(append([]string{coverage.String()}, why...), ": ")
}

func TestAModuleSaysWhatIsGuarded(t *testing.T) {
	assert.Equal(t, "not guarded: the guard is off", coverageOf(simulated(t, testgpu.Config{}), samples.PTX, "saxpy"))
	guarded(t, func(r guardRig) {
		if major, _ := r.dev.ComputeCapability(); major != 9 {
			r.Skip("the samples are for sm_90")
		}
		assert.Equal(r, "not guarded: the image holds no PTX", coverageOf(r.rig, samples.CubinSM90, "saxpy"))
		assert.Equal(r, "wholly guarded", coverageOf(r.rig, samples.LZ4Fatbin, "saxpy"))
		assert.Equal(r, "wholly guarded", coverageOf(r.rig, samples.TritonPTX, "add"))
		assert.Equal(r, map[cuda.GuardLevel]string{cuda.GuardOn: "wholly guarded", cuda.GuardFull: "partly guarded: mbarrier is not checked"}[r.level],
			coverageOf(r.rig, samples.GuardedPTX, "arrival"))
		assert.NotContains(r, strings.Join(must(r.mod.KernelNames())(r.rig), " "), "$")

		r.faults.Add(testgpu.Rule{Ops: []testgpu.Op{testgpu.OpModuleLoad}, Nth: 1, Code: driver.InvalidPTX})
		assert.Contains(r, coverageOf(r.rig, samples.PTX, "saxpy"), "not guarded: the driver does not take its guarded PTX")
		r.faults.Add(testgpu.Rule{Ops: []testgpu.Op{testgpu.OpModuleLoad}, Nth: 1, Code: driver.OutOfMemory})
		assert.Error(r, second(r.dev.LoadModule(r.ctx, samples.PTX)))
	})
}

func TestCodeCompiledAtRunTimeIsGuarded(t *testing.T) {
	guarded(t, func(r guardRig) {
		const source = "extern \"C\" __global__ void put(int *p, const int *, long long at) {\n  p[at] = 1;\n  assert(at != 7);\n}"
		// The second time the code is not optimized, and the driver is given debug information.
		for _, options := range [][]string{nil, {"-G"}} {
			image, err := nvrtc.Compile(r.ctx, r.dev, nvrtc.Program{Name: "put.cu", Source: source, Options: options})
			if errors.As(err, new(*nvrtc.LibraryError)) {
				r.Skip(err)
			}
			k := must(must(r.dev.LoadModule(r.ctx, must(image, err)(r.rig)))(r.rig).Kernel("put"))(r.rig)
			if coverage, why := k.Coverage(); coverage == cuda.NotGuarded && strings.Contains(why[0], "UNSUPPORTED_PTX_VERSION") {
				r.Skip("NVRTC is newer than the driver")
			}
			r.arena(r.s).launch(r.s, k, one, 63)
			r.sync(r.s)
			r.arena(r.s).launch(r.s, k, one, 64)
			assert.ErrorContains(r, r.s.Sync(r.ctx), "put.cu:2, block 0, thread 0 wrote 4 bytes")
			r.arena(r.s).launch(r.s, k, one, 7)
			assert.ErrorContains(r, r.s.Sync(r.ctx), "put.cu:3, block 0, thread 0 failed an assert: at != 7")
		}
	})
}

func TestTritonsCodeIsGuarded(t *testing.T) {
	guarded(t, func(r guardRig) {
		if major, _ := r.dev.ComputeCapability(); major != 9 {
			r.Skip("the sample is for sm_90")
		}
		add := must(must(r.dev.LoadModule(r.ctx, samples.TritonPTX))(r.rig).Kernel("add"))(r.rig)
		x, sum, unused := cuda.Upload(r.s, make([]float32, 2001)), cuda.AllocOn[float32](r.s, 2000, cuda.Label("sum")), cuda.Value(uint64(0))
		r.s.Launch(add, blocksOf(2, 128, 0), x.In(), x.In(), sum.Out(), cuda.Value(int32(2000)), unused, unused)
		assert.Equal(r, make([]float32, 2000), download(r.rig, r.s, sum))
		r.s.Launch(add, blocksOf(2, 128, 0), x.In(), x.In(), sum.Out(), cuda.Value(int32(2001)), unused, unused)
		assert.Regexp(r, `triton_add.py:14, block 1, thread 80 wrote 4 bytes .* buffer "sum"`, r.s.Sync(r.ctx))
	})
}

// Before sm_70 a device function cannot be given the address of a kernel's parameter.
func TestPTXForAnOldArchitectureIsGuarded(t *testing.T) {
	const old = `.version 6.0
.target sm_52
.address_size 64
.func put(.param .b64 to) { .reg .b64 a; ld.param.b64 a, [to]; st.u32 [a], 1; ret; }
.visible .entry k(.param .u64 p, .param .u64 in, .param .u64 at) {
	.reg .b64 a, b; ld.param.u64 a, [p]; ld.param.u64 b, [at]; add.s64 a, a, b;
	{ .param .b64 to; st.param.b64 [to], a; call put, (to); }
	ret;
}`
	guarded(t, func(r guardRig) {
		k := must(must(r.dev.LoadModule(r.ctx, []byte(old)))(r.rig).Kernel("k"))(r.rig)
		r.arena(r.s).launch(r.s, k, one, 252)
		r.sync(r.s)
		r.arena(r.s).launch(r.s, k, one, 256)
		assert.ErrorContains(r, r.s.Sync(r.ctx), "line 4 of the PTX, block 0, thread 0 wrote "+pastArena)
	})
}

func TestTheGuardBesideAKernelsOwnChecks(t *testing.T) {
	for _, level := range guardLevels {
		everywhere(t, func(r *rig) {
			embed := must(must(r.dev.LoadModule(r.ctx, kernels.ChecksPTX))(r).Kernel("embed"))(r)
			ids, table, out := cuda.Upload(r.s, []int32{99, 2}), cuda.Upload(r.s, ramp(4)), cuda.AllocOn[float32](r.s, 2)
			queue := func(s *cuda.Stream, vocabulary int32) {
				s.Launch(embed, cuda.Grid1D(2, 2), cuda.Check(), ids.In(), table.In(), cuda.Value(vocabulary), out.Out(), cuda.Value(int32(2)))
			}
			queue(r.s, 4)
			r.s.Replay(r.capture(func(s *cuda.Stream) { queue(s, 4) }))
			err := r.s.Sync(r.ctx)
			assert.Equal(r, 2, strings.Count(err.Error(), "token 99 is outside"), err)
			assert.NotErrorAs(r, err, new(*cuda.GuardError))
			queue(r.s, 100)
			assert.ErrorIs(r, r.s.Sync(r.ctx), cuda.ErrOutOfBounds)
		}, cuda.Guard(level))
	}
}

func TestFullFillsMemoryWithNaNs(t *testing.T) {
	everywhere(t, func(r *rig) {
		nans := bytes.Repeat([]byte{0xff}, 8)
		require.NoError(r, cuda.Upload(r.s, make([]byte, 8)).Close())
		for _, fresh := range []*cuda.Buffer[byte]{cuda.AllocOn[byte](r.s, 8), must(cuda.Alloc[byte](r.ctx, r.dev, 8))(r)} {
			require.NoError(r, fresh.ClearMark())
			assert.Equal(r, nans, download(r, r.s, fresh))
		}
		out, kept, called := cuda.Upload(r.s, make([]byte, 8)), cuda.Upload(r.s, make([]byte, 8)), cuda.Upload(r.s, make([]byte, 8))
		r.s.Launch(r.kernel("noop"), one, cuda.Indirect(out.Out()), cuda.Indirect(must(kept.Slice(0, 4))(r).Out()))
		r.s.Run("lazy", func(cuda.Native) error { return nil }, called.Out())
		assert.Equal(r, [][]byte{nans, make([]byte, 8), nans}, [][]byte{download(r, r.s, out), download(r, r.s, kept), download(r, r.s, called)})
	}, cuda.Guard(cuda.GuardFull))
}

func TestGuardBytesCatchWorkThatCannotBeRewritten(t *testing.T) {
	everywhere(t, func(r *rig) {
		b, other := cuda.AllocOn[int32](r.s, 10, cuda.Label("c")), cuda.AllocOn[int32](r.s, 3)
		fill := func(s *cuda.Stream, from, to int) {
			s.Run("library", func(n cuda.Native) error {
				r.ok(r.base.MemsetAsync(driver.Ptr(int(b.Addr())+4*from), 1, 4, int64(to-from), driver.Stream(n.Stream)))
				return nil
			}, other.Out(), b.Out())
		}
		fill(r.s, 0, 11)
		assert.ErrorContains(r, tryDownload(r, r.s, b), `it wrote to the guard bytes at element 10 of buffer "c", which has 10`)
		fill(r.s, -2, 10)
		assert.ErrorContains(r, r.s.Sync(r.ctx), "at element -2 of")
		fill(r.s, 0, 10)
		r.s.Replay(r.capture(func(s *cuda.Stream) { fill(s, 0, 10) }))
		r.sync(r.s)
		r.s.Replay(r.capture(func(s *cuda.Stream) { fill(s, 0, 10); fill(s, 0, 12) }))
		e := as[*cuda.GuardError](r, r.s.Sync(r.ctx))
		assert.Equal(r, []any{uint64(2), 2, int64(40)}, []any{e.Piece.Launch, e.Argument, e.Offset})

		if major, _ := r.dev.ComputeCapability(); major == 9 && r.sim == nil {
			k, x := must(must(r.dev.LoadModule(r.ctx, samples.CubinSM90))(r).Kernel("saxpy"))(r), cuda.Upload(r.s, ramp(4))
			r.s.Launch(k, cuda.Grid1D(4, 4), cuda.Value(int32(4)), cuda.Value(float32(2)), x.In(), cuda.Upload(r.s, ramp(3)).InOut())
			assert.ErrorIs(r, r.s.Sync(r.ctx), cuda.ErrOutOfBounds)
		}
	}, cuda.Guard(cuda.GuardFull))
}

func TestWithTheGuardOffOnlyAddressesThatWereAskedForAreIndexed(t *testing.T) {
	r := interpreted(t, cuda.Guard(cuda.GuardOff))
	row, pinned := cuda.Upload(r.s, make([]int32, 100), cuda.Label("row")), must(cuda.AllocPinned[int32](r.ctx, r.dev, 100))(r)
	closed := cuda.Upload(r.s, make([]int32, 100))
	require.NoError(t, closed.Close())
	closed.Addr()
	assert.Zero(t, r.dev.Indexed())

	addresses := []uintptr{must(row.Slice(0, 1))(r).Addr(), pinned.Addr()}
	k := must(must(r.dev.LoadModule(r.ctx, samples.GuardedPTX, cuda.GuardModule(cuda.GuardOn)))(r).Kernel("store"))(r)
	for _, address := range addresses {
		r.s.Launch(k, one, cuda.Value(address), cuda.Value(address), cuda.Value(int64(99)))
		r.sync(r.s)
		r.s.Launch(k, one, cuda.Value(address), cuda.Value(address), cuda.Value(int64(100)))
		assert.ErrorIs(t, r.s.Sync(r.ctx), cuda.ErrOutOfBounds)
	}
	require.NoError(t, errors.Join(row.Close(), pinned.Close()))
	assert.Zero(t, r.dev.Indexed())
}

func TestTheStackLimitIsPutBack(t *testing.T) {
	test := func(r *rig) {
		limit := func() (bytes int64) {
			r.raw(func() { bytes, _ = r.base.StackLimit() })
			return bytes
		}
		recursive := func() *cuda.Device {
			dev := r.device(0, cuda.Guard(cuda.GuardOn))
			must(dev.LoadModule(r.ctx, samples.GuardedPTX))(r)
			return dev
		}
		before, first, second := limit(), recursive(), recursive()
		require.NoError(r, first.Close())
		assert.Equal(r, 3*before, limit())
		require.NoError(r, second.Close())
		assert.Equal(r, before, limit())

		// Another library's choice stands.
		third := recursive()
		r.raw(func() { r.ok(r.base.SetStackLimit(4 * before)) })
		require.NoError(r, third.Close())
		assert.Equal(r, 4*before, limit())
	}
	t.Run("interpreted", func(t *testing.T) { test(interpreted(t)) })
	t.Run("gpu", func(t *testing.T) {
		hardware.Driver(t)
		isolate.Run(t, func() { test(onGPU(t)) })
	})
}
