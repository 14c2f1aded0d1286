package rt

import (
	"os"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
)

// Mode is how much blame the environment asks for.
type Mode uint8

// The modes. On is the default.
const (
	On Mode = iota
	Off
	Exact
)

const modeVariable = "GPUSINK_BLAME"

// AskedMode reads GPUSINK_BLAME. With an error it gives the default.
func AskedMode() (Mode, error) {
	switch value := os.Getenv(modeVariable); strings.ToLower(strings.TrimSpace(value)) {
	case "", "on", "1", "true":
		return On, nil
	case "off", "0", "false":
		return Off, nil
	case "exact":
		return Exact, nil
	default:
		return On, report.Errorf("%s is %q: want on, off or exact", modeVariable, value)
	}
}

// Asked reports whether GPUSINK_BLAME names this mode. A bad value is left for a new device to refuse.
func (m Mode) Asked() bool {
	asked, err := AskedMode()
	return err == nil && asked == m
}
