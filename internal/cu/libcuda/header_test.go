package libcuda

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
)

// toolkit gives a path beneath GPUSINK_CUDA_HOME.
func toolkit(t *testing.T, path string) string {
	t.Helper()
	home := os.Getenv("GPUSINK_CUDA_HOME")
	if home == "" {
		fakecuda.Unavailable(t, "GPUSINK_CUDA_HOME does not name a folder with include/cuda.h and lib/stubs/libcuda.so")
	}
	path = filepath.Join(home, path)
	_, err := os.Stat(path)
	require.NoError(t, err, "GPUSINK_CUDA_HOME is wrong")
	return path
}

func header(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(toolkit(t, "include/"+name))
	require.NoError(t, err)
	return string(text)
}

func number(t *testing.T, digits string) int {
	t.Helper()
	n, err := strconv.Atoi(digits)
	require.NoError(t, err)
	return n
}

// holds has the C compiler check each claim about cuda.h.
func holds(t *testing.T, claims []string) {
	t.Helper()
	source := "#include <stddef.h>\n#include <cuda.h>\n#define QUOTE(x) #x\n#define EXPANSION(x) QUOTE(x)\n"
	for _, claim := range claims {
		source += fmt.Sprintf("_Static_assert(%s, %[1]q);\n", claim)
	}
	fakecuda.Library(t, "claims.so", source, "-isystem", toolkit(t, "include"))
}

func TestHeaderResults(t *testing.T) {
	text := header(t, "cuda.h")
	theirs := map[driver.Result]string{}
	for _, m := range regexp.MustCompile(`(?m)^\s+(CUDA_SUCCESS|CUDA_ERROR_\w+)\s*=\s*(\d+)`).FindAllStringSubmatch(text, -1) {
		r := driver.Result(number(t, m[2]))
		theirs[r] = m[1]
		assert.Equal(t, m[1], r.Name())
	}
	require.NotEmpty(t, theirs)
	if version := number(t, regexp.MustCompile(`#define CUDA_VERSION (\d+)`).FindStringSubmatch(text)[1]); version < 13020 {
		t.Skipf("the codes of CUDA %s match, but checking the rest takes 13.2", driver.VersionString(version))
	}
	for r := range driver.Result(10_000) {
		assert.Equal(t, theirs[r], r.Name(), int(r))
	}
}

func TestHeaderConstantsAndLayouts(t *testing.T) {
	var props poolProps
	var config launchConfig
	var claims []string
	for prefix, values := range map[string]map[string]any{
		"CUDA_ERROR_": {
			"INVALID_VALUE": driver.InvalidValue, "OUT_OF_MEMORY": driver.OutOfMemory,
			"NOT_INITIALIZED": driver.NotInitialized, "DEINITIALIZED": driver.Deinitialized,
			"STUB_LIBRARY": driver.StubLibrary, "NO_DEVICE": driver.NoDevice,
			"INVALID_DEVICE": driver.InvalidDevice, "INVALID_IMAGE": driver.InvalidImage,
			"INVALID_CONTEXT": driver.InvalidContext, "NO_BINARY_FOR_GPU": driver.NoBinaryForGPU,
			"ECC_UNCORRECTABLE": driver.ECCUncorrectable, "INVALID_PTX": driver.InvalidPTX,
			"NVLINK_UNCORRECTABLE": driver.NVLinkUncorrectable, "UNSUPPORTED_PTX_VERSION": driver.UnsupportedPTXVersion,
			"JIT_COMPILER_NOT_FOUND": driver.JITCompilerNotFound, "JIT_COMPILATION_DISABLED": driver.JITCompilationDisabled,
			"INVALID_HANDLE": driver.InvalidHandle, "ILLEGAL_STATE": driver.IllegalState,
			"NOT_FOUND": driver.NotFound, "NOT_READY": driver.NotReady,
			"ILLEGAL_ADDRESS": driver.IllegalAddress, "LAUNCH_OUT_OF_RESOURCES": driver.LaunchOutOfResources,
			"CONTEXT_IS_DESTROYED": driver.ContextIsDestroyed, "ASSERT": driver.Assert,
			"MISALIGNED_ADDRESS": driver.MisalignedAddress, "LAUNCH_FAILED": driver.LaunchFailed,
			"NOT_PERMITTED": driver.NotPermitted, "NOT_SUPPORTED": driver.NotSupported,
			"SYSTEM_DRIVER_MISMATCH": driver.SystemDriverMismatch, "COMPAT_NOT_SUPPORTED_ON_DEVICE": driver.CompatNotSupported,
			"STREAM_CAPTURE_UNSUPPORTED": driver.CaptureUnsupported, "STREAM_CAPTURE_INVALIDATED": driver.CaptureInvalidated,
			"EXTERNAL_DEVICE": driver.ExternalDevice, "INVALID_SOURCE": driver.InvalidSource, "UNKNOWN": driver.Unknown,
			"COOPERATIVE_LAUNCH_TOO_LARGE": driver.CooperativeTooLarge, "INVALID_CLUSTER_SIZE": driver.InvalidClusterSize,
		},
		"CU_DEVICE_ATTRIBUTE_": {
			"MAX_THREADS_PER_BLOCK": driver.MaxThreadsPerBlock, "WARP_SIZE": driver.WarpSize,
			"MAX_BLOCK_DIM_X": driver.MaxBlockDimX, "MAX_BLOCK_DIM_Y": driver.MaxBlockDimY, "MAX_BLOCK_DIM_Z": driver.MaxBlockDimZ,
			"MAX_GRID_DIM_X": driver.MaxGridDimX, "MAX_GRID_DIM_Y": driver.MaxGridDimY, "MAX_GRID_DIM_Z": driver.MaxGridDimZ,
			"MULTIPROCESSOR_COUNT": driver.MultiprocessorCount, "UNIFIED_ADDRESSING": driver.UnifiedAddressing,
			"COMPUTE_CAPABILITY_MAJOR": driver.ComputeCapabilityMajor, "COMPUTE_CAPABILITY_MINOR": driver.ComputeCapabilityMinor,
			"MAX_SHARED_MEMORY_PER_BLOCK": driver.MaxSharedMemoryPerBlock, "MEMORY_POOLS_SUPPORTED": driver.MemoryPoolsSupported,
			"MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": driver.MaxSharedMemoryPerBlockOptin,
		},
		"CU_FUNC_ATTRIBUTE_": {
			"MAX_THREADS_PER_BLOCK": driver.FuncMaxThreadsPerBlock, "SHARED_SIZE_BYTES": driver.FuncSharedSizeBytes, "NUM_REGS": driver.FuncRegisters,
			"MAX_DYNAMIC_SHARED_SIZE_BYTES": driver.FuncMaxDynamicSharedSize, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED": driver.FuncLargeClusters,
		},
		"CU_STREAM_CAPTURE_": {
			"MODE_GLOBAL": driver.CaptureGlobal, "MODE_THREAD_LOCAL": driver.CaptureThreadLocal,
			"MODE_RELAXED": driver.CaptureRelaxed, "STATUS_NONE": driver.NotCapturing,
			"STATUS_ACTIVE": driver.Capturing, "STATUS_INVALIDATED": driver.CaptureRuined,
		},
		"(size_t)CU_STREAM_":       {"LEGACY": driver.StreamLegacy, "PER_THREAD": driver.StreamPerThread, "NON_BLOCKING": streamNonBlocking},
		"(size_t)CU_LAUNCH_PARAM_": {"END": launchParamEnd, "BUFFER_POINTER": launchParamPointer, "BUFFER_SIZE": launchParamSize},
		"CU_POINTER_ATTRIBUTE_":    {"DEVICE_ORDINAL": pointerDeviceOrdinal, "RANGE_START_ADDR": pointerRangeStart, "RANGE_SIZE": pointerRangeSize, "MAPPED": pointerMapped},
		"CU_COREDUMP_": {
			"ENABLE_ON_EXCEPTION": dumpOnException, "TRIGGER_HOST": dumpAborts, "GENERATION_FLAGS": dumpFlags,
			"SKIP_ABORT": dumpSkipsAbort,
		},
		"CU_LAUNCH_ATTRIBUTE_": {"COOPERATIVE": launchCooperative, "CLUSTER_DIMENSION": launchCluster},
		"CU_GRAPH_":            {"MEM_ATTR_RESERVED_MEM_CURRENT": graphMemReservedNow, "NODE_TYPE_KERNEL": kernelNode},
		"CU_LOG_LEVEL_":        {"ERROR": logLevelError},
		"CU_MEMPOOL_ATTR_":     {"RELEASE_THRESHOLD": poolReleaseThreshold, "RESERVED_MEM_CURRENT": poolReservedNow, "USED_MEM_CURRENT": poolUsedNow},
		"CU_MEMHOSTALLOC_":     {"PORTABLE": hostAllocPortable, "DEVICEMAP": hostAllocDeviceMap},
		"CU_MEM_":              {"ALLOCATION_TYPE_PINNED": allocationPinned, "LOCATION_TYPE_DEVICE": locationDevice, "HANDLE_TYPE_NONE": 0},
		"CU_JIT_":              {"ERROR_LOG_BUFFER": jitErrorLog, "ERROR_LOG_BUFFER_SIZE_BYTES": jitErrorLogSize},
		"CU_EVENT_":            {"DEFAULT": 0, "DISABLE_TIMING": eventDisableTiming},
		"sizeof": {
			"(CUresult)": unsafe.Sizeof(driver.Success), "(CUdevice)": unsafe.Sizeof(driver.Device(0)),
			"(CUdeviceptr)": unsafe.Sizeof(driver.Ptr(0)), "(CUstream)": unsafe.Sizeof(driver.Stream(0)),
			"(CUstreamCaptureMode)": unsafe.Sizeof(driver.CaptureGlobal), "(CUstreamCaptureStatus)": 4,
			"(CUjit_option)": 4, "(CUmemPoolProps)": unsafe.Sizeof(props),
			"(CUlaunchConfig)": unsafe.Offsetof(config.list), "(CUlaunchAttribute)": unsafe.Sizeof(config.list[0]),
		},
		"offsetof(CUlaunchConfig, ": {
			"blockDimX)": unsafe.Offsetof(config.block), "sharedMemBytes)": unsafe.Offsetof(config.shared), "hStream)": unsafe.Offsetof(config.stream),
			"attrs)": unsafe.Offsetof(config.attributes), "numAttrs)": unsafe.Offsetof(config.count),
		},
		"offsetof(CUlaunchAttribute, ": {"value)": unsafe.Offsetof(config.list[0].value)},
		"_Alignof":                     {"(CUmemPoolProps)": unsafe.Alignof(props)},
		"offsetof(CUmemPoolProps, ": {
			"allocType)": unsafe.Offsetof(props.allocType), "handleTypes)": unsafe.Offsetof(props.handleTypes),
			"location.type)": unsafe.Offsetof(props.locationType), "location.id)": unsafe.Offsetof(props.locationID),
		},
	} {
		for name, value := range values {
			claims = append(claims, fmt.Sprintf("%s%s == %d", prefix, name, value))
		}
	}
	holds(t, claims)
}

func TestHeaderSymbolNames(t *testing.T) {
	stub, err := dl.Open(toolkit(t, "lib/stubs/libcuda.so"))
	require.NoError(t, err)
	defer stub.Close()
	var claims []string
	for _, s := range new(procs).symbols() {
		assert.NotZero(t, stub.Symbol(s.name), "the stub has no %s", s.name)
		if s.name != "cuEventElapsedTime" && s.name != "cuStreamGetCaptureInfo_v2" { // their successors are too new
			claims = append(claims, fmt.Sprintf("!__builtin_strcmp(EXPANSION(%s), %q)", strings.TrimSuffix(s.name, "_v2"), s.name))
		}
	}
	holds(t, claims)
}

// cudaTypedefs.h has a type for each ABI of a function, named for the version that brought it.
func TestHeaderSymbolAges(t *testing.T) {
	versions := map[string][]int{}
	for _, m := range regexp.MustCompile(`\*PFN_(cu\w+)_v(\d+)\)`).FindAllStringSubmatch(header(t, "cudaTypedefs.h"), -1) {
		versions[m[1]] = append(versions[m[1]], number(t, m[2]))
	}
	newest := map[driver.Feature]int{}
	for _, s := range new(procs).symbols() {
		base, second := strings.CutSuffix(s.name, "_v2")
		abis := slices.Compact(slices.Sorted(slices.Values(versions[base])))
		require.NotEmpty(t, abis, s.name)
		if second {
			abis = abis[1:]
			require.NotEmpty(t, abis, s.name)
		}
		newest[s.group] = max(newest[s.group], abis[0])
	}
	assert.Equal(t, driver.OldestVersion, newest[required])
	for f := range driver.NumFeatures {
		assert.Equal(t, f.Since(), newest[f], f)
	}
}

func TestHeaderSignatures(t *testing.T) { fakecuda.CheckSignatures(t, toolkit(t, "include")) }

func TestRealStub(t *testing.T) {
	path := toolkit(t, "lib/stubs/libcuda.so")
	e := loadError(t, path)
	assert.Equal(t, Stub, e.Cause)
	assert.Equal(t, resolved(t, path), e.Path)
	// Its soname is the driver's, so it would hide the driver from other libraries.
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	assert.NotContains(t, string(maps), e.Path, "the stub is still loaded")
}
