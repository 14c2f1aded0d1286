package libcuda

import (
	"os"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

// Values of CUcoredumpSettings and CUCoredumpGenerationFlags.
const (
	dumpOnException = 1
	dumpAborts      = 2
	dumpFlags       = 7

	dumpSkipsAbort = 16
)

// Dumps asks the driver, and reads the variable for each setting that it is too old to tell.
func (l *library) Dumps() driver.DumpSettings {
	f := dl.NewFrame()
	defer f.Release()
	get := func(attribute uintptr, bytes, mask uint64, variable bool) bool {
		if callIn(f, l.coredumpGetAttribute, attribute, f.Out(0), f.In(1, bytes)) != driver.Success {
			return variable
		}
		return f.Word(0)&mask != 0
	}
	return driver.DumpSettings{
		On: get(dumpOnException, 1, 1, os.Getenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION") == "1"),
		Resumes: get(dumpFlags, 4, dumpSkipsAbort, strings.Contains(os.Getenv("CUDA_COREDUMP_GENERATION_FLAGS"), "skip_abort")) ||
			!get(dumpAborts, 1, 1, os.Getenv("CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION") != "0"),
	}
}
