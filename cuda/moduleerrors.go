package cuda

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/internal/report"
)

// ModuleProblem is why a module did not load, or lacks what was asked for. Each is
// an error that [errors.Is] finds in a [ModuleError].
type ModuleProblem int

// The problems.
const (
	ErrEmptyImage    ModuleProblem = iota + 1 // The image has nothing in it.
	ErrUTF16                                  // The text is in UTF-16 or UTF-32.
	ErrSourceCode                             // CUDA C was given as PTX.
	ErrLFSPointer                             // A Git LFS pointer stands in place of the file.
	ErrTruncated                              // The cubin or fatbin ends early.
	ErrImageTooLarge                          // The image is over 1 GiB.
	ErrUnknownFormat                          // The driver reads no such format.
	ErrPTXVersion                             // The PTX is newer than the driver.
	ErrArchitecture                           // The code is for another GPU.
	ErrPTXSyntax                              // The PTX does not compile.
	ErrNoKernel                               // No kernel has that name.
	ErrNoGlobal                               // No variable has that name.
	ErrUnlinked                               // The kernel needs code or data from another file.
)

var problems = map[ModuleProblem]struct{ name, remedy string }{
	ErrEmptyImage:    {"empty image", "check the step that builds or embeds the file"},
	ErrUTF16:         {"UTF-16 text", "save it as UTF-8, and write it with nvcc -o rather than a PowerShell redirection"},
	ErrSourceCode:    {"CUDA C source", "compile it first, with nvcc -ptx or package nvrtc"},
	ErrLFSPointer:    {"Git LFS pointer", "run git lfs pull, or keep the file out of LFS, which go get does not fetch"},
	ErrTruncated:     {"truncated image", "build or copy it again, as a binary file"},
	ErrImageTooLarge: {"image too large", "split the module, or build it for fewer architectures"},
	ErrUnknownFormat: {"unknown format", "give the output of nvcc -ptx, -cubin or -fatbin"},
	ErrPTXVersion:    {"PTX too new", "update the driver, build with an older toolkit, or ship a cubin"},
	ErrArchitecture:  {"wrong architecture", "build for this device, or include PTX for an older one"},
	ErrPTXSyntax:     {"invalid PTX", "mend the line that the log names"},
	ErrNoKernel:      {"unknown kernel", "use a name from the module"},
	ErrNoGlobal:      {"unknown global", "use a name from the module, declared __device__ or __constant__"},
	ErrUnlinked:      {"unlinked kernel", "build it without -rdc=true, or link it with nvcc -dlink -cubin"},
}

func (p ModuleProblem) Error() string {
	if known, ok := problems[p]; ok {
		return known.name
	}
	return "module problem " + strconv.Itoa(int(p))
}

// LogValue implements [slog.LogValuer].
func (p ModuleProblem) LogValue() slog.Value { return report.Log(p) }

// ModuleError is an image that did not load, or a name that is not in a module.
type ModuleError struct {
	Problem ModuleProblem
	Detail  string // Detail says what was found.
	Log     string // Log is the JIT compiler's log, with the line numbers of the PTX as given.
	Err     error  // Err is a *DriverError if it was the driver that refused.

	remedy string // The remedy replaces the problem's usual one.
}

func (e *ModuleError) Error() string {
	e = report.OrZero(e)
	text := report.Fit(e, fmt.Sprintf("%v: %s", e.Problem, e.Detail))
	for line := range strings.Lines(e.Log) {
		text += "\n  " + strings.TrimRight(line, "\r\n")
	}
	remedy := e.remedy
	if remedy == "" {
		remedy = problems[e.Problem].remedy
	}
	return text + adviceLine(remedy, strings.ToLower(strings.ReplaceAll(e.Problem.Error(), " ", "-")))
}

func (e *ModuleError) Unwrap() []error {
	e = report.OrZero(e)
	if e.Err == nil {
		return []error{e.Problem}
	}
	return []error{e.Problem, e.Err}
}

// LogValue implements [slog.LogValuer].
func (e *ModuleError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.String("problem", e.Problem.Error()), slog.String("detail", e.Detail), slog.String("log", e.Log))
}

func explainImage(err error) error {
	var e *modimage.Error
	if !errors.As(err, &e) {
		return err
	}
	problem, known := map[modimage.Cause]ModuleProblem{
		modimage.Empty: ErrEmptyImage, modimage.UTF16: ErrUTF16, modimage.Source: ErrSourceCode,
		modimage.LFSPointer: ErrLFSPointer, modimage.Truncated: ErrTruncated, modimage.TooLarge: ErrImageTooLarge,
	}[e.Cause]
	if !known {
		problem = ErrUnknownFormat
	}
	return &ModuleError{Problem: problem, Detail: e.Detail}
}

// refusesCode is true of the results that find fault with compiled code.
func refusesCode(r driver.Result) bool {
	switch r {
	case driver.UnsupportedPTXVersion, driver.NoBinaryForGPU, driver.InvalidPTX, driver.InvalidImage, driver.InvalidSource:
		return true
	}
	return false
}

// explainLoad says why the driver refused an image that looked sound.
func (d *device) explainLoad(image *modimage.Image, log string, r driver.Result) error {
	err := d.cu.Check("cuModuleLoadDataEx", r)
	if !refusesCode(r) {
		return err
	}
	e := &ModuleError{Log: strings.TrimSpace(log), Err: err}
	version := d.drv.Info().Version
	switch {
	case image.Kind == modimage.TileIR:
		e.Problem, e.Detail = ErrUnknownFormat, fmt.Sprintf("the image is Tile IR, and the driver refused it: %v", err)
		e.remedy = "update the driver, which is for CUDA " + driver.VersionString(version) + ", or compile the image to a cubin for this device"
	case image.Kind == modimage.Other:
		e.Problem = ErrUnknownFormat
		e.Detail = fmt.Sprintf("the image starts with the bytes % x, and the driver refused it: %v", image.Bytes[:min(len(image.Bytes), 8)], err)
	case r == driver.UnsupportedPTXVersion:
		e.Problem, e.Detail = ErrPTXVersion, "its PTX"
		if image.PTXVersion > 0 {
			e.Detail = fmt.Sprintf("PTX %d.%d", image.PTXVersion/10, image.PTXVersion%10)
		}
		e.Detail += fmt.Sprintf(" is newer than this driver, which is for CUDA %s and takes PTX up to %s",
			driver.VersionString(version), newestPTX(version))
	case r == driver.NoBinaryForGPU || len(image.Targets) > 0 && !slices.ContainsFunc(image.Targets, d.runs):
		e.Problem = ErrArchitecture
		e.Detail = fmt.Sprintf("the image has code for %s, and device %d (%s) is sm_%d%d",
			someOf(image.Targets), d.ordinal, d.name, d.major, d.minor)
	case len(image.Unlinked) > 0:
		kernel := slices.Min(slices.Collect(maps.Keys(image.Unlinked)))
		return unlinked(kernel, image.Unlinked[kernel], err)
	case image.Kind == modimage.PTX || r == driver.InvalidPTX:
		e.Problem, e.Detail = ErrPTXSyntax, fmt.Sprintf("the driver could not compile it: %v", err)
	default:
		e.Problem, e.Detail = ErrUnknownFormat, fmt.Sprintf("the driver refused it: %v", err)
		e.remedy = "it is damaged, or from a newer toolkit than the driver, which is for CUDA " + driver.VersionString(version)
	}
	return e
}

// newestPTX follows the table in NVIDIA's PTX manual.
func newestPTX(driverVersion int) string {
	major, minor := driverVersion/1000, driverVersion%1000/10
	if major == 12 && minor >= 6 {
		minor--
	}
	return fmt.Sprintf("%d.%d", major-4, minor)
}

func (d *device) runs(target string) bool { return modimage.Runs(target, d.arch()) }

func unlinked(kernel, symbol string, cause error) error {
	detail := fmt.Sprintf("kernel %q needs %q, and the cubin is relocatable and not linked to it", kernel, symbol)
	return &ModuleError{Problem: ErrUnlinked, Detail: detail, Err: cause}
}

// explainKernel says why the driver did not give a kernel.
func (m *Module) explainKernel(d *device, name string, r driver.Result) error {
	symbol := m.code.Unlinked[name]
	if symbol == "" && r == driver.NotFound {
		return m.noKernel(d, name)
	}
	err := d.cu.Check("cuModuleGetFunction", r)
	if symbol == "" || r == driver.OutOfMemory || d.isFatal(err) {
		return err
	}
	return unlinked(name, symbol, err)
}

const mostNames = 20

func someOf(names []string) string {
	if len(names) == 0 {
		return "none"
	}
	text := strings.Join(names[:min(len(names), mostNames)], ", ")
	if more := len(names) - mostNames; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

func (m *Module) noKernel(d *device, name string) error {
	e := &ModuleError{Problem: ErrNoKernel, Detail: fmt.Sprintf("%s has no kernel %q", m.name(), name)}
	names, err := m.kernelNames(d)
	if err != nil {
		e.Err = err
		return e
	}
	e.Detail += "; it has " + someOf(names)
	if i := slices.IndexFunc(names, func(symbol string) bool { return name != "" && modimage.Demangle(symbol) == name }); i >= 0 {
		e.remedy = fmt.Sprintf(`C++ has mangled its name: declare it extern "C", or ask for %q`, names[i])
	}
	return e
}

func (m *Module) noGlobal(name string) error {
	e := &ModuleError{Problem: ErrNoGlobal, Detail: fmt.Sprintf("%s has no variable %q", m.name(), name)}
	if m.code.Listed {
		var names []string
		for _, g := range m.code.Globals {
			if !strings.HasPrefix(g.Name, "$") && !strings.HasPrefix(g.Name, "__") { // Such names are the compiler's own.
				names = append(names, g.Name)
			}
		}
		e.Detail += "; it has " + someOf(names)
	}
	return e
}
