// Package dl loads shared libraries and calls their functions, with or without
// cgo. It works on 64-bit Linux and Windows; elsewhere Open gives ErrUnsupported.
package dl

import (
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"runtime"
	"strings"
)

// Why a library did not open.
var (
	ErrUnsupported = errors.New("loading libraries is not supported on " + runtime.GOOS + "/" + runtime.GOARCH)
	ErrNotFound    = errors.New("library not found")
	ErrNotLibrary  = errors.New("not a loadable library")
)

// Attempt is a candidate that was passed over, and why.
type Attempt struct{ Path, Reason string }

// Error is a failure to open one library. It matches ErrNotLibrary if a file
// was there, and ErrNotFound if not.
type Error struct {
	Name   string // what was asked for
	Exists bool
	Path   string // the file that is there, if known; else Name
	Reason string // mostly the system loader's words
}

func (e *Error) Error() string { return fmt.Sprintf("load %s: %s", e.Path, e.Reason) }

func (e *Error) Unwrap() error {
	if e.Exists {
		return ErrNotLibrary
	}
	return ErrNotFound
}

// Library is an open shared library. All but Close is safe for concurrent use.
type Library struct {
	handle uintptr
	path   string
}

// Open loads a library by its path, or by a bare name through the system's
// search path. It fails with ErrUnsupported or an *Error.
func Open(name string) (*Library, error) {
	if name == "" || strings.ContainsRune(name, 0) {
		// The loader takes an empty name for the program itself.
		return nil, &Error{Name: name, Path: name, Reason: "not a file name"}
	}
	handle, path, err := open(name)
	if err != nil {
		return nil, err
	}
	return &Library{handle, resolve(path)}, nil
}

// Search yields what to Open, in order, for each candidate. Linux's loader stops at
// the first file that has a bare name, good or not, so each such file follows the
// name. The name itself is left out if one of them could hang or kill the loader,
// unless it stands for a library that is already loaded.
func Search(candidates []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, candidate := range candidates {
			for _, name := range search(candidate) {
				if !yield(name) {
					return
				}
			}
		}
	}
}

// OpenFirst opens the first library of Search that loads and that accept, unless it
// is nil, takes. A refused library is closed. The attempts are those passed over.
// If that is all of them, the error is the most telling one:
// accept's first, else the first ErrNotLibrary, else the first ErrNotFound.
func OpenFirst(candidates []string, accept func(*Library) error) (*Library, []Attempt, error) {
	var attempts []Attempt
	var refused, broken, missing error
	for name := range Search(candidates) {
		lib, err := Open(name)
		var failed *Error
		switch {
		case errors.As(err, &failed):
			attempts = append(attempts, Attempt{name, failed.Reason})
			if failed.Exists {
				broken = first(broken, err)
			}
			missing = first(missing, err)
			continue
		case err != nil:
			return nil, attempts, err
		case accept != nil:
			err = accept(lib)
		}
		if err == nil {
			return lib, attempts, nil
		}
		// Left loaded, it would answer to its soname for the whole process.
		lib.Close()
		attempts = append(attempts, Attempt{name, err.Error()})
		refused = first(refused, err)
	}
	return nil, attempts, first(refused, broken, missing, ErrNotFound)
}

// Driver is the bare name by which NVRTC and NCCL open the CUDA driver on Linux.
const Driver = "libcuda.so.1"

// PassOverHazards comes before loading a library that opens name by itself. If that search
// could meet a file that hangs or kills the loader, a good copy is loaded for it to find
// instead. It fails if there is none.
func PassOverHazards(name string) error {
	path, reason := hazard(name)
	if path == "" {
		return nil
	}
	_, _, _ = OpenFirst([]string{name}, nil) // Only whether the hazard is gone matters.
	if path, _ = hazard(name); path == "" {
		return nil
	}
	return fmt.Errorf("it would open %s, which is on the loader's path and is %s", path, reason)
}

func first(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

// Path is the file that was loaded: absolute, with links followed.
func (l *Library) Path() string { return l.path }

// Symbol is the address of a symbol, or zero if the library lacks it.
func (l *Library) Symbol(name string) uintptr {
	if l == nil || l.handle == 0 || strings.ContainsRune(name, 0) {
		return 0
	}
	return lookup(l.handle, name)
}

// Close gives the library back. None of its code may be running, or run later.
func (l *Library) Close() {
	if l != nil && l.handle != 0 {
		unload(l.handle)
		l.handle = 0
	}
}

func resolve(path string) string {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return path
	}
	if abs, err := filepath.Abs(target); err == nil {
		return abs
	}
	return target
}
