// Package report makes the errors that gpusink's packages share, keeps their text and
// their log records bounded, and turns whatever foreign code does into an error.
package report

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Size gives a byte count for people: "64 MiB", "1.5 KiB", "12 bytes".
func Size(bytes int64) string {
	if bytes == 1 {
		return "1 byte"
	}
	if bytes < 1024 {
		return fmt.Sprintf("%d bytes", bytes)
	}
	value, unit := float64(bytes)/1024, 0
	for ; value >= 1024; unit++ {
		value /= 1024
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + " " + "KMGTPE"[unit:unit+1] + "iB"
}

// Exact gives a byte count in plain digits, and for people too when it is large.
func Exact(bytes int64) string {
	if bytes < 1024 {
		return Size(bytes)
	}
	return fmt.Sprintf("%d bytes (%s)", bytes, Size(bytes))
}

// Named gives `buffer "weights"`, or just the kind when there is no label.
func Named(kind, label string) string {
	if label == "" {
		return Plain(kind)
	}
	return Plain(kind) + " " + strconv.Quote(label)
}

// Plain is for words that are printed with no quotes. It adds them only if the words
// could otherwise forge a line or steer a terminal.
func Plain(words string) string {
	if utf8.ValidString(words) && !strings.ContainsFunc(words, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return words
	}
	return strconv.Quote(words)
}

// Count gives "1 kernel" or "3 kernels".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// See points at a heading of the troubleshooting page.
func See(anchor string) string { return "see gpusink/docs/troubleshooting.md#" + anchor }
