package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
)

func (d *diagnosis) printJSON() (ok bool) {
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	if err := out.Encode(d); err != nil {
		fmt.Fprintf(os.Stderr, "gpusink doctor: %v\n", err)
		return false
	}
	return true
}

func (d *diagnosis) print() {
	fmt.Printf("Built with %s for %s\n", d.Go, d.Platform)
	d.Driver.print()
	for _, dev := range d.Devices {
		dev.print()
	}
	if d.NVRTC.Available {
		fmt.Println("NVRTC (optional): compiles CUDA C")
	} else {
		reason, _, _ := strings.Cut(d.NVRTC.Reason, "\n")
		fmt.Printf("NVRTC (optional): not available\n  %s\n", reason)
	}
	d.NVTX.print()
	for _, f := range d.Files {
		f.print()
	}
	if d.OK {
		fmt.Println("\nAll is well.")
	} else {
		fmt.Println("\nSomething does not work: see each PROBLEM above.")
	}
}

func printProblem(text string) {
	if text != "" {
		fmt.Println(indent("  ", "PROBLEM: "+text))
	}
}

func (r *driverReport) print() {
	if r.Library == "" {
		fmt.Println("Driver: none")
	} else {
		fmt.Printf("Driver: %s, for CUDA %s\n", r.Library, r.CUDA)
	}
	for _, f := range r.Features {
		switch {
		case f.Available:
			fmt.Printf("  %s: yes\n", f.Name)
		case f.tooNew:
			fmt.Printf("  %s: no (optional; needs a driver for CUDA %s or later)\n", f.Name, f.NeedsCUDA)
		default:
			fmt.Printf("  %s: no (optional)\n", f.Name)
		}
	}
	if r.Advice != "" {
		fmt.Println("  advice: " + r.Advice)
	}
	printProblem(r.Problem)
}

func (r *nvtxReport) print() {
	switch {
	case r.Library != "":
		fmt.Printf("NVTX (optional): %s shows labels in Nsight\n", report.Plain(r.Library))
	case r.Profiler:
		fmt.Printf("NVTX (optional): a profiler is attached, but will show no labels\n  %s\n", r.Reason)
	default:
		fmt.Printf("NVTX (optional): not available, so Nsight would show no labels\n  %s\n", r.Reason)
	}
}

func (r *deviceReport) print() {
	if r.Name == "" {
		fmt.Printf("Device %d: did not open\n", r.Ordinal)
	} else {
		fmt.Printf("Device %d: %s, %s\n", r.Ordinal, r.Name, r.Architecture)
	}
	if r.TotalBytes > 0 {
		fmt.Printf("  memory: %s free of %s\n", report.Size(r.FreeBytes), report.Size(r.TotalBytes))
	}
	if r.KernelOK {
		fmt.Println("  test kernel: ran, and its result is right")
	}
	printProblem(r.Problem)
}

func (r *fileReport) print() {
	heading := "File " + r.Path
	if r.Format != "" {
		heading += ": " + r.Format
	}
	if len(r.Targets) > 0 {
		heading += " for " + strings.Join(r.Targets, ", ")
	}
	fmt.Println(heading)
	for _, k := range r.Kernels {
		if len(k.ParamBytes) == 0 {
			fmt.Printf("  kernel %q: no parameters\n", k.Name)
		} else {
			fmt.Printf("  kernel %q: parameters of %s bytes\n", k.Name, numbers(k.ParamBytes))
		}
		fmt.Println("    " + coverageText(k.Guard, k.Unchecked))
	}
	switch {
	case r.Problem != "":
	case r.Kernels == nil:
		fmt.Println("  only a driver can list its kernels")
	case len(r.Kernels) == 0:
		fmt.Println("  it has no kernels")
	}
	switch {
	case len(r.LoadedOn) > 0:
		fmt.Printf("  loads on device %s\n", numbers(r.LoadedOn))
	case r.Problem == "":
		fmt.Println("  passes the checks that need no GPU, but was not loaded")
	}
	printProblem(r.Problem)
}

func numbers(values []int) string {
	words := make([]string, len(values))
	for i, v := range values {
		words[i] = strconv.Itoa(v)
	}
	return strings.Join(words, ", ")
}
