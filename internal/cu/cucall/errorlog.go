package cucall

import (
	"regexp"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
)

// The driver's log names a failed call in one of these ways. The text is no promise
// of NVIDIA's, so a log that fits neither gives no reason.
var (
	closingLine = regexp.MustCompile(`^Returning (\d+) \(\w+\) from (cu\w+)$`)
	taggedLine  = regexp.MustCompile(`^\[(cu\w+)\] (.+)`)
)

// loggedReason gives the driver's reason for an "invalid value", or "". It must run on
// the goroutine that made the call, before another call fails there.
func (c *Context) loggedReason(call string, r driver.Result) string {
	if r != driver.InvalidValue {
		return ""
	}
	var reason, symbol string
	closed := false
	for _, line := range c.Driver.TakeLog() {
		line = strings.TrimSpace(line)
		if closing := closingLine.FindStringSubmatch(line); closing != nil {
			if closed || closing[1] != "1" {
				reason = ""
			}
			symbol, closed = closing[2], true
		} else if tagged := taggedLine.FindStringSubmatch(line); tagged != nil {
			reason, symbol, closed = tagged[2], tagged[1], false
		} else {
			reason, symbol, closed = line, "", false
		}
	}
	// The lines can be left from another call, if this one logged nothing.
	if reason == "" || !isCall(symbol, call) {
		return ""
	}
	return report.Plain(reason)
}

// symbolDetail is what our names for calls leave out: a version, and a fill's width.
var symbolDetail = regexp.MustCompile(`_v\d+$|D(8|16|32)`)

func isCall(symbol, call string) bool { return symbolDetail.ReplaceAllString(symbol, "") == call }
