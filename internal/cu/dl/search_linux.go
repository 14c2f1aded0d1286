//go:build amd64 || arm64

package dl

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebitengine/purego"
)

func search(name string) []string {
	if name == "" || strings.Contains(name, "/") {
		return []string{name}
	}
	files := filesNamed(name)
	// The loader answers with a loaded copy before it looks at any file.
	if slices.ContainsFunc(files, func(path string) bool { return unfit(path) != "" }) && !isLoaded(name) {
		return files
	}
	return append([]string{name}, files...)
}

// hazard gives a file that a search for name could meet and would not survive.
func hazard(name string) (path, reason string) {
	for _, path := range filesNamed(name) {
		if reason := unfit(path); reason != "" && reason != isDirectory && reason != denied && !isLoaded(name) {
			return path, reason
		}
	}
	return "", ""
}

// filesNamed lists what the loader could find for a bare name, in its order.
func filesNamed(name string) (files []string) {
	var paths []string
	for _, dir := range searchDirs() {
		if dir, err := filepath.Abs(dir); err == nil {
			paths = append(append(paths, unfitVariants(dir, name)...), filepath.Join(dir, name))
		}
	}
	// The cache comes before the system's own folders, which end the list.
	system := len(paths)
	for system > 0 && strings.HasPrefix(strings.TrimPrefix(paths[system-1], "/usr"), "/lib") {
		system--
	}
	var seen []os.FileInfo
	for _, path := range slices.Insert(paths, system, cached(name)...) {
		info, err := os.Stat(path)
		if err == nil && !slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			files, seen = append(files, path), append(seen, info)
		}
	}
	return files
}

// unfitVariants gives the bad files among the builds for newer processors, which glibc tries first.
// A good one is left to the loader, since only that knows whether this processor can run it.
func unfitVariants(dir, name string) (paths []string) {
	dir = filepath.Join(dir, "glibc-hwcaps")
	levels, _ := os.ReadDir(dir) // Most folders have none.
	for _, level := range levels {
		if path := filepath.Join(dir, level.Name(), name); unfit(path) != "" {
			paths = append(paths, path)
		}
	}
	return paths
}

// searchDirs asks the loader, which read LD_LIBRARY_PATH when the process started
// and also knows the program's own run path.
func searchDirs() []string {
	const getList, getSize = 4, 5 // RTLD_DI_SERINFO, RTLD_DI_SERINFOSIZE
	const headerSize, entrySize = 16, 16
	program, err := purego.Dlopen("", purego.RTLD_NOW)
	dlinfo := lookup(purego.RTLD_DEFAULT, "dlinfo")
	f := NewFrame()
	defer f.Release()
	header := make([]byte, headerSize+entrySize)
	if err != nil || dlinfo == 0 || f.Call(dlinfo, program, getSize, f.Bytes(header)) != 0 {
		return filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")) // musl does not tell
	}
	list := make([]byte, max(len(header), int(word(header))))
	copy(list, header)
	if f.Call(dlinfo, program, getList, f.Bytes(list)) != 0 {
		return nil
	}
	dirs := make([]string, binary.NativeEndian.Uint32(header[8:]))
	for i := range dirs {
		dirs[i] = String(word(list[headerSize+i*entrySize:]))
	}
	return dirs
}

// cached gives ldconfig's paths for a name. Each format of its cache holds them as C strings.
func cached(name string) (paths []string) {
	cache, _ := os.ReadFile("/etc/ld.so.cache") // not every system has one
	for text := range strings.SplitSeq(string(cache), "\x00") {
		if filepath.IsAbs(text) && filepath.Base(text) == name {
			paths = append(paths, text)
		}
	}
	return paths
}

func word(b []byte) uintptr { return uintptr(binary.NativeEndian.Uint64(b)) }
