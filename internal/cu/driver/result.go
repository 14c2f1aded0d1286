package driver

import (
	"fmt"
	"strings"
)

// Result is a CUresult. It is not an error, because Success is one of them.
type Result int32

// Name is the constant's name in cuda.h, or "" for a code that we do not know.
func (r Result) Name() string { return names[r] }

// String gives words, name and number:
// "illegal address (CUDA_ERROR_ILLEGAL_ADDRESS, 700)".
func (r Result) String() string {
	name := r.Name()
	if name == "" {
		return fmt.Sprintf("unknown CUDA result (%d)", int32(r))
	}
	words := strings.TrimPrefix(strings.TrimPrefix(name, "CUDA_"), "ERROR_")
	words = strings.ToLower(strings.ReplaceAll(words, "_", " "))
	switch r {
	case Assert:
		words = "device-side assert failed"
	case Unknown:
		words = "unknown error"
	}
	return fmt.Sprintf("%s (%s, %d)", words, name, int32(r))
}

// Severity says what a result means for the context.
type Severity int

// The severities.
const (
	Recoverable Severity = iota
	// Doubtful codes are fatal only if a second, harmless call fails too.
	Doubtful
	Fatal
)

// Severity classifies r as cuda.h does. The header is silent on hardware errors
// and on codes newer than it, and 911 is fatal only when it is asynchronous.
func (r Result) Severity() Severity {
	switch r {
	case 226, IllegalAddress, 702, Assert, 714, 715, MisalignedAddress, 717, 718, LaunchFailed, 721, 810:
		return Fatal
	case Deinitialized, ECCUncorrectable, NVLinkUncorrectable, ContextIsDestroyed, ExternalDevice, Unknown:
		return Doubtful
	}
	if r.Name() == "" {
		return Doubtful
	}
	return Recoverable
}
