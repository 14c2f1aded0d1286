// Package listing fits a list of work into a few lines of text.
package listing

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
)

// Item is some work.
type Item struct {
	Place
	Text, Label string
	Stream      string // A piece of a graph has no stream.
	Launch      uint64
	Pieces      []Item
}

// Place is what the work of one line of a program has in common.
type Place struct{ Op, Name, Site string }

// WithPieces gives at most so many lines. Half are kept for pieces, which graphs share equally.
func WithPieces(items []Item, most int) []string {
	if len(items) == 1 {
		return append(Lines(items, most), items[0].Inside("it", most-1)...)
	}
	graphs := gatherPieces(items)
	if len(graphs) == 0 {
		return Lines(items, most)
	}
	lines := Lines(items, (most+1)/2)
	for i, g := range graphs {
		share := (most - len(lines) + len(graphs) - i - 1) / (len(graphs) - i)
		lines = append(lines, g.Inside(report.Named(g.Op, g.Name), share)...)
	}
	return lines
}

// gatherPieces gives one item for each name that has pieces, with each of its pieces once.
func gatherPieces(items []Item) (graphs []Item) {
	places, seen := map[string]int{}, map[[2]string]bool{}
	for _, e := range items {
		for _, piece := range e.Pieces {
			i, known := places[e.Name]
			if !known {
				i, places[e.Name] = len(graphs), len(graphs)
				graphs = append(graphs, Item{Place: e.Place})
			}
			if key := [2]string{e.Name, piece.Text}; !seen[key] {
				seen[key], graphs[i].Pieces = true, append(graphs[i].Pieces, piece)
			}
		}
	}
	return graphs
}

// Inside gives at most so many lines for the work's pieces.
func (e Item) Inside(what string, most int) []string {
	if len(e.Pieces) == 0 || most < 1 {
		return nil
	}
	lines := Lines(e.Pieces, most)
	for i, line := range lines {
		lines[i] = "  inside " + what + ": " + strings.TrimSpace(line)
	}
	return lines
}

// Lines gives at most so many lines. A run of launches from one line of a loop takes one line.
// If that is still too long, so does all the work from one line, whatever its stream.
func Lines(items []Item, most int) (lines []string) {
	for i := 0; i < len(items); {
		if len(lines) == most {
			return folded(items, most)
		}
		first, n := items[i], 1
		for i+n < len(items) && first.repeatedBy(items[i+n], n) {
			n++
		}
		line := "  " + first.Text
		if n > 1 {
			line += fmt.Sprintf(" (and the next %d from there)", n-1)
		}
		lines, i = append(lines, line), i+n
	}
	return lines
}

func folded(items []Item, most int) (lines []string) {
	var places []Place
	groups := map[Place][]Item{}
	for _, e := range items {
		if groups[e.Place] == nil {
			places = append(places, e.Place)
		}
		groups[e.Place] = append(groups[e.Place], e)
	}
	left := len(items)
	for i, p := range places {
		if len(lines) == most-1 && i < len(places)-1 {
			return append(lines, fmt.Sprintf("  and %d more", left))
		}
		group := groups[p]
		line := "  " + group[0].Text
		switch left -= len(group); {
		case len(group) == 1:
		case group[0].Stream == "": // Pieces have none.
			line += fmt.Sprintf(" (and %d more from there)", len(group)-1)
		default:
			streams := slices.CompactFunc(slices.Clone(group), func(a, b Item) bool { return a.Stream == b.Stream })
			line += fmt.Sprintf(" (and %d more from there, on %s in all)", len(group)-1, report.Count(len(streams), "stream"))
		}
		lines = append(lines, line)
	}
	return lines
}

func (e Item) repeatedBy(later Item, distance int) bool {
	return e.Launch != 0 && later.Launch == e.Launch+uint64(distance) &&
		later.Stream == e.Stream && later.Place == e.Place && later.Label == e.Label
}
