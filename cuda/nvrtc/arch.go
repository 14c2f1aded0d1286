package nvrtc

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const archOption = "--gpu-architecture"

// A version is a CUDA release or a compute capability.
type version struct{ major, minor int }

func (v version) String() string { return fmt.Sprintf("%d.%d", v.major, v.minor) }

func (v version) compare(w version) int {
	return cmp.Or(cmp.Compare(v.major, w.major), cmp.Compare(v.minor, w.minor))
}

// capabilityOf splits NVRTC's way of writing 8.6, which is 86.
func capabilityOf(n int) version { return version{n / 10, n % 10} }

// A device is a Target's answers.
type device struct{ capability, driver version }

// An arch is a value of NVRTC's -arch option.
type arch struct {
	virtual    bool // PTX rather than machine code
	capability version
	suffix     string // "a" for this capability only, "f" for its family
}

func (a arch) String() string {
	prefix := "sm"
	if a.virtual {
		prefix = "compute"
	}
	return fmt.Sprintf("%s_%d%d%s", prefix, a.capability.major, a.capability.minor, a.suffix)
}

func (a arch) runsOn(capability version) bool {
	switch {
	case a.suffix == "a":
		return a.capability == capability
	case a.suffix == "f" || !a.virtual:
		return a.capability.major == capability.major && a.capability.minor <= capability.minor
	}
	return a.capability.compare(capability) <= 0
}

var archPattern = regexp.MustCompile(`^(sm|compute)_([1-9]\d{1,3})([af]?)$`)

// cutArch takes the architecture out of options. The last one given counts.
func cutArch(options []string) (wanted *arch, rest []string, err error) {
	for i := 0; i < len(options); i++ {
		name, value, joined := strings.Cut(strings.TrimSpace(options[i]), "=")
		if name != archOption && name != "-arch" {
			rest = append(rest, options[i])
			continue
		}
		if !joined && i+1 < len(options) {
			i++
			value = options[i]
		}
		if value == "native" { // nvcc's word for what Compile does unasked
			wanted = nil
			continue
		}
		parts := archPattern.FindStringSubmatch(value)
		if parts == nil {
			return nil, nil, fmt.Errorf("option %s has the value %s, which is not an architecture such as sm_90a or compute_80", name, quoted(value))
		}
		n, _ := strconv.Atoi(parts[2]) // the pattern allows only a few digits
		wanted = &arch{virtual: parts[1] == "compute", capability: capabilityOf(n), suffix: parts[3]}
	}
	return wanted, rest, nil
}

// chooseArch picks what a release of NVRTC, which knows the given capabilities
// in rising order, should make for d. A driver loads machine code from any
// release of its own major version or before, but PTX from no newer release.
func chooseArch(release version, known []version, d device, wanted *arch) (arch, error) {
	if release.major > d.driver.major {
		return arch{}, fmt.Errorf("it is a newer major version than the driver: use NVRTC %d.x, or update the driver", d.driver.major)
	}
	ptxLoads := release.compare(d.driver) <= 0
	if wanted != nil {
		switch {
		case !wanted.runsOn(d.capability):
			return arch{}, fmt.Errorf("the options ask for %s, which the device cannot run: leave out -arch", wanted)
		case !slices.Contains(known, wanted.capability):
			return arch{}, fmt.Errorf("the options ask for %s, which it does not know: leave out -arch, or use another NVRTC", wanted)
		case wanted.virtual && !ptxLoads:
			return arch{}, fmt.Errorf("the options ask for %s, and its PTX is too new for the driver: leave out -arch", wanted)
		}
		return *wanted, nil
	}

	at, exact := slices.BinarySearchFunc(known, d.capability, version.compare)
	switch {
	case exact:
		return arch{capability: d.capability}, nil
	case at == 0:
		return arch{}, fmt.Errorf("the oldest compute capability that it knows is %s: use an older NVRTC", known[0])
	case ptxLoads:
		return arch{virtual: true, capability: known[at-1]}, nil
	case known[at-1].major == d.capability.major:
		return arch{capability: known[at-1]}, nil
	}
	return arch{}, errors.New("it has no machine code for the device, and its PTX is too new for the driver: use an NVRTC of the driver's version, or update the driver")
}
