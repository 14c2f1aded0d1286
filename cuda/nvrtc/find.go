package nvrtc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/gpusink/gpusink/internal/cu/dl"
)

const libraryVariable = "GPUSINK_LIBNVRTC"

// findLibrary returns the first library that can compile for the request's
// device. One that cannot is passed over, as toolkits are often side by side.
func (r *request) findLibrary() (*library, arch, error) {
	missing := &LibraryError{}
	var unsuited *TargetError
	paths := candidates(runtime.GOOS)
	if only := os.Getenv(libraryVariable); only != "" {
		paths, missing.pinned = []string{only}, true
	}
	for path := range dl.Search(paths) {
		lib, err := load(path)
		if err != nil {
			reason := err.Error()
			if failed := (*dl.Error)(nil); errors.As(err, &failed) {
				reason = failed.Reason
			}
			missing.Tried, missing.reasons = append(missing.Tried, path), append(missing.reasons, reason)
			continue
		}
		chosen, err := chooseArch(lib.release, lib.known, r.device, r.wanted)
		if err == nil {
			return lib, chosen, nil
		}
		if unsuited == nil {
			unsuited = &TargetError{Name: r.Name, Library: lib.path, release: lib.release, device: r.device, reason: err.Error()}
		}
	}
	if unsuited != nil {
		return nil, arch{}, unsuited
	}
	return nil, arch{}, missing
}

// candidates lists where the library may be, in each place the newest first.
func candidates(goos string) []string {
	if goos == "windows" {
		return dl.InToolkit(goos, "nvrtc64_130_0.dll", "nvrtc64_120_0.dll", "nvrtc64_112_0.dll")
	}
	return dl.InToolkit(goos, "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2")
}

// toolkitIncludes finds the toolkit's headers. Those installed with the library
// come first, since they are of its version.
func toolkitIncludes(libraryPath string) []string {
	var dirs []string
	for _, relative := range []string{"../include", "../../include", "../../cuda_runtime/include"} {
		dirs = append(dirs, filepath.Join(filepath.Dir(libraryPath), relative))
	}
	for _, root := range dl.ToolkitRoots() {
		for _, subdir := range []string{"include", "targets/x86_64-linux/include", "targets/sbsa-linux/include", "Library/include"} {
			dirs = append(dirs, filepath.Join(root, subdir))
		}
	}
	for _, dir := range dirs {
		if !exists(filepath.Join(dir, float16Header)) {
			continue
		}
		// CUDA 13 moved the C++ library's headers down a level.
		if cccl := filepath.Join(dir, "cccl"); exists(cccl) {
			return []string{dir, cccl}
		}
		return []string{dir}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (l *library) builtinsName() string {
	if runtime.GOOS == "windows" {
		return fmt.Sprintf("nvrtc-builtins64_%d%d.dll", l.release.major, l.release.minor)
	}
	return "libnvrtc-builtins.so." + l.release.String()
}
