//go:build !windows

package main

import (
	"runtime"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

func loaderName() string {
	if runtime.GOOS == "darwin" {
		return "/System/Library/Frameworks/OpenCL.framework/OpenCL"
	}
	return "libOpenCL.so.1"
}

func goString(text *byte) string { return unix.BytePtrToString(text) }

func openLibrary(name string) (symbol func(string) (uintptr, error), err error) {
	lib, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	return func(name string) (uintptr, error) { return purego.Dlsym(lib, name) }, err
}
