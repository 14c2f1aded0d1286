package nvrtc

import (
	"fmt"
	"log/slog"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
)

const (
	float16Header = "cuda_fp16.h"
	maxLogLines   = 40 // in a message; the Log field has them all
	optionBytes   = 2000
)

// quoted is a user's word as it goes into a message, of bounded length.
func quoted(word string) string { return report.Short(strconv.Quote(word)) }

// firstOptions gives as many options as a message has room for.
func firstOptions(options []string, show func(string) string) []string {
	shown := make([]string, len(options))
	for i, option := range options {
		shown[i] = show(option)
	}
	return report.First(shown, optionBytes)
}

// message lays out a heading, indented details, and where to read more.
func message(anchor, heading string, details ...string) string {
	lines := slices.Concat([]string{"nvrtc: " + heading}, details, []string{report.See(anchor)})
	return strings.Join(lines, "\n  ")
}

// CompileError is a program that does not compile, or whose text or options
// were refused.
type CompileError struct {
	Name string
	// Options are all that NVRTC was given, those that Compile adds included.
	// If it was never called, they are the program's.
	Options []string
	// Log is the compiler's, or else says why the program was refused.
	Log string
}

func (e *CompileError) Error() string {
	e = report.OrZero(e)
	return message("nvrtc-compile-error", quoted(e.Name)+" does not compile", e.details()...)
}

func (e *CompileError) details() []string {
	lines := slices.DeleteFunc(strings.Split(e.Log, "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
	if more := len(lines) - maxLogLines; more > 1 {
		lines = append(lines[:maxLogLines], fmt.Sprintf("(%d more lines are in the error's Log)", more))
	}
	if strings.Contains(e.Log, "  \uFEFF") {
		lines = slices.Insert(lines, 0, "a header starts with a byte-order mark: save it without one, or #include it by its name and not through a macro or an option")
	}
	if len(e.Options) > 0 {
		lines = append(lines, fmt.Sprint("options: ", firstOptions(e.Options, quoted)))
	}
	return lines
}

// LogValue implements [slog.LogValuer].
func (e *CompileError) LogValue() slog.Value { return report.OrZero(e).logValue("compile error") }

func (e *CompileError) logValue(cause string, more ...slog.Attr) slog.Value {
	return slog.GroupValue(append([]slog.Attr{
		slog.String("cause", cause),
		slog.String("program", report.Short(e.Name)),
		slog.Any("options", firstOptions(e.Options, report.Short)),
		slog.String("log", e.Log),
	}, more...)...)
}

// IncludeError is an #include of a file that was not found. It wraps a
// [*CompileError].
type IncludeError struct {
	Header  string
	compile CompileError
}

func (e *IncludeError) Error() string {
	e = report.OrZero(e)
	return message("include-not-found",
		fmt.Sprintf("%s includes %s, which was not found", quoted(e.compile.Name), quoted(e.Header)),
		append(e.compile.details(), includeRemedy(e.Header))...)
}

func (e *IncludeError) Unwrap() error { return &report.OrZero(e).compile }

// LogValue implements [slog.LogValuer].
func (e *IncludeError) LogValue() slog.Value {
	e = report.OrZero(e)
	return e.compile.logValue("include not found", slog.String("header", report.Short(e.Header)))
}

const toolkitRemedy = "set CUDA_HOME to the toolkit's directory, or add its include directory to Program.IncludeDirs"

var (
	toolkitHeader = regexp.MustCompile(`^(cuda[_./]|(crt|nv|cub|thrust)/|cooperative_groups|mma\.h$|vector_(types|functions)\.h$)`)
	hostHeader    = regexp.MustCompile(`^(c?(assert|float|limits|math|stddef|stdint|stdio|stdlib|string)(\.h)?|algorithm|array|iostream|type_traits|utility|vector)$`)
)

func includeRemedy(header string) string {
	switch {
	case toolkitHeader.MatchString(header):
		return "it comes with the CUDA toolkit: " + toolkitRemedy
	case hostHeader.MatchString(header):
		return "NVRTC has no host headers: printf, assert and the math functions need none, and the toolkit's <cuda/std/...> replace many others"
	}
	return "put its text in Program.Headers, or its directory in Program.IncludeDirs"
}

// Float16Error is an #include of cuda_fp16.h or cuda_bf16.h where the CUDA
// toolkit's headers were not found. It wraps a [*CompileError].
type Float16Error struct {
	Header  string
	compile CompileError
}

func (e *Float16Error) Error() string {
	e = report.OrZero(e)
	return message("float16-header-not-found",
		fmt.Sprintf("%s includes %s, which was not found: float16 needs the CUDA toolkit's headers", quoted(e.compile.Name), quoted(e.Header)),
		append(e.compile.details(), toolkitRemedy)...)
}

func (e *Float16Error) Unwrap() error { return &report.OrZero(e).compile }

// LogValue implements [slog.LogValuer].
func (e *Float16Error) LogValue() slog.Value {
	e = report.OrZero(e)
	return e.compile.logValue("float16 header not found", slog.String("header", report.Short(e.Header)))
}

// The log quotes source lines, indented, so only a line's own start counts.
var missingInclude = regexp.MustCompile(`(?m)^(?:\S.*catastrophic|Command-line) error(?: #[\w-]+)?: (?:cannot|could not) open source file "([^"\n]+)"`)

// explain returns the most specific error that the log supports.
func explain(e *CompileError) error {
	match := missingInclude.FindStringSubmatch(e.Log)
	if match == nil {
		return e
	}
	if base := path.Base(match[1]); base == float16Header || base == "cuda_bf16.h" {
		return &Float16Error{Header: match[1], compile: *e}
	}
	return &IncludeError{Header: match[1], compile: *e}
}

// LibraryError means that no working NVRTC library was found. A program with
// precompiled PTX at hand can fall back to that.
type LibraryError struct {
	Tried []string // each path or bare name, in order

	reasons []string // why each of Tried was no good
	pinned  bool     // GPUSINK_LIBNVRTC chose the one path
}

func (e *LibraryError) Error() string {
	e = report.OrZero(e)
	remedy := "install NVRTC (it comes with the CUDA toolkit, not the driver), or set " + libraryVariable + " to the library's path"
	if e.pinned {
		remedy = libraryVariable + " is set, so no other path was tried: correct it, or unset it"
	}
	return report.Fit(e, message("nvrtc-library-not-found", "no usable NVRTC library was found",
		append(e.attempts(), remedy, "only compiling CUDA C needs it: precompiled PTX needs none")...))
}

func (e *LibraryError) attempts() []string {
	lines := make([]string, len(e.Tried))
	for i, name := range e.Tried {
		lines[i] = "tried " + report.Plain(name)
		if i < len(e.reasons) {
			lines[i] += ": " + report.Plain(strings.Join(strings.Fields(e.reasons[i]), " "))
		}
	}
	return report.First(lines, report.ListBytes)
}

// LogValue implements [slog.LogValuer].
func (e *LibraryError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.String("cause", "NVRTC library not found"), slog.Any("attempts", e.attempts()))
}

// TargetError means that no NVRTC that was found can make code that the target
// would load.
type TargetError struct {
	Name    string // the program's
	Library string // the path of the first NVRTC found

	release version
	device  device
	reason  string
}

func (e *TargetError) Error() string {
	e = report.OrZero(e)
	details := []string{e.reason}
	if e.Library != "" {
		details = []string{
			fmt.Sprintf("the device has compute capability %s, and its driver is for CUDA %s", e.device.capability, e.device.driver),
			fmt.Sprintf("NVRTC is %s (%s)", e.release, report.Plain(e.Library)),
			e.reason,
		}
	}
	return report.Fit(e, message("nvrtc-cannot-target-this-device", "cannot compile "+quoted(e.Name)+" for this device", details...))
}

// LogValue implements [slog.LogValuer].
func (e *TargetError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e,
		slog.String("cause", "cannot target this device"),
		slog.String("program", e.Name),
		slog.String("compute_capability", e.device.capability.String()),
		slog.String("driver", e.device.driver.String()),
		slog.String("nvrtc", e.release.String()),
		slog.String("library", e.Library),
		slog.String("reason", e.reason),
	)
}
