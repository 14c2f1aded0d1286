package main

import (
	"fmt"
	"syscall"
)

func loaderName() string { return "OpenCL.dll" }

func openLibrary(name string) (symbol func(string) (uintptr, error), err error) {
	lib, err := syscall.LoadLibrary(name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return func(name string) (uintptr, error) { return syscall.GetProcAddress(lib, name) }, nil
}
