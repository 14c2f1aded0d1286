package cuda

import (
	"slices"
	"sync"

	"github.com/gpusink/gpusink/internal/cu/nvtx"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/stream"
)

// allCaptures is the captures in progress. A wait that takes no stream cannot tell from its
// arguments that it is inside one, and would return at once with the pieces not run. A device
// must not hold them, since they lead to users' handles.
var allCaptures struct {
	mu  sync.Mutex
	all []*capture
}

// pinnedRange is pinned memory that a piece names.
type pinnedRange struct {
	memory     *memory
	start, end int64
}

func rangeOf(r *region) pinnedRange { return pinnedRange{r.memory, r.offset, r.offset + r.bytes} }

func (a pinnedRange) overlaps(b pinnedRange) bool {
	return a.memory == b.memory && a.start < b.end && b.start < a.end
}

// list must be called by the goroutine that runs the capture's function.
func (c *capture) list() (remove func()) {
	allCaptures.mu.Lock()
	defer allCaptures.mu.Unlock()
	c.goroutine, allCaptures.all = rt.Goroutine(), append(allCaptures.all, c)
	return func() {
		allCaptures.mu.Lock()
		defer allCaptures.mu.Unlock()
		allCaptures.all = slices.DeleteFunc(allCaptures.all, func(other *capture) bool { return other == c })
	}
}

func (c *capture) notePinned(r *region) {
	allCaptures.mu.Lock()
	defer allCaptures.mu.Unlock()
	c.pinned = append(c.pinned, rangeOf(r))
}

// callers gives the calling goroutine's captures on the device.
func (d *device) callers() (mine []*capture) {
	allCaptures.mu.Lock()
	defer allCaptures.mu.Unlock()
	for _, c := range allCaptures.all {
		if c.queue.dev == d && c.goroutine == rt.Goroutine() {
			mine = append(mine, c)
		}
	}
	return mine
}

// waitingIn gives the calling goroutine's capture if a wait for r, or with a nil r for the whole
// device, would have to cover its pieces. Otherwise it gives nil.
func (d *device) waitingIn(r *region) *capture {
	if d.peers.captures.Load() == 0 {
		return nil
	}
	mine := d.callers()
	allCaptures.mu.Lock()
	defer allCaptures.mu.Unlock()
	for _, c := range mine {
		if r == nil || slices.ContainsFunc(c.pinned, rangeOf(r).overlaps) {
			return c
		}
	}
	return nil
}

// unseen refuses work that would run now, and read what the calling goroutine has only recorded. That fails the capture too.
func (s *Stream) unseen(w *stream.Work, uses []stream.Use) error {
	d := s.device()
	if d == nil || d.peers.captures.Load() == 0 {
		return nil
	}
	for _, c := range d.callers() {
		if err := c.combined.Unseen(d.inner, uses...); err != nil {
			_ = c.fail(w, err) // Capture returns it.
			return err
		}
	}
	return nil
}

// submitNow is Submit for a stream that is not being captured.
func (s *Stream) submitNow(w *stream.Work, issue func() error, uses []stream.Use) {
	if nvtx.On() {
		defer s.pushRanges(w).Pop()
	}
	if err := s.unseen(w, uses); err != nil {
		s.refuse(w, err, uses)
	} else {
		s.inner().Submit(w, issue, uses...)
	}
}

// refuseWait fails the capture, and gives the error of the call that would have waited.
func (c *capture) refuseWait(waiting call) error {
	err := waiting.fail(cannotBeCaptured())
	c.failure.Set(err)
	return err
}

func cannotBeCaptured() error {
	return misuse("it cannot be captured into a graph; do it before the capture or after a replay")
}
