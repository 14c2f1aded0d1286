package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
)

// baseline is an earlier build's ratios to C, by case. The shortest launches differ more
// between hosts than between builds, so their targets are relative to it.
type baseline map[string]float64

var baselineRow = regexp.MustCompile(`(?m)^ *(\S+(?: \S+)*?)(?: +[\d.]+[um]s){2,3} +(\d+\.\d+)`)

// readBaseline gives nil if there is no path.
func readBaseline(path string) (baseline, error) {
	if path == "" {
		return nil, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	b := baseline{}
	for _, row := range baselineRow.FindAllStringSubmatch(string(text), -1) {
		if b[row[1]], err = strconv.ParseFloat(row[2], 64); err != nil {
			return nil, err
		}
	}
	if len(b) == 0 {
		return nil, fmt.Errorf("-baseline: %s has no row with a ratio to C", path)
	}
	return b, nil
}

// against is the row with a target of this share of the baseline's time above C's, if the baseline has one.
func (v versus) against(b baseline, name string, share float64) row {
	earlier, known := b[name]
	if !known {
		return v.row(name)
	}
	return v.within(name, 1+(earlier-1)*share).noting("baseline %.3f", earlier)
}
