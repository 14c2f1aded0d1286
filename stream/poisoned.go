package stream

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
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
	Device string // This is the device's Config.Name.
	Err    error  // This is the fatal error.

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
	busy               int
	advice, remedy     string
	stored             string // This is the text of one that was read from JSON.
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
	if e.advice != "" && !e.Exact && (len(e.Suspects) != 1 || len(e.Suspects[0].Pieces) > 1) {
		last = append(last, e.advice)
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
	case len(e.Suspects) == 0 && e.Evidence != nil:
		return []string{"none of our work fits what is known: the fault came from other code in this process"}
	case len(e.Suspects) == 0:
		return []string{"none of our work was in flight: the fault came from other code in this process"}
	case e.Exact:
		return append([]string{e.Suspects[0].String()}, e.Suspects[0].inside("it", most-1)...)
	case e.Likely:
		lines := append([]string{"most likely " + e.Suspects[0].String()}, e.Suspects[0].inside("it", most-1)...)
		if details := e.Suspects[0].details(); details != "" && len(lines) == 1 {
			lines = append(lines, "  "+details)
		}
		if len(e.Suspects) > 1 && most-len(lines) >= 2 {
			lines = append(append(lines, "or, less likely:"), listed(e.Suspects[1:], most-len(lines)-1)...)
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
	lines := append([]string{heading}, listed(e.Suspects, most-1)...)
	if len(e.Suspects) > 1 {
		return append(lines, e.Suspects[0].inside("the first", most-len(lines))...)
	}
	return append(lines, e.Suspects[0].inside("it", most-len(lines))...)
}

// inside gives at most so many lines for the work's pieces.
func (e Entry) inside(what string, most int) []string {
	if len(e.Pieces) == 0 || most < 1 {
		return nil
	}
	lines := listed(e.Pieces, most)
	for i, line := range lines {
		lines[i] = "  inside " + what + ": " + strings.TrimSpace(line)
	}
	return lines
}

// listed gives at most so many lines. A run of launches from one line of a loop takes one line.
// If that is still too long, so does all the work from one line, whatever its stream.
func listed(entries []Entry, most int) (lines []string) {
	for i := 0; i < len(entries); {
		if len(lines) == most {
			return folded(entries, most)
		}
		first, n := entries[i], 1
		for i+n < len(entries) && first.repeatedBy(entries[i+n], n) {
			n++
		}
		line := "  " + first.String()
		if n > 1 {
			line += fmt.Sprintf(" (and the next %d from there)", n-1)
		}
		lines, i = append(lines, line), i+n
	}
	return lines
}

func folded(entries []Entry, most int) (lines []string) {
	type place struct{ op, name, site string }
	var places []place
	groups := map[place][]Entry{}
	for _, e := range entries {
		p := place{e.Op, e.Name, e.Site}
		if groups[p] = append(groups[p], e); len(groups[p]) == 1 {
			places = append(places, p)
		}
	}
	left := len(entries)
	for i, p := range places {
		if len(lines) == most-1 && i < len(places)-1 {
			return append(lines, fmt.Sprintf("  and %d more", left))
		}
		group := groups[p]
		line := "  " + group[0].String()
		if left -= len(group); len(group) > 1 {
			streams := slices.CompactFunc(slices.Clone(group), func(a, b Entry) bool { return a.Stream == b.Stream })
			line += fmt.Sprintf(" (and %d more from there, on %s in all)", len(group)-1, report.Count(len(streams), "stream"))
		}
		lines = append(lines, line)
	}
	return lines
}

func (e Entry) repeatedBy(later Entry, distance int) bool {
	return e.Launch != 0 && later.Launch == e.Launch+uint64(distance) &&
		later.Stream == e.Stream && later.Name == e.Name && later.Label == e.Label && later.Site == e.Site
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
