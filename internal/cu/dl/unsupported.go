//go:build !((linux || windows) && (amd64 || arm64))

package dl

// No library opens here, so there is never a symbol to find or to call.

func open(string) (uintptr, string, error) { return 0, "", ErrUnsupported }
func search(name string) []string          { return []string{name} }
func hazard(string) (path, reason string)  { return "", "" }

func lookup(uintptr, string) uintptr { return 0 }
func cString(*byte) string           { return "" }
func unload(uintptr)                 {}

// CallWith is CallWord for a caller that has heap memory of its own for the arguments.
func CallWith(uintptr, []uintptr) uintptr { return ^uintptr(0) }

func newCallback(any) (uintptr, error) { return 0, ErrUnsupported }

// Bind makes *fn call the C function at addr.
func Bind[F any](*F, uintptr) {}
