package dl

import (
	"os"
	"path/filepath"
	"slices"
)

// ToolkitRoots lists the CUDA toolkits that the environment points to.
func ToolkitRoots() []string {
	var roots []string
	for _, variable := range []string{"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"} {
		if root := os.Getenv(variable); root != "" && !slices.Contains(roots, root) {
			roots = append(roots, root)
		}
	}
	return roots
}

// InToolkit lists where a library of the toolkit may be: first where the user points, and
// in each place under each of its names in turn.
func InToolkit(goos string, names ...string) []string {
	subdirs, last := []string{"lib64", "lib"}, []string{"", "/usr/local/cuda/lib64"} // The empty one is the system's search path.
	if goos == "windows" {
		subdirs, last = []string{"bin/x64", "bin", "Library/bin"}, last[:1]
	}
	var dirs, paths []string
	for _, root := range ToolkitRoots() {
		for _, subdir := range subdirs {
			dirs = append(dirs, filepath.Join(root, subdir))
		}
	}
	for _, dir := range append(dirs, last...) {
		for _, name := range names {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}
