package stream

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
)

// listedWithPieces gives at most so many lines. Half are kept for pieces, which graphs share equally.
func listedWithPieces(entries []Entry, most int) []string {
	if len(entries) == 1 {
		return append(listed(entries, most), entries[0].inside("it", most-1)...)
	}
	graphs := gatherPieces(entries)
	if len(graphs) == 0 {
		return listed(entries, most)
	}
	lines := listed(entries, (most+1)/2)
	for i, g := range graphs {
		share := (most - len(lines) + len(graphs) - i - 1) / (len(graphs) - i)
		lines = append(lines, g.inside(report.Named(g.Op, g.Name), share)...)
	}
	return lines
}

// gatherPieces gives one entry for each name that has pieces, with each of its pieces once.
func gatherPieces(entries []Entry) (graphs []Entry) {
	places, seen := map[string]int{}, map[[2]string]bool{}
	for _, e := range entries {
		for _, piece := range e.Pieces {
			i, known := places[e.Name]
			if !known {
				i, places[e.Name] = len(graphs), len(graphs)
				graphs = append(graphs, Entry{Op: e.Op, Name: e.Name})
			}
			if key := [2]string{e.Name, piece.String()}; !seen[key] {
				seen[key], graphs[i].Pieces = true, append(graphs[i].Pieces, piece)
			}
		}
	}
	return graphs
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
		switch left -= len(group); {
		case len(group) == 1:
		case group[0].Stream == "": // Pieces have none.
			line += fmt.Sprintf(" (and %d more from there)", len(group)-1)
		default:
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
