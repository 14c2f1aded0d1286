package concurrent_test

import (
	"slices"

	"github.com/gpusink/gpusink/stream"
)

// These checks hold the rule that failure travels with the data, and no further.

func (j *judge) findNamedWork() {
	byName := map[string]*op{}
	for _, o := range j.history {
		byName[o.name] = o
	}
	for _, o := range j.history {
		walk(o.err, func(err error) bool {
			if e, ok := err.(*stream.WorkError); ok && byName[e.Work.Name] != nil { //nolint:errorlint // walk does the unwrapping.
				j.named[byName[e.Work.Name]] = true
			}
			return true
		})
	}
}

// strikes reports whether a Fail or a source certainly failed this work.
func (j *judge) strikes(late, work *op) bool {
	switch {
	case late.lane != work.lane || !work.queued():
		return false
	case late.kind == fail:
		return work.issued < late.start && late.end < work.ran
	}
	return late.kind == watch && late.ran < work.ran && work.issued < late.answered && !j.abortedBefore(late, max(work.issued, late.ran))
}

// abortedBefore reports whether a Fail may have ended the watch of a source.
func (j *judge) abortedBefore(source *op, at moment) bool {
	return j.any(func(o *op) bool {
		return o.kind == fail && o.lane == source.lane && o.end > source.start && o.start < at
	})
}

// spoiler gives the work that certainly makes the result of o bad, which may be o, or nil.
// With hearsay it also believes the errors that name work as failed.
func (j *judge) spoiler(o *op, hearsay bool, seen map[*op]bool) *op {
	if o == nil || seen[o] {
		return nil
	}
	seen[o] = true
	if o.is(launch, read) && (o.ran == never || o.fate != succeeds || hearsay && j.named[o]) ||
		j.any(func(late *op) bool { return j.strikes(late, o) }) {
		return o
	}
	for i, from := range o.from {
		if from != nil && from.start > o.placed() {
			return from
		}
		// A write between the two never happened, or was overtaken.
		for _, missed := range j.writers(o.reads[i]) {
			if (from == nil || from.placed() < missed.start) && missed.placed() < o.start {
				return missed
			}
		}
		if cause := j.spoiler(from, hearsay, seen); cause != nil {
			return cause
		}
	}
	return nil
}

func (j *judge) writers(c *cell) (ops []*op) {
	for _, o := range j.history {
		if slices.Contains(o.writes, c) {
			ops = append(ops, o)
		}
	}
	return ops
}

// lastWriters gives the writes that o may have been queued against.
func (j *judge) lastWriters(c *cell, o *op) []*op {
	all := j.writers(c)
	return slices.DeleteFunc(slices.Clone(all), func(w *op) bool {
		return w == o || w.start > o.placed() || slices.ContainsFunc(all, func(later *op) bool {
			return w.placed() < later.start && later.placed() < o.start && later.overwrites(c) && later.issued != never
		})
	})
}

// checkData requires that what looked clean was computed only from good work.
func (j *judge) checkData(o *op) {
	if !o.clean {
		return
	}
	j.require(!o.is(read, access) || o.runs == 1, cleanBadRead, "%s was given its data %d times", o.name, o.runs)
	if cause := j.spoiler(o, false, map[*op]bool{}); cause != nil {
		j.require(false, cleanBadRead, "%s depends on %s", o.name, cause.name)
	} else if cause := j.spoiler(o, true, map[*op]bool{}); cause != nil {
		j.require(false, cleanCopy, "%s depends on %s, which an error names", o.name, cause.name)
	}
	// Callbacks and some points run nothing on the device, so every write that they may have met counts.
	for _, c := range o.reads {
		met := j.lastWriters(c, o)
		written := slices.ContainsFunc(met, func(w *op) bool { return w.placed() < o.start })
		good := slices.ContainsFunc(met, func(w *op) bool { return j.spoiler(w, true, map[*op]bool{}) == nil })
		j.require(!written || good, cleanBadRead, "%s was not told that %v is bad", o.name, c)
	}
}

func (j *judge) findSuspects() {
	for more := true; more; {
		more = false
		for _, o := range j.history {
			if o.is(launch, read, access) && !j.suspect[o] && (o.fate != succeeds || j.mayFailForOthers(o)) {
				j.suspect[o], more = true, true
			}
		}
	}
}

// mayFailForOthers reports whether anything but its own fate could have failed o.
func (j *judge) mayFailForOthers(o *op) bool {
	cells := slices.Concat(o.reads, o.writes)
	if o.issued == never && (j.shutBefore(o.device, o.end) || o.lane != nil && o.lane.closing < o.end ||
		slices.ContainsFunc(cells, func(c *cell) bool { return c.device != o.device })) {
		return true
	}
	if o.device.died < o.end || o.device.died < o.ran {
		return true
	}
	return j.any(func(other *op) bool {
		switch other.kind {
		case access:
			return o.issued == never && other.start < o.end && o.start < other.end && other != o && slices.Contains(cells, other.reads[0])
		case fail:
			return other.lane == o.lane && o.start < other.end && !j.vouchedBefore(o, other.start)
		case watch:
			return other.lane == o.lane && other.answered != never && o.start < other.waiting && !j.vouchedBefore(o, other.answered)
		}
		return false
	}) || slices.ContainsFunc(o.reads, func(c *cell) bool {
		return slices.ContainsFunc(j.lastWriters(c, o), func(w *op) bool { return j.suspect[w] })
	})
}

// vouchedBefore reports whether a wait had found the work good, after which nothing may fail it.
func (j *judge) vouchedBefore(work *op, at moment) bool {
	return j.any(func(o *op) bool { return o.clean && o.awaits(work) && o.told() < at })
}

// checkReason requires that earlier work and independent work stay good.
func (j *judge) checkReason(o *op) {
	failed := o.kind == launch && (o.issued == never || j.named[o]) || o.is(read, access) && !o.clean && !o.cutShort()
	j.require(!failed || j.suspect[o], falseFailure, "%s had no reason to fail", o.name)
}
