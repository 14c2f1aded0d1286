//go:build amd64 || arm64

package dl

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"runtime"
	"strings"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

func cString(p *byte) string { return unix.BytePtrToString(p) }

func open(name string) (handle uintptr, path string, err error) {
	if strings.Contains(name, "/") {
		if reason := unfit(name); reason != "" {
			return 0, "", &Error{Name: name, Exists: true, Path: name, Reason: reason}
		}
	}
	runtime.LockOSThread() // dlerror is per thread
	defer runtime.UnlockOSThread()
	handle, err = purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return 0, "", diagnose(name, err.Error())
	}
	return handle, loadedPath(handle, name), nil
}

func lookup(handle uintptr, name string) uintptr {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	addr, _ := purego.Dlsym(handle, name) // zero says it all
	return addr
}

func unload(handle uintptr) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = purego.Dlclose(handle) // fails only for a bad handle
}

// loadedPath reads l_name, the second word of the library's link map.
func loadedPath(handle uintptr, name string) string {
	const linkMap = 2 // RTLD_DI_LINKMAP
	dlinfo := lookup(purego.RTLD_DEFAULT, "dlinfo")
	f := NewFrame()
	defer f.Release()
	if dlinfo == 0 || f.Call(dlinfo, handle, linkMap, f.Out(0)) != 0 {
		return name
	}
	entry := Bytes(uintptr(f.Word(0)), 16)
	return String(word(entry[8:]))
}

// diagnose works out from the loader's message whether a file was there. The
// message alone misleads: glibc also says "No such file" of a missing
// dependency, and of a library for another processor.
func diagnose(name, message string) *Error {
	e := &Error{Name: name, Path: name, Reason: strings.TrimPrefix(message, name+": ")}
	noSuchFile := strings.HasSuffix(message, "No such file or directory") &&
		(strings.HasPrefix(message, name+": ") || strings.HasPrefix(message, "Error loading shared library "+name+": "))
	if file, reason, _ := strings.Cut(message, ": "); strings.HasSuffix(file, "/"+name) {
		e.Exists, e.Path, e.Reason = true, file, reason
	} else if file, ok := locate(name); ok {
		e.Exists, e.Path = true, file
		if noSuchFile {
			e.Reason = "the loader passed over it: it may be for another processor"
		}
	} else if !strings.Contains(name, "/") {
		e.Exists = !noSuchFile && !strings.HasPrefix(e.Reason, "cannot open shared object file")
	}
	return e
}

// locate finds the first file that name could mean.
func locate(name string) (string, bool) {
	if strings.Contains(name, "/") {
		_, err := os.Stat(name)
		return name, err == nil
	}
	if files := filesNamed(name); len(files) > 0 {
		return files[0], true
	}
	return "", false
}

// The loader survives these two.
const isDirectory, denied = "is a directory", "permission denied"

// unfit says what is wrong with a file that the loader would not survive: it
// blocks on a pipe, and dies of SIGBUS on a library that was cut short.
func unfit(path string) string {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return ""
	case info.IsDir():
		return isDirectory
	case !info.Mode().IsRegular():
		return "not a regular file"
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		return denied
	} else if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	if need := mappedSize(file); need > uint64(info.Size()) {
		return fmt.Sprintf("truncated: has %d bytes, needs %d", info.Size(), need)
	}
	return ""
}

// mappedSize is where the last loaded segment of a 64-bit ELF file ends. It is zero for anything
// else, which the loader refuses by itself.
func mappedSize(file *os.File) (end uint64) {
	// elf.NewFile would fail on the section table, which a cut file loses first and the loader never reads.
	var header elf.Header64
	if binary.Read(file, binary.NativeEndian, &header) != nil || !bytes.HasPrefix(header.Ident[:], []byte(elf.ELFMAG+"\x02")) {
		return 0
	}
	segments := make([]elf.Prog64, header.Phnum)
	if binary.Read(io.NewSectionReader(file, int64(header.Phoff), math.MaxInt32), binary.NativeEndian, segments) != nil {
		return 0
	}
	for _, s := range segments {
		if elf.ProgType(s.Type) == elf.PT_LOAD {
			end = max(end, s.Off+s.Filesz)
		}
	}
	return end
}
