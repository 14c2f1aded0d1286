package rt

import (
	"os"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
)

// Blame reports whether GPUSINK_BLAME asks for call sites and suspects. With an error it gives the default.
func Blame() (on bool, err error) {
	switch value := os.Getenv("GPUSINK_BLAME"); strings.ToLower(strings.TrimSpace(value)) {
	case "", "on", "1", "true":
		return true, nil
	case "off", "0", "false":
		return false, nil
	default:
		return true, report.Errorf("GPUSINK_BLAME is %q: want on or off", value)
	}
}
