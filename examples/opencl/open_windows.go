package main

import (
	"fmt"
	"path/filepath"

	"golang.org/x/sys/windows"
)

func loaderName() string { return "OpenCL.dll" }

func goString(text *byte) string { return windows.BytePtrToString(text) }

// openLibrary never searches the working directory or PATH, where anyone could plant a library.
func openLibrary(name string) (symbol func(string) (uintptr, error), err error) {
	flags := uintptr(windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if filepath.IsAbs(name) {
		flags |= windows.LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR // What it needs may lie beside it.
	}
	lib, err := windows.LoadLibraryEx(name, 0, flags)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return func(name string) (uintptr, error) { return windows.GetProcAddress(lib, name) }, nil
}
