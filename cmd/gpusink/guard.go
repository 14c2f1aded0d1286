package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/internal/report"
)

func runGuard(path string, level guard.Level) (ok bool) {
	program, err := guardFile(path, level)
	if err == nil {
		_, err = io.WriteString(os.Stdout, program.Text())
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "gpusink guard: %s: %v\n", report.Plain(path), err)
		return false
	}
	for _, k := range program.Kernels {
		fmt.Fprintf(os.Stderr, "%s: %s\n", k.Name, coverageText(k.Coverage().String(), k.Unchecked))
	}
	return true
}

func guardFile(path string, level guard.Level) (*guard.Program, error) {
	data, err := readImage(path, pipeTime)
	if err != nil {
		return nil, err
	}
	image, err := modimage.Parse(data)
	if err != nil {
		return nil, err
	}
	return guardImage(image, level)
}

func guardImage(image *modimage.Image, level guard.Level) (*guard.Program, error) {
	text, err := image.PTX(0)
	if err != nil {
		return nil, err
	}
	return guard.Rewrite(text, level)
}

// addCoverage says what can be told with no device.
func addCoverage(kernels []kernelReport, image *modimage.Image) {
	why, rewritten := "it is not in the image's PTX", map[string]*guard.Kernel{}
	if program, err := guardImage(image, guard.Full); err != nil {
		why = err.Error()
	} else {
		for _, k := range program.Kernels {
			rewritten[k.Name] = k
		}
	}
	for i := range kernels {
		r := &kernels[i]
		r.Guard, r.Unchecked = guard.Unguarded.String(), []string{why}
		if k := rewritten[r.Name]; k != nil {
			r.Guard, r.Unchecked = k.Coverage().String(), k.Unchecked
		}
	}
}

func coverageText(coverage string, why []string) string {
	if len(why) == 0 {
		return coverage
	}
	return coverage + ": " + strings.Join(why, "; ")
}
