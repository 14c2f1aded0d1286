package concurrent_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// moment is a reading of the counter that orders a program's events.
type moment int64

const never moment = math.MaxInt64

func (m moment) String() string {
	if m == never {
		return "never"
	}
	return fmt.Sprint(int64(m))
}

type kind string

const (
	launch     kind = "launch"
	read       kind = "read"
	access     kind = "access"
	point      kind = "point"
	callback   kind = "callback"
	streamSync kind = "sync"
	deviceSync kind = "device sync"
	shutdown   kind = "shutdown"
	fail       kind = "fail"
	watch      kind = "watch"
	record     kind = "record"
	release    kind = "release"
	handle     kind = "handle"
)

// fate is what the backend does with a piece of work.
type fate string

const (
	succeeds  fate = ""
	refused   fate = "is refused"
	failsLate fate = "fails late"
	faults    fate = "faults"
)

// op is a call that the program made, or a call of its handler.
type op struct {
	name    string
	kind    kind
	device  *device
	lane    *lane
	parent  *op // This is the callback, release or handler that made the call.
	reads   []*cell
	writes  []*cell
	fate    fate
	polls   int // The work takes this many polls.
	holding *op // The work holds the resource of this release.

	start, end moment // The call lies between these.
	issued     moment // Its issue function was called, or its resource was attached.
	ran        moment // The device ran it, or its function was called, or its source broke.
	waiting    moment // It was certainly waiting by then, or its source was aborted.
	answered   moment // It had its answer, or its function returned, or its source gave its error.
	runs       int
	from       []*op // For each cell that it read, this is the work that had last written it.

	err     error    // This is its result, or the status that it was told.
	clean   bool     // The answer says that all is well.
	gaveUp  bool     // Its context was cancelled on purpose.
	stopped bool     // Its source was stopped while it was sound.
	failure *failure // This is the failure that it stands for, if it has one.
}

// placed is a moment by which the op had its place among those that use the same cells.
func (o *op) placed() moment { return min(o.issued, o.end) }

func (o *op) queued() bool { return o.issued != never && o.fate != refused }

func (o *op) is(kinds ...kind) bool { return slices.Contains(kinds, o.kind) }

func (o *op) overwrites(c *cell) bool {
	return slices.Contains(o.writes, c) && !slices.Contains(o.reads, c)
}

func (o *op) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s [%v, %v] on %s", o.name, o.start, o.end, o.device.name)
	add := func(wanted bool, format string, args ...any) {
		if wanted {
			fmt.Fprintf(&b, format, args...)
		}
	}
	add(o.lane != nil, " %v", o.lane)
	if o.parent != nil {
		b.WriteString(", inside " + o.parent.name)
	}
	add(len(o.reads) > 0, ", reads %v", o.reads)
	add(len(o.writes) > 0, ", writes %v", o.writes)
	add(o.fate != succeeds, ", %s", o.fate)
	add(o.issued != never, ", issued %v", o.issued)
	add(o.ran != never, ", ran %v", o.ran)
	add(o.waiting != never, ", waiting %v", o.waiting)
	add(o.answered != never, ", answered %v", o.answered)
	add(o.clean, ", clean")
	if o.err != nil {
		fmt.Fprintf(&b, ": %.300q", o.err)
	}
	return b.String()
}

// failure is an error that the program made up. Each belongs to one op.
type failure struct {
	of     *op
	raised bool // It was certainly handed to the library.
}

func (f *failure) Error() string { return "failure of " + f.of.name }

// echo is a status that a callback passes on with its own failure.
type echo struct{ status error }

func (e echo) Error() string { return "told of an earlier failure" }
func (e echo) Unwrap() error { return e.status }
