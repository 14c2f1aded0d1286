package cuda

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/libcuda"
	"github.com/gpusink/gpusink/internal/report"
)

// ErrNoGPU is matched, through [errors.Is], by every error that means that this
// process has no usable GPU: the cue for a CPU fallback.
var ErrNoGPU = report.New("no usable GPU")

// noGPU makes the error that embeds it match ErrNoGPU.
type noGPU struct{}

// Is reports whether target is [ErrNoGPU].
func (noGPU) Is(target error) bool { return target == ErrNoGPU }

func advise(cause, remedy, anchor string) string {
	return report.Fit(ErrNoGPU, cause) + adviceLine(remedy, anchor)
}

func adviceLine(remedy, anchor string) string {
	return "\n  " + remedy + "; " + report.See(anchor)
}

// LibraryNotFoundError means that the NVIDIA driver's library is not there.
type LibraryNotFoundError struct {
	noGPU
	Tried []string // Tried lists the paths and bare names, in the order tried.

	reasons []string // reasons are the loader's, one for each of Tried.
}

func (e *LibraryNotFoundError) Error() string {
	e = report.OrZero(e)
	var b strings.Builder
	b.WriteString("the NVIDIA driver's library was not found")
	for i, path := range e.Tried {
		if b.WriteString("\n  tried " + report.Plain(path)); i < len(e.reasons) {
			b.WriteString(": " + report.Plain(e.reasons[i]))
		}
	}
	return advise(b.String(), "install the driver, give the container a GPU, or set "+libcuda.PathVariable+" to the library",
		"driver-library-not-found")
}

// LogValue implements [slog.LogValuer].
func (e *LibraryNotFoundError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.Any("tried", e.Tried))
}

// NotLibraryError means that a file stands where the driver's library should, but
// is not one that this process can load.
type NotLibraryError struct {
	noGPU
	Path, Reason string
}

func (e *NotLibraryError) Error() string {
	e = report.OrZero(e)
	return advise(fmt.Sprintf("%s is not a CUDA driver library: %s", report.Plain(e.Path), report.Plain(strings.TrimPrefix(e.Reason, e.Path+": "))),
		"reinstall the driver, or set "+libcuda.PathVariable+" to the real library", "not-a-driver-library")
}

// LogValue implements [slog.LogValuer].
func (e *NotLibraryError) LogValue() slog.Value {
	return report.Log(e, slog.String("path", report.OrZero(e).Path))
}

// StubError means that the library found is the toolkit's stub, which is only for
// linking against.
type StubError struct {
	noGPU
	Path string
}

func (e *StubError) Error() string {
	e = report.OrZero(e)
	return advise(report.Plain(e.Path)+" is the CUDA toolkit's stub, not a driver",
		"take its folder off LD_LIBRARY_PATH, and install the driver if there is none", "stub-library")
}

// LogValue implements [slog.LogValuer].
func (e *StubError) LogValue() slog.Value {
	return report.Log(e, slog.String("path", report.OrZero(e).Path))
}

// MismatchError means that the driver's library and its kernel module do not match.
type MismatchError struct {
	noGPU
	Path string
	Err  error // Err is a *DriverError with code 803 or 804.
}

func (e *MismatchError) Error() string {
	e = report.OrZero(e)
	return advise(fmt.Sprintf("%s does not match the driver's kernel module: %v", report.Plain(e.Path), e.Err),
		"reboot if the driver was just updated, or remove the container's cuda-compat package", "driver-mismatch")
}

func (e *MismatchError) Unwrap() error { return report.OrZero(e).Err }

// LogValue implements [slog.LogValuer].
func (e *MismatchError) LogValue() slog.Value {
	return report.Log(e, slog.String("path", report.OrZero(e).Path))
}

// SymbolError means that the driver lacks a required function.
type SymbolError struct {
	noGPU
	Path, Symbol string
	Version      string // Version is the driver's CUDA version, if it is known.
}

func (e *SymbolError) Error() string {
	e = report.OrZero(e)
	cause := fmt.Sprintf("%s has no %s: the driver is too old", report.Plain(e.Path), e.Symbol)
	if e.Version != "" {
		cause += " (CUDA " + e.Version + ")"
	}
	return advise(cause, "install one for CUDA "+driver.VersionString(driver.OldestVersion)+" or later", "driver-too-old")
}

// LogValue implements [slog.LogValuer].
func (e *SymbolError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.String("path", e.Path), slog.String("symbol", e.Symbol))
}

const visibleVariable = "CUDA_VISIBLE_DEVICES"

// NoDeviceError means that the driver works and shows no GPU.
type NoDeviceError struct {
	noGPU
	// Visible is CUDA_VISIBLE_DEVICES, and Masked whether it is set, even to nothing.
	Visible string
	Masked  bool
}

func noDevice() *NoDeviceError {
	e := new(NoDeviceError)
	e.Visible, e.Masked = os.LookupEnv(visibleVariable)
	return e
}

func (e *NoDeviceError) Error() string {
	e = report.OrZero(e)
	if e.Masked {
		return advise(fmt.Sprintf("the driver shows no device, with %s=%q", visibleVariable, e.Visible),
			"unset it, or name a GPU that nvidia-smi -L lists", "no-device")
	}
	return advise("the driver shows no device", "check that nvidia-smi -L lists one here", "no-device")
}

// LogValue implements [slog.LogValuer].
func (e *NoDeviceError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.Bool("masked", e.Masked), slog.String("visible", e.Visible))
}

// OrdinalError means that there are devices, but none with this number. It does
// not match [ErrNoGPU].
type OrdinalError struct {
	Ordinal, Count int
}

func (e *OrdinalError) Error() string {
	e = report.OrZero(e)
	return advise(fmt.Sprintf("there is no device %d: this process sees %s", e.Ordinal, report.Count(e.Count, "device")),
		fmt.Sprintf("use an ordinal from 0 to %d", e.Count-1), "ordinal-out-of-range")
}

// LogValue implements [slog.LogValuer].
func (e *OrdinalError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.Int("ordinal", e.Ordinal), slog.Int("count", e.Count))
}

// startError is a driver or a device that is there and will not start.
type startError struct {
	noGPU
	what string
	err  error
}

func (e *startError) Error() string {
	return advise(fmt.Sprintf("%s did not start: %v", e.what, e.err), "run nvidia-smi to see its state", "driver-did-not-start")
}

func (e *startError) Unwrap() error        { return e.err }
func (e *startError) LogValue() slog.Value { return report.Log(e, slog.Any("cause", e.err)) }

func explainLoad(err error) error {
	var e *libcuda.LoadError
	if !errors.As(err, &e) {
		return err
	}
	code := &DriverError{Code: int(e.Code), Call: "cuInit"}
	switch e.Cause {
	case libcuda.Unsupported:
		return &UnsupportedError{Feature: "CUDA", Needs: "64-bit Linux or Windows, and this is " + e.Reason, Err: ErrNoGPU}
	case libcuda.NotFound:
		missing := new(LibraryNotFoundError)
		for _, a := range e.Attempts {
			missing.Tried = append(missing.Tried, a.Path)
			missing.reasons = append(missing.reasons, strings.TrimPrefix(a.Reason, a.Path+": "))
		}
		return missing
	case libcuda.NotLibrary:
		return &NotLibraryError{Path: e.Path, Reason: e.Reason}
	case libcuda.Stub:
		return &StubError{Path: e.Path}
	case libcuda.Mismatch:
		return &MismatchError{Path: e.Path, Err: code}
	case libcuda.MissingSymbol:
		missing := &SymbolError{Path: e.Path, Symbol: e.Symbol}
		if e.Version > 0 {
			missing.Version = driver.VersionString(e.Version)
		}
		return missing
	case libcuda.NoDevice:
		return noDevice()
	}
	return &startError{what: "the driver in " + e.Path, err: code}
}
