package concurrent_test

import (
	"errors"
	"slices"

	"github.com/gpusink/gpusink/stream"
)

// situations are what the programs must reach for a pass to mean anything.
var situations = map[string]func(*judge, *op) bool{
	"a clean read followed work on another stream": func(_ *judge, o *op) bool {
		return o.kind == read && o.clean && slices.ContainsFunc(o.from, func(w *op) bool { return w != nil && w.lane != o.lane })
	},
	"a read met a mark":          func(_ *judge, o *op) bool { return o.kind == read && o.issued == never && o.drained() },
	"a Sync was clean":           func(_ *judge, o *op) bool { return o.kind == streamSync && o.clean },
	"a wait was given up":        func(_ *judge, o *op) bool { return o.gaveUp && errors.As(o.err, new(*stream.TimeoutError)) },
	"a marker alone failed work": func(j *judge, o *op) bool { return o.fate == failsLate && j.owed(o) },
	"Fail struck work":           func(j *judge, o *op) bool { return o.kind == fail && j.struckAny(o) },
	"a source struck work":       func(j *judge, o *op) bool { return o.kind == watch && j.struckAny(o) },
	"a late failure reached a copy on another stream": func(j *judge, o *op) bool {
		return o.kind == launch && j.named[o] && slices.ContainsFunc(o.from, func(w *op) bool { return w != nil && w.lane != o.lane && j.named[w] })
	},
	"work failed under a waiting Sync": func(j *judge, o *op) bool {
		return o.is(streamSync, deviceSync) && j.any(func(work *op) bool { return o.awaits(work) && j.failedAfter(work, o.waiting) })
	},
	"a callback joined its failure to the fatal error": func(_ *judge, o *op) bool {
		return o.kind == callback && o.failure.raised && errors.Is(o.err, errFault)
	},
	"a callback waited on its own device":   func(_ *judge, o *op) bool { return o.waitedInside(callback, true) },
	"a callback waited on the other device": func(_ *judge, o *op) bool { return o.waitedInside(callback, false) },
	"a release waited on its own device":    func(_ *judge, o *op) bool { return o.waitedInside(release, true) },
	"a release waited on the other device":  func(_ *judge, o *op) bool { return o.waitedInside(release, false) },
	"a handler waited on its own device":    func(_ *judge, o *op) bool { return o.waitedInside(handle, true) },
	"a handler waited on the other device":  func(_ *judge, o *op) bool { return o.waitedInside(handle, false) },
	"a Shutdown was refused":                func(_ *judge, o *op) bool { return o.kind == shutdown && o.cutShort() },
	"work came during a Shutdown": func(j *judge, o *op) bool {
		return o.kind == shutdown && o.drained() && j.any(func(work *op) bool {
			return work.kind == launch && work.device == o.device && o.waiting < work.start && work.end < o.end
		})
	},
}

func (j *judge) struckAny(late *op) bool {
	return j.any(func(work *op) bool { return j.strikes(late, work) })
}

func (o *op) waitedInside(foreign kind, sameDevice bool) bool {
	return o.drained() && o.parent != nil && o.parent.kind == foreign && (o.parent.device == o.device) == sameDevice
}
