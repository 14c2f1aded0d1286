package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/test/samples"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

const header = ".version 7.0\n.target sm_75\n.address_size 64\n"

// smallPTX has only kernels that the fake driver knows.
const smallPTX = header + `.visible .entry noop() { ret; }
.visible .entry check_index(.param .u32 i, .param .u32 n) { ret; }
`

func write[T string | []byte](t *testing.T, name string, data T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(data), 0o600))
	return path
}

func decode(t *testing.T, o outcome) (d diagnosis) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(o.stdout), &d), o.stdout)
	require.Equal(t, o.status == 0, d.OK)
	return d
}

func TestDoctorWithAWorkingDriver(t *testing.T) {
	library, file := fakecuda.Build(t, fakecuda.Options{Devices: 2}), write(t, "small.ptx", smallPTX)
	out := gpusink(t, withLibrary(t, library), "doctor", file).exits(t, 0).stdout
	for _, want := range []string{
		"Driver: " + library + ", for CUDA 13.0", "memory pools: yes", "Device 0: ", "Device 1: ", "free of 1 GiB",
		"its result is right", "NVRTC (optional): not available", "small.ptx: PTX 7.0 for compute_75",
		`kernel "check_index": parameters of 4, 4 bytes`, `kernel "noop": no parameters`, "loads on device 0, 1", "All is well.",
	} {
		assert.Contains(t, out, want)
	}
	assert.NotContains(t, out, "PROBLEM")

	d := decode(t, gpusink(t, withLibrary(t, library), "doctor", file, "--json").exits(t, 0))
	assert.Equal(t, library, d.Driver.Library)
	require.Len(t, d.Devices, 2)
	assert.True(t, d.Devices[1].KernelOK)
	assert.EqualValues(t, 1<<30, d.Devices[1].TotalBytes)
	assert.Equal(t, []fileReport{{
		Path: file, Format: "PTX 7.0", Targets: []string{"compute_75"}, LoadedOn: []int{0, 1},
		Kernels: []kernelReport{{"check_index", []int{4, 4}, "wholly guarded", nil}, {"noop", []int{}, "wholly guarded", nil}},
	}}, d.Files)
}

func TestDoctorSaysWhetherNsightWouldShowLabels(t *testing.T) {
	env := fakeDriver(t, fakecuda.Options{})
	doctor := func(library, profiler string, args ...string) outcome {
		return gpusink(t, append([]string{"GPUSINK_LIBNVTX=" + library, "NVTX_INJECTION64_PATH=" + profiler}, env...), append([]string{"doctor"}, args...)...).exits(t, 0)
	}
	good := fakecuda.Library(t, "libnvtx.so", "int nvtxRangePushA() { return 0; } int nvtxRangePop() { return 0; }")
	other := fakecuda.Library(t, "libother.so", "int nvtxRangePop() { return 0; }")
	assert.Contains(t, doctor(good, "").stdout, "NVTX (optional): "+good+" shows labels")
	assert.Regexp(t, `Nsight would show no labels\n.*absent.*cuda-nvtx`, doctor("absent", "").stdout)
	assert.Regexp(t, `a profiler is attached, but will show no labels\n.*libother.so is not NVTX.*GPUSINK_LIBNVTX`, doctor(other, "ncu").stdout)
	assert.Equal(t, nvtxReport{Library: good, Profiler: true}, decode(t, doctor(good, "ncu", "--json")).NVTX)
}

func TestDoctorNamesTheDriverThatAFeatureNeeds(t *testing.T) {
	env := fakeDriver(t, fakecuda.Options{Version: 12020, Omit: []string{"cuFuncGetParamInfo"}})
	out := gpusink(t, env, "doctor").exits(t, 0).stdout
	assert.Contains(t, out, "kernel parameter sizes: no (optional; needs a driver for CUDA 12.4 or later)")
}

func TestDoctorTakesADriverWithNoCallbacks(t *testing.T) {
	out := gpusink(t, fakeDriver(t, fakecuda.Options{Omit: []string{"cuStreamAddCallback"}}), "doctor").exits(t, 0).stdout
	assert.Contains(t, out, "stream callbacks: no (optional)\n")
}

func TestDoctorLetsTheDriverJudgeTileIR(t *testing.T) {
	file := write(t, "k.tilebc", "\x7fTileIR\x00\x0d\x01\x00\x00\x00")
	out := gpusink(t, fakeDriver(t, fakecuda.Options{Version: 13020}), "doctor", file).exits(t, 0).stdout
	assert.Contains(t, out, "k.tilebc: Tile IR\n  kernel \"noop\": no parameters\n    not guarded: the image holds no PTX\n  loads on device 0")
}

func TestDoctorListsWhatTheDeviceGets(t *testing.T) {
	test := func(t *testing.T, dev *cuda.Device) {
		if major, _ := dev.ComputeCapability(); major != 9 {
			t.Skip("the samples are for sm_90")
		}
		noPTX := []string{"the image holds no PTX"}
		r := checkFile(write(t, "a.fatbin", samples.ByArchFatbin), []*cuda.Device{dev})
		assert.Empty(t, r.Problem)
		assert.Equal(t, []kernelReport{{"only_new", []int{8}, "not guarded", noPTX}, {"put_word", []int{8, 8}, "not guarded", noPTX}}, r.Kernels)

		r = checkFile(write(t, "a.cubin", samples.RelocatablePrintCubin), []*cuda.Device{dev})
		assert.Contains(t, r.Problem, `on device 0: kernel "say": unlinked kernel`)
		assert.Equal(t, []kernelReport{{"quiet", []int{8}, "not guarded", noPTX}}, r.Kernels)
		assert.Equal(t, []int{0}, r.LoadedOn)
	}
	t.Run("simulated", func(t *testing.T) { test(t, cudatest.New(t, cudatest.Config{}).Device) })
	t.Run("gpu", func(t *testing.T) { test(t, cudatest.New(t, cudatest.Config{GPU: true}).Device) })
}

func TestDoctorGivesCauseAndRemedyForTheDriver(t *testing.T) {
	for anchor, o := range map[string]fakecuda.Options{
		"stub-library":    {InitResult: driver.StubLibrary},
		"driver-mismatch": {InitResult: driver.SystemDriverMismatch},
		"driver-too-old":  {Omit: []string{"cuMemAlloc_v2"}},
		"no-device":       {Devices: -1},
	} {
		t.Run(anchor, func(t *testing.T) {
			out := gpusink(t, fakeDriver(t, o), "doctor").exits(t, 1).stdout
			assert.Regexp(t, `PROBLEM: .+\n.+troubleshooting.md#`+anchor, out)
		})
	}
	t.Run("no library", func(t *testing.T) {
		d := decode(t, gpusink(t, noDriver(t), "doctor", "--json").exits(t, 1))
		assert.Contains(t, d.Driver.Problem, "troubleshooting.md#")
		assert.Empty(t, d.Devices)
	})
}

func TestDoctorReportsADeviceThatDoesNotOpen(t *testing.T) {
	out := gpusink(t, fakeDriver(t, fakecuda.Options{}, "GPUSINK_BLAME=maybe"), "doctor").exits(t, 1).stdout
	assert.Contains(t, out, "Device 0: did not open\n  PROBLEM: GPUSINK_BLAME")
}

func TestDoctorFailsForOneBadFile(t *testing.T) {
	good, bad := write(t, "good.ptx", smallPTX), write(t, "bad.cubin", samples.CubinSM75)
	d := decode(t, gpusink(t, fakeDriver(t, fakecuda.Options{}), "doctor", bad, "--json", good).exits(t, 1))
	require.Len(t, d.Files, 2)
	assert.Contains(t, d.Files[0].Problem, "on device 0: wrong architecture")
	assert.Empty(t, d.Files[0].LoadedOn)
	assert.Equal(t, []int{0}, d.Files[1].LoadedOn)
}

func TestDoctorChecksFilesWithNoGPU(t *testing.T) {
	out := gpusink(t, noDriver(t), "doctor",
		write(t, "k.cubin", samples.CubinSM90), write(t, "k.fatbin", samples.CompressedFatbin)).exits(t, 1).stdout
	for _, want := range []string{
		"k.cubin: cubin for sm_90", `kernel "saxpy": parameters of 4, 4, 8, 8 bytes`,
		"only a driver can list its kernels", "passes the checks that need no GPU, but was not loaded",
	} {
		assert.Contains(t, out, want)
	}
}

func TestDoctorSaysWhyAFileIsNoModule(t *testing.T) {
	huge := write(t, "huge", "")
	require.NoError(t, os.Truncate(huge, modimage.MaxSize+1))
	cases := []struct{ path, want string }{
		{write(t, "a", ""), "#empty-image"},
		{write(t, "a", "\xff\xfe.\x00v\x00e\x00r\x00"), "#utf-16-text"},
		{write(t, "a", `extern "C" __global__ void k() {}`), "#cuda-c-source"},
		{write(t, "a", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"), "#git-lfs-pointer"},
		{write(t, "a", samples.CubinSM90[:500]), "#truncated-image"},
		{write(t, "a", "\x89PNG\r\n\x1a\n"), "#unknown-format"},
		{write(t, "a", "\x89\x01\x00\x02"), "no GPU to try it on"},
		{huge, "image too large: it has 1073741825 bytes"},
		{t.TempDir(), "read "},
		{"--json", "open --json"}, // a name, since it follows --
	}
	args := []string{"doctor", "--json", "--"}
	for _, c := range cases {
		args = append(args, c.path)
	}
	d := decode(t, gpusink(t, noDriver(t), args...).exits(t, 1))
	require.Len(t, d.Files, len(cases))
	for i, c := range cases {
		assert.Contains(t, d.Files[i].Problem, c.want)
	}
}

func TestOldGPUsGetPTXThatTheyCanLoad(t *testing.T) {
	image, err := modimage.Parse(ptxFor(kernels.PTX, 6, 1))
	require.NoError(t, err)
	assert.Equal(t, []string{"compute_50"}, image.Targets)
	assert.Equal(t, kernels.PTX, ptxFor(kernels.PTX, 7, 5))
}

func TestDoctorOnGPU(t *testing.T) {
	drv := hardware.Driver(t)
	good := write(t, "kernels.ptx", kernels.PTX)
	out := gpusink(t, nil, "doctor", good, write(t, "old.ptx", ptxFor(kernels.PTX, 6, 1))).exits(t, 0).stdout
	t.Log("\n" + out)
	assert.Contains(t, out, "Driver: "+drv.Info().Path)
	assert.Contains(t, out, "its result is right")
	assert.Contains(t, out, `kernel "affine": parameters of 24, 8, 8, 4 bytes`)

	bad := write(t, "bad.ptx", header+".visible .entry k() {\n  frobnicate;\n}\n")
	d := decode(t, gpusink(t, nil, "doctor", bad, good, "--json").exits(t, 1))
	require.Len(t, d.Files, 2)
	assert.Contains(t, d.Files[0].Problem, "invalid PTX")
	assert.Contains(t, d.Files[0].Problem, "line 5")
	assert.Contains(t, d.Files[1].LoadedOn, 0)
}

func TestDoctorFailsWhereDumpsSkipTheAbort(t *testing.T) {
	on := []string{"GPUSINK_LIBCUDA=" + fakecuda.Build(t, fakecuda.Options{}), "CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1"}
	for _, skip := range []string{"CUDA_COREDUMP_GENERATION_FLAGS=gzip_compress,skip_abort", "CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION=0"} {
		assert.Contains(t, gpusink(t, append(on, skip), "doctor").exits(t, 1).stdout, "leave skip_abort out")
	}
	gpusink(t, on, "doctor").exits(t, 0)
}
