package modimage

import (
	"strconv"
	"strings"
)

// For gives what the driver loads from the image on a device whose architecture is
// arch, such as 90. If that is a fatbin's entry that cannot be read, it gives what
// the other entries have between them, and exact is false.
func (img *Image) For(arch int) (c Contents, exact bool) {
	if img.Kind != Fatbin {
		return img.Contents, img.Listed
	}
	best := 0
	for _, target := range img.Targets {
		if rank := preference(target, arch); rank > best {
			best, c = rank, img.entries[target]
		}
	}
	// An entry of an unknown kind may replace that one, or add to it.
	if _, unknown := img.entries[""]; unknown || !c.Listed {
		return img.Contents, false
	}
	return c, true
}

// Runs reports whether a device can run code for a target such as "sm_90a".
func Runs(target string, arch int) bool { return preference(target, arch) > 0 }

// preference is 0 for code that the device cannot run. The driver takes machine
// code before PTX, then the newest, then the most specific.
func preference(target string, arch int) int {
	kind, number, _ := strings.Cut(target, "_")
	digits := strings.TrimRight(number, "af")
	n, err := strconv.Atoi(digits)
	if err != nil {
		return 1 // nothing is known against it
	}
	suffix := number[len(digits):]
	portable := kind == "compute" && suffix == ""
	if n > arch || suffix == "a" && n != arch || n/10 != arch/10 && !portable {
		return 0
	}
	const kindStep, archStep = 1 << 20, 4
	return 1 + kindStep*map[string]int{"sm": 2, "compute": 1}[kind] + archStep*n + map[string]int{"a": 2, "f": 1}[suffix]
}
