package main

import (
	"fmt"
	"strings"
	"time"
)

// noAllocs is the most allocations per operation that count as none. A run also
// holds its closing sync and the poller, which allocate now and then.
const noAllocs = 0.01

// row is a line of the table. What was not measured is empty.
type row struct {
	name, c, peer, ours, ratio, target, verdict, allocs, note string
}

var heading = row{"case", "C", "gorgonia", "gpusink", "ratio", "target", "", "allocs", ""}

const (
	met    = "met"
	missed = "MISSED"
)

func (r row) String() string {
	line := fmt.Sprintf("%-30s %9s %9s %9s %6s  %-19s %-6s %7s  %s",
		r.name, r.c, r.peer, r.ours, r.ratio, r.target, r.verdict, r.allocs, r.note)
	return strings.TrimRight(line, " ")
}

// judged adds a target. A row is met only if all of its targets are.
func (r row) judged(target string, ok bool) row {
	if r.target != "" {
		target = r.target + ", " + target
	}
	r.target = target
	if r.verdict != missed && ok {
		r.verdict = met
	} else {
		r.verdict = missed
	}
	return r
}

func (r row) noting(format string, args ...any) row {
	r.note = fmt.Sprintf(format, args...)
	return r
}

// versus is the figures of one row. A zero figure was not measured.
type versus struct{ c, peer, ours figure }

func (v versus) row(name string) row {
	r := row{name: name, ours: duration(v.ours.time), allocs: fmt.Sprintf("%.3f", v.ours.allocs)}
	if v.c.time != 0 {
		r.c, r.ratio = duration(v.c.time), fmt.Sprintf("%.3f", ratio(v.ours, v.c))
	}
	if v.peer.time != 0 {
		r.peer = duration(v.peer.time)
	}
	return r
}

// within is the row with a target of so many times C.
func (v versus) within(name string, limit float64) row {
	return v.row(name).judged(fmt.Sprintf("%.2f x C", limit), ratio(v.ours, v.c) <= limit)
}

func (r row) withNoAllocs(f figure) row { return r.judged("no alloc", f.allocs < noAllocs) }

func ratio(a, b figure) float64 { return float64(a.time) / float64(b.time) }

func duration(d time.Duration) string {
	if d.Abs() < time.Millisecond {
		return fmt.Sprintf("%.2fus", d.Seconds()*1e6)
	}
	return fmt.Sprintf("%.3fms", d.Seconds()*1e3)
}

func size(bytes int64) string {
	if max(bytes, -bytes) < 1<<20 {
		return fmt.Sprintf("%.0f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}
