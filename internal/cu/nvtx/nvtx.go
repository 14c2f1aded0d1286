// Package nvtx names ranges of a thread's calls for NVIDIA's profilers. It loads NVIDIA's
// library only if a profiler is attached.
package nvtx

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/report"
)

const libraryVariable = "GPUSINK_LIBNVTX"

// Attached reports whether a profiler wants ranges. It tells NVIDIA's library so by the same variable.
func Attached() bool { return os.Getenv("NVTX_INJECTION64_PATH") != "" }

// Library is NVIDIA's library, which passes each range on to the profiler.
type Library struct {
	Path      string
	push, pop uintptr
}

// Load finds the library, whether or not a profiler is attached.
func Load() (*Library, error) {
	paths := candidates()
	if only := os.Getenv(libraryVariable); only != "" {
		paths = []string{only}
	}
	l := new(Library)
	file, _, err := dl.OpenFirst(paths, func(file *dl.Library) error {
		if l.push, l.pop = file.Symbol("nvtxRangePushA"), file.Symbol("nvtxRangePop"); l.push == 0 || l.pop == 0 {
			return fmt.Errorf("%s is not NVTX: it lacks nvtxRangePushA or nvtxRangePop", file.Path())
		}
		return nil
	})
	if errors.Is(err, dl.ErrNotFound) && len(paths) > 1 {
		err = fmt.Errorf("%s was not found", filepath.Base(paths[0]))
	}
	if err != nil {
		return nil, fmt.Errorf("%s; install conda-forge's cuda-nvtx or the CUDA toolkit, or set %s to the library", report.Plain(err.Error()), libraryVariable)
	}
	l.Path = file.Path()
	return l, nil
}

// candidates has the library's present name, and the one that it had up to CUDA 12.8.
func candidates() []string {
	if runtime.GOOS == "windows" {
		return dl.InToolkit(runtime.GOOS, "nvtx3interop.dll", "nvToolsExt64_1.dll")
	}
	return dl.InToolkit(runtime.GOOS, "libnvtx3interop.so.1", "libnvToolsExt.so.1")
}

var (
	active atomic.Pointer[Library]
	once   sync.Once
)

// Start turns ranges on if a profiler is attached. A program must run as well without
// the library as with it, so only the doctor says that it is missing.
func Start() {
	once.Do(func() {
		if Attached() {
			l, _ := Load()
			active.Store(l)
		}
	})
}

// On reports whether Push may be called.
func On() bool { return active.Load() != nil }

// Ranges is the number of nested ranges that Push has opened.
type Ranges int

// Push opens a range for each name that is not empty, the outermost first. Ranges belong to
// a thread, so the goroutine is locked to its own until it calls Pop.
func Push(names ...string) (opened Ranges) {
	runtime.LockOSThread()
	f := dl.NewFrame()
	defer f.Release()
	for _, name := range names {
		if name != "" {
			f.Call(active.Load().push, f.CString(report.Plain(name)))
			opened++
		}
	}
	return opened
}

// Pop closes the ranges.
func (r Ranges) Pop() {
	for range r {
		dl.Call(active.Load().pop)
	}
	runtime.UnlockOSThread()
}
