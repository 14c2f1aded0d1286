package stream

import (
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
)

const (
	blameVariable = "GPUSINK_BLAME"
	// verdictBytes leaves room for the cause, the remedy and a caller's own words.
	verdictBytes = 2400
)

func blameFromEnvironment() (bool, error) {
	switch value := os.Getenv(blameVariable); strings.ToLower(strings.TrimSpace(value)) {
	case "", "on", "1", "true":
		return true, nil
	case "off", "0", "false":
		return false, nil
	default:
		return false, report.Errorf("%s is %q: want on or off", blameVariable, value)
	}
}

// PoisonedError is a device's first fatal error. From then on every
// synchronization point returns this same value.
type PoisonedError struct {
	Device string // its Config.Name
	Err    error  // the fatal error

	// Suspects is the work that may have been running, stream by stream. If any
	// submitted work caused the fault, it is here. A backend that is a [Stamper]
	// has at most 16 a stream. It is empty when blame is off.
	Suspects []Entry
	// Likely is true if only one stream had launches in flight. Suspects[0] is then
	// the most likely cause.
	Likely bool

	blame  bool
	remedy string
}

func (e *PoisonedError) Error() string {
	e = report.OrZero(e)
	lines := append([]string{fmt.Sprintf("%s is poisoned: %v", report.Plain(e.Device), e.Err)}, report.First(e.verdict(), verdictBytes)...)
	if e.remedy != "" {
		lines = append(lines, e.remedy)
	}
	return report.Fit(e, strings.Join(lines, "\n  "))
}

func (e *PoisonedError) verdict() []string {
	switch {
	case !e.blame:
		return []string{"blame is off, so the launch is not known"}
	case len(e.Suspects) == 0:
		return []string{"none of our work was in flight: the fault came from other code in this process"}
	case e.Likely:
		lines := []string{"most likely " + e.Suspects[0].String()}
		if details := e.Suspects[0].details(); details != "" {
			lines = append(lines, "  "+details)
		}
		if len(e.Suspects) > 1 {
			lines = append(append(lines, "or, less likely:"), listed(e.Suspects[1:], stampEvery-1)...)
		}
		return lines
	case e.Suspects[0].Launch == 0:
		return append([]string{"only copies were in flight, so the fault may have come from other code in this process:"},
			listed(e.Suspects, stampEvery)...)
	}
	lines := []string{"several streams were busy, and any of them may have caused it; each one's first is its likeliest:"}
	for rest := e.Suspects; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].Stream == rest[0].Stream {
			n++
		}
		lines, rest = append(lines, listed(rest[:n], stampEvery)...), rest[n:]
	}
	return lines
}

// listed gives a line for each of the first entries. A run of launches from one
// line of a loop takes one line.
func listed(entries []Entry, most int) []string {
	var lines []string
	shown := entries[:min(len(entries), most)]
	for i := 0; i < len(shown); {
		first, n := shown[i], 1
		for i+n < len(shown) && first.repeatedBy(shown[i+n], n) {
			n++
		}
		line := "  " + first.String()
		if n > 1 {
			line += fmt.Sprintf(" (and the next %d from there)", n-1)
		}
		lines, i = append(lines, line), i+n
	}
	if more := len(entries) - len(shown); more > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more", more))
	}
	return lines
}

func (e Entry) repeatedBy(later Entry, distance int) bool {
	return e.Launch != 0 && later.Launch == e.Launch+uint64(distance) &&
		later.Name == e.Name && later.Label == e.Label && later.Site == e.Site
}

func (e *PoisonedError) Unwrap() error { return report.OrZero(e).Err }

// LogValue implements [slog.LogValuer].
func (e *PoisonedError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.String("device", e.Device), slog.Any("cause", e.Err), slog.Bool("likely", e.Likely),
		report.List("suspects", e.Suspects))
}
