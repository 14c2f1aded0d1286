//go:build !windows

package main

import "github.com/ebitengine/purego"

var libraryNames = []string{"libcublas.so.13", "libcublas.so.12"}

func openLibrary(name string) (symbol func(string) (uintptr, error), err error) {
	lib, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	return func(name string) (uintptr, error) { return purego.Dlsym(lib, name) }, err
}
