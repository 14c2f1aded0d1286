package stream

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream/internal/listing"
)

const (
	// verdictBytes leaves room for the cause, the remedy and a caller's own words.
	verdictBytes  = 2400
	argumentBytes = 600
	mostLines     = 20
)

// PoisonedError is a device's first fatal error. From then on every
// synchronization point returns this same value.
type PoisonedError struct {
	Device string // Device is the device's Config.Name.
	Err    error  // Err is the fatal error.

	// Suspects is the work that may have been running, stream by stream. If any
	// submitted work caused the fault, it is here. A backend that is a [Stamper]
	// has at most 16 a stream. If a [Witness] ties work to the fault, it is only
	// that work. Otherwise it is empty when blame is off.
	Suspects []Entry
	// Likely is true if Suspects[0] is the most likely cause: the evidence favours it, or only its
	// stream had launches in flight and either it is the only one or the polls saw the stream stop there.
	Likely bool
	// Exact is true if the evidence names one piece of work, which is the only suspect.
	Exact bool
	// Evidence is what else is known of the fault, such as the check that failed, or nil.
	// [errors.As] looks through it too.
	Evidence error

	blame, fit, hidden bool
	busy               int // So many streams have launches among the suspects.
	remedy             string
	stored             string // An error that was read from JSON keeps its text.
}

func (e *PoisonedError) Error() string {
	if e = report.OrZero(e); e.stored != "" {
		return report.Fit(e, e.stored)
	}
	var last []string
	if e.Evidence != nil {
		last = strings.Split(report.Text(e.Evidence), "\n")
		last = last[:min(len(last), mostLines/4)]
	}
	if e.Exact && len(e.Suspects) > 0 && len(e.Suspects[0].Arguments) > 0 {
		last = append(last, "arguments: "+strings.Join(report.First(e.Suspects[0].Arguments, argumentBytes), ", "))
	}
	if e.remedy != "" {
		last = append(last, strings.Split(e.remedy, "\n")...)
	}
	first := fmt.Sprintf("%s is poisoned: %v", report.Plain(e.Device), e.Err)
	verdict := report.First(e.verdict(mostLines-1-len(last)), verdictBytes)
	return report.Fit(e, strings.Join(slices.Concat([]string{first}, verdict, last), "\n  "))
}

// verdict gives at most so many lines.
func (e *PoisonedError) verdict(most int) []string {
	var heading string
	switch {
	case !e.blame:
		return []string{"blame is off, so the launch is not known"}
	case len(e.Suspects) == 0 && e.hidden:
		return []string{"the only work in flight was on a device that has blame off"}
	case len(e.Suspects) == 0:
		return []string{"none of our work was in flight: the fault came from other code in this process"}
	case e.Exact:
		return e.Suspects[0].withPieces(e.Suspects[0].String(), most-1)
	case e.Likely:
		lines := e.Suspects[0].withPieces("most likely "+e.Suspects[0].String(), most-1)
		if details := e.Suspects[0].details(); details != "" && len(lines) == 1 {
			lines = append(lines, "  "+details)
		}
		if len(e.Suspects) > 1 && most-len(lines) >= 2 {
			lines = append(append(lines, "or, less likely:"), listing.Lines(items(e.Suspects[1:]...), most-len(lines)-1)...)
		}
		return lines
	case e.fit:
		heading = fmt.Sprintf("%d launches fit what is known:", len(e.Suspects))
	case e.Suspects[0].Launch == 0:
		heading = "only copies were in flight, so the fault may have come from other code in this process:"
	case e.hidden:
		heading = "it may have been any of these, or work on a device that has blame off:"
	case e.busy == 1:
		heading = "the polls cannot tell which of these caused it:"
	default:
		heading = "several streams were busy, and any of them may have caused it:"
	}
	return append([]string{heading}, listing.WithPieces(items(e.Suspects...), most-1)...)
}

func (e *PoisonedError) Unwrap() error { return report.OrZero(e).Err }

// As looks through the evidence, for [errors.As].
func (e *PoisonedError) As(target any) bool {
	e = report.OrZero(e)
	return e.Evidence != nil && errors.As(e.Evidence, target)
}

// LogValue implements [slog.LogValuer].
func (e *PoisonedError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.String("device", e.Device), slog.Any("cause", e.Err), slog.Bool("likely", e.Likely),
		slog.Bool("exact", e.Exact), slog.Any("evidence", e.Evidence), report.List("suspects", e.Suspects))
}
