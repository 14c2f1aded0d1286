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
	text, err := image.PTX(0)
	if err != nil {
		return nil, err
	}
	return guard.Rewrite(text, level)
}

func coverageText(coverage string, why []string) string {
	if len(why) == 0 {
		return coverage
	}
	return coverage + ": " + strings.Join(why, "; ")
}
