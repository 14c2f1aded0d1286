package main

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

var libraryNames = []string{"cublas64_13.dll", "cublas64_12.dll"}

func init() {
	if toolkit := os.Getenv("CUDA_PATH"); filepath.IsAbs(toolkit) {
		libraryNames = append(libraryNames, filepath.Join(toolkit, `bin\x64\cublas64_13.dll`), filepath.Join(toolkit, `bin\cublas64_12.dll`))
	}
}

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
