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
	dumpFile        = 5
	dumpFlags       = 7

	dumpSkipsAbort = 16
	// dumpSkipsAll leaves out the abort, all memory and the modules as they were given.
	dumpSkipsAll = 63
)

func (l *library) PrimaryCtxActive(d driver.Device) (bool, driver.Result) {
	f := dl.NewFrame()
	defer f.Release()
	r := callIn(f, l.devicePrimaryCtxGetState, uintptr(d), f.Out(0), f.Out(1))
	return r == driver.Success && f.Int32(1) != 0, r
}

func (l *library) Dumps(ofContext bool) (s driver.DumpSettings) {
	fn := l.coredumpGetAttributeGlobal
	if ofContext {
		fn = l.coredumpGetAttribute
	}
	f := dl.NewFrame()
	defer f.Release()
	get := func(attribute uintptr, bytes uint64) (uint64, bool) {
		r := callIn(f, fn, attribute, f.Out(0), f.In(1, bytes))
		return f.Word(0), r == driver.Success
	}
	on, known := get(dumpOnException, 1)
	if !known { // An older driver has only the variables.
		return driver.DumpSettings{
			On: os.Getenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION") == "1", File: os.Getenv("CUDA_COREDUMP_FILE"),
			Resumes: os.Getenv("CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION") == "0" || strings.Contains(os.Getenv("CUDA_COREDUMP_GENERATION_FLAGS"), "skip_abort"),
		}
	}
	if s.On = on != 0; !s.On {
		return s
	}
	flags, hasFlags := get(dumpFlags, 4)
	aborts, hasAborts := get(dumpAborts, 1)
	s.Resumes = hasFlags && flags&dumpSkipsAbort != 0 || hasAborts && aborts == 0
	// The attribute has the time filled in already, so the variable is the better template.
	name := make([]byte, 1024)
	if s.File = os.Getenv("CUDA_COREDUMP_FILE"); s.File == "" && callIn(f, fn, dumpFile, f.Bytes(name), f.In(1, uint64(len(name)))) == driver.Success {
		s.File = dl.StringIn(name)
	}
	return s
}

func (l *library) SetDumps(file string) driver.Result {
	f := dl.NewFrame()
	defer f.Release()
	set := func(attribute, value uintptr, bytes int) driver.Result {
		return callIn(f, l.coredumpSetAttributeGlobal, attribute, value, f.In(1, uint64(bytes)))
	}
	// The flags come first, since a driver that lacks them would abort the process after a dump.
	r := set(dumpFlags, f.In(0, dumpSkipsAll), 4)
	if r == driver.Success {
		r = set(dumpFile, f.CString(file), len(file)+1)
	}
	if r == driver.Success {
		r = set(dumpOnException, f.In(0, 1), 1)
	}
	return r
}
