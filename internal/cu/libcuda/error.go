package libcuda

import (
	"fmt"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

// Cause is why there is no usable driver.
type Cause int

// The causes.
const (
	Unsupported   Cause = iota + 1 // not 64-bit Linux or Windows
	NotFound                       // no candidate exists
	NotLibrary                     // a file is there, but does not load or has no cuInit
	Stub                           // the toolkit's link-time stub: 34
	Mismatch                       // the library does not fit the kernel module: 803, 804
	MissingSymbol                  // a required symbol is missing
	NoDevice                       // 100
	InitFailed                     // cuInit gave any other code
)

var causes = map[Cause]string{
	Unsupported:   "unsupported platform",
	NotFound:      "driver not found",
	NotLibrary:    "not a driver library",
	Stub:          "stub in place of the driver",
	Mismatch:      "driver mismatch",
	MissingSymbol: "driver too old",
	NoDevice:      "no device",
	InitFailed:    "driver did not start",
}

func (c Cause) String() string {
	if words, ok := causes[c]; ok {
		return words
	}
	return fmt.Sprintf("cause %d", int(c))
}

// LoadError is a failure of Load.
type LoadError struct {
	Cause    Cause
	Path     string        // the file at fault; for NotFound, the first candidate
	Attempts []dl.Attempt  // the candidates passed over, in order
	Reason   string        // the loader's or the driver's words; for Unsupported, the platform
	Symbol   string        // the first required symbol that is missing
	Version  int           // the driver's, or zero if unknown
	Code     driver.Result // what cuInit gave, if it failed
}

func (e *LoadError) Error() string {
	if e.Path == "" {
		return fmt.Sprintf("%v: %s", e.Cause, e.Reason)
	}
	return fmt.Sprintf("%v: %s: %s", e.Cause, e.Path, e.Reason)
}
