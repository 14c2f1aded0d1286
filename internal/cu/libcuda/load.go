// Package libcuda binds NVIDIA's driver library, with no need for cgo.
package libcuda

import (
	"errors"
	"os"
	"runtime"
	"sync"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

// PathVariable names the only library to try, unless it is empty.
const PathVariable = "GPUSINK_LIBCUDA"

var loaded struct {
	sync.Mutex
	lib *library
}

// Load finds and initializes the driver.
// The first success serves the whole process. A failure is a *LoadError, and
// the next call tries again.
func Load() (driver.Driver, error) {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.lib == nil {
		lib, err := load(candidates())
		if err != nil {
			return nil, err
		}
		loaded.lib = lib
	}
	return loaded.lib, nil
}

func candidates() []string {
	if path := os.Getenv(PathVariable); path != "" {
		return []string{path}
	}
	if runtime.GOOS == "windows" {
		return []string{"nvcuda.dll"}
	}
	multiarch := "/usr/lib/x86_64-linux-gnu"
	if runtime.GOARCH == "arm64" {
		multiarch = "/usr/lib/aarch64-linux-gnu"
	}
	return []string{
		"libcuda.so.1",
		"/usr/lib/wsl/lib/libcuda.so.1",
		"/usr/local/nvidia/lib64/libcuda.so.1", // container mounts
		"/usr/local/nvidia/lib/libcuda.so.1",
		multiarch + "/libcuda.so.1",
		"/usr/lib64/libcuda.so.1",
		"/usr/lib/libcuda.so.1",
		"/run/opengl-driver/lib/libcuda.so.1", // NixOS
		"libcuda.so",                          // last, as it is often the toolkit's stub
	}
}

// load passes over what is no driver, and stops at the first that is one, even
// if it fails: a driver that has run is unsafe to unload, and two in one process
// would give other libraries a different one than ours.
func load(candidates []string) (*library, error) {
	var code driver.Result
	file, attempts, err := dl.OpenFirst(candidates, func(file *dl.Library) error {
		cuInit := file.Symbol("cuInit")
		if cuInit == 0 {
			return &LoadError{Cause: NotLibrary, Path: file.Path(), Reason: "it has no cuInit", Symbol: "cuInit"}
		}
		if code = call(cuInit, 0); code == driver.StubLibrary {
			return &LoadError{Cause: Stub, Path: file.Path(), Reason: code.String(), Code: code}
		}
		return nil
	})
	if err != nil {
		return nil, searchError(err, attempts)
	}

	lib := &library{info: driver.Info{Path: file.Path()}}
	missing := lib.bind(file)
	if version, r := getInt(lib.driverGetVersion); r == driver.Success {
		lib.info.Version = version
	}
	e := &LoadError{Path: file.Path(), Attempts: attempts, Reason: code.String(), Version: lib.info.Version, Code: code}
	switch {
	case code == driver.SystemDriverMismatch || code == driver.CompatNotSupported:
		e.Cause = Mismatch
	case code == driver.NoDevice:
		e.Cause = NoDevice
	case code != driver.Success:
		e.Cause = InitFailed
	case missing != "":
		e.Cause, e.Symbol, e.Reason = MissingSymbol, missing, "it has no "+missing
	default:
		lib.startLog()
		return lib, nil
	}
	return nil, e
}

func searchError(err error, attempts []dl.Attempt) *LoadError {
	var e *LoadError
	var open *dl.Error
	switch {
	case errors.As(err, &e):
	case errors.Is(err, dl.ErrUnsupported):
		e = &LoadError{Cause: Unsupported, Reason: runtime.GOOS + "/" + runtime.GOARCH}
	case !errors.As(err, &open):
		e = &LoadError{Cause: NotFound, Reason: err.Error()}
	case open.Exists:
		e = &LoadError{Cause: NotLibrary, Path: open.Path, Reason: open.Reason}
	default:
		e = &LoadError{Cause: NotFound, Path: open.Path, Reason: open.Reason}
	}
	e.Attempts = attempts
	return e
}
