//go:build amd64 || arm64

package dl

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// open never searches the working directory or PATH, where anyone could plant
// a library: a bare name is looked for beside the program and in System32.
func open(name string) (handle uintptr, path string, err error) {
	path = name
	bare := filepath.Base(name) == name
	flags := uintptr(windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if !bare {
		// Finding dependencies beside the library takes an absolute path.
		if path, err = filepath.Abs(name); err != nil {
			return 0, "", &Error{Name: name, Path: name, Reason: err.Error()}
		}
		flags |= windows.LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR
	}
	module, err := windows.LoadLibraryEx(path, 0, flags)
	if err != nil {
		e := &Error{Name: name, Path: name, Reason: err.Error()}
		if bare {
			e.Exists = !errors.Is(err, windows.ERROR_MOD_NOT_FOUND)
		} else if _, statErr := os.Stat(path); statErr == nil {
			// "Not found" may be about a dependency.
			e.Exists = true
		}
		return 0, "", e
	}
	buf := make([]uint16, windows.MAX_LONG_PATH)
	if n, err := windows.GetModuleFileName(module, &buf[0], uint32(len(buf))); err == nil {
		path = windows.UTF16ToString(buf[:n])
	}
	return uintptr(module), path, nil
}

func cString(p *byte) string { return windows.BytePtrToString(p) }

func search(name string) []string { return []string{name} }

func hazard(string) (path, reason string) { return "", "" }

func lookup(handle uintptr, name string) uintptr {
	addr, _ := windows.GetProcAddress(windows.Handle(handle), name) // zero says it all
	return addr
}

func unload(handle uintptr) {
	_ = windows.FreeLibrary(windows.Handle(handle)) // fails only for a bad handle
}
