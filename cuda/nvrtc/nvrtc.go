// Package nvrtc compiles CUDA C at run time, to a module that a given device
// and its driver can load.
//
//	image, err := nvrtc.Compile(ctx, dev, nvrtc.Program{Name: "saxpy.cu", Source: source})
//	mod, err := dev.LoadModule(ctx, image)
//
// It needs NVIDIA's NVRTC library, 11.2 or later, but no GPU. The library comes
// with the CUDA toolkit, not the driver, and is loaded on first use. If
// GPUSINK_LIBNVRTC is set, that is the only path tried. Otherwise the first
// library that suits the target is taken from CUDA_HOME, CUDA_PATH,
// CONDA_PREFIX, the system's search path or /usr/local/cuda. On Windows, PATH
// is not searched.
package nvrtc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
)

// Target is what to compile for. A *cuda.Device is one.
type Target interface {
	// ComputeCapability is the device's architecture: 9, 0 for sm_90.
	ComputeCapability() (major, minor int)
	// DriverVersion is the newest CUDA that the driver supports, such as 12, 4.
	DriverVersion() (major, minor int)
}

// Compile compiles p for target. The result is a cubin if NVRTC knows the
// target's architecture, so that it loads even where NVRTC is a later minor
// version than the driver. For a device newer than NVRTC it is PTX. A cubin has
// its PTX behind it, with line information, so that it can be guarded.
//
// An error is a [*CompileError], [*IncludeError], [*Float16Error],
// [*LibraryError] or [*TargetError], or wraps the context's. When ctx ends
// Compile returns at once. NVRTC 12.8 and later then stop early; older versions
// finish in the background. Compile is safe for concurrent use.
func Compile(ctx context.Context, target Target, p Program) ([]byte, error) {
	image, _, err := Instantiate(ctx, target, p)
	return image, err
}

// Instantiate is [Compile] for kernels and variables that have C++ names. Each
// expression names a kernel, as "scale<float, 4>" does, or takes the address of a
// __device__ or __constant__ variable, as "&table<4>" does. Templates among them are
// instantiated. names gives each expression's name in the module, which is the one
// that Module.Kernel and Global take.
func Instantiate(ctx context.Context, target Target, p Program, expressions ...string) (image []byte, names map[string]string, err error) {
	p = p.clone()
	if ctx == nil {
		return nil, nil, &CompileError{Name: p.Name, Options: p.Options, Log: "the context is nil"}
	}
	if ctx.Err() != nil {
		return nil, nil, abandoned(ctx, p.Name)
	}
	if target == nil {
		return nil, nil, &TargetError{Name: p.Name, reason: "the target is nil"}
	}
	req, err := newRequest(target, p, expressions)
	if err != nil {
		return nil, nil, err
	}

	type result struct {
		output
		err error
	}
	done := make(chan result, 1) // so that the goroutine ends with nobody listening
	go func() {
		out, err := req.run(ctx)
		done <- result{out, err}
	}()
	select {
	case r := <-done:
		if r.err == nil || ctx.Err() == nil {
			return r.image, r.names, r.err
		}
	case <-ctx.Done():
	}
	return nil, nil, abandoned(ctx, p.Name)
}

func abandoned(ctx context.Context, name string) error {
	err := ctx.Err()
	if cause := report.Safe(context.Cause(ctx)); !errors.Is(cause, err) {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	return report.Errorf("nvrtc: compile %s: %w", quoted(name), err)
}

// A request is a checked call of Compile. It shares no memory with the caller.
type request struct {
	Program     // with no architecture among its options
	expressions []string
	device      device
	wanted      *arch // the architecture that the options asked for, if any
}

func newRequest(target Target, p Program, expressions []string) (*request, error) {
	req := &request{Program: p, expressions: slices.Clone(expressions)}
	err := cmp.Or(p.check(), checkExpressions(expressions))
	if err == nil {
		req.wanted, req.Options, err = cutArch(p.Options)
	}
	if err != nil {
		return nil, &CompileError{Name: p.Name, Options: p.Options, Log: err.Error()}
	}
	if err := report.Call(func() error {
		req.device.capability.major, req.device.capability.minor = target.ComputeCapability()
		req.device.driver.major, req.device.driver.minor = target.DriverVersion()
		return nil
	}); err != nil {
		return nil, &TargetError{Name: p.Name, reason: "a method of the target failed: " + report.Plain(err.Error())}
	}
	return req, nil
}

var lineOptions = []string{"--generate-line-info", "-lineinfo", "--device-debug", "-G"}

func (r *request) run(ctx context.Context) (output, error) {
	lib, arch, err := r.findLibrary()
	if err != nil {
		return output{}, err
	}
	options := slices.Concat([]string{archOption + "=" + arch.String()}, lib.fixedOptions(), r.Options)
	// The guard names lines of the source. NVRTC takes no option twice, and debugging has them anyway.
	if !slices.ContainsFunc(r.Options, func(o string) bool { return slices.Contains(lineOptions, strings.TrimSpace(o)) }) {
		options = append(options, lineOptions[0])
	}
	for _, dir := range slices.Concat(r.IncludeDirs, toolkitIncludes(lib.path)) {
		options = append(options, "--include-path="+dir)
	}

	out := lib.compile(ctx, r.withTidyFiles(), options, arch.virtual, r.expressions...)
	switch {
	case out.status == statusNoBuiltins:
		return output{}, &LibraryError{Tried: []string{lib.path}, reasons: []string{
			fmt.Sprintf("it needs %s beside it: %s", lib.builtinsName(), out.log),
		}}
	case out.status != statusSuccess:
		return output{}, explain(&CompileError{Name: r.Name, Options: options, Log: out.log})
	case needsLinking(out.image):
		return output{}, &CompileError{Name: r.Name, Options: options,
			Log: "the options ask for code that must be linked before it is loaded: leave out -rdc, -dc, -dlto and --optix-ir"}
	}
	return out, nil
}

// needsLinking reports whether NVRTC gave no module, or a relocatable one.
func needsLinking(image []byte) bool {
	const typeOffset, relocatable = 16, 1 // in an ELF header
	return len(image) <= typeOffset || string(image[:4]) == "\x7fELF" && image[typeOffset] == relocatable
}
