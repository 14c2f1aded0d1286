package cuda

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/nvtx"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/sink"
	"github.com/gpusink/gpusink/stream"
)

// Capture calls fn with a stream that records work instead of running it, and returns that work
// as a graph. The stream takes launches, copies, fills, uploads and [Stream.Run]. Their arguments
// and uploaded bytes are fixed now, so a replay gets new values through buffers. Buffers that are
// allocated on the stream live as long as the graph, even if fn closes them, and keep their contents and marks between replays.
//
// Capture returns the first mistake in any piece, with that piece's line, or else fn's error or
// panic. Whatever would wait for the pieces is a mistake: a Sync, a download, a callback, or
// [Pinned.Access] to memory that an earlier piece names. Other goroutines can go on using the
// device meanwhile. ctx bounds the waits for memory.
func (dev *Device) Capture(ctx context.Context, fn func(*Stream) error, options ...Option) (*Graph, error) {
	how := settings{}.with(options)
	call := dev.call("capture graph", how)
	g := &Graph{dev: dev, label: how.label, held: &graph{watches: map[int]*watch{}}}
	err := dev.holding(call, func(d *device) error {
		switch {
		case ctx == nil:
			return isNil("context")
		case fn == nil:
			return isNil("function")
		case d.drv.Info().Version < driver.GraphsVersion:
			return d.predates("a graph", driver.GraphsVersion)
		}
		c := &capture{
			ctx: ctx, graph: g, queue: queue{dev: d},
			seen: map[*releaser]bool{}, temporaries: map[*memory]bool{}, views: map[*view]bool{},
		}
		return c.run(call, fn)
	})
	switch {
	case err == nil:
		return g, nil
	case ResultOK(err): // fn has passed on another call's news, which must not vouch for this call.
		return nil, report.Join([]error{err, errAbandoned})
	}
	return nil, err
}

// capture records the work of one Capture. The driver captures a stream that nothing else knows
// of, in relaxed mode, so no poll and no call on another thread can disturb it.
type capture struct {
	ctx   context.Context
	graph *Graph
	queue queue

	// allCaptures.mu guards these two.
	goroutine uint64
	pinned    []pinnedRange

	mu           sync.Mutex    // mu is held while a piece is recorded.
	holder       atomic.Uint64 // holder is the goroutine that has mu.
	over         atomic.Bool
	failure      sink.Latch
	combined     stream.Combined
	buffers, own stream.Combined    // The buffers and the graph's own temporaries are also kept apart.
	seen         map[*releaser]bool // The graph already keeps these.
	borrowed     []borrowing

	temporaries map[*memory]bool
	views       map[*view]bool
}

// unusedBackend stands behind the stream of a capture. That stream is closed from the start, so
// work that reaches it after the capture is refused as on any closed stream.
type unusedBackend struct{}

func (unusedBackend) NewMarker() (stream.Marker, error) { return nil, errors.ErrUnsupported }

func (c *capture) run(call call, fn func(*Stream) error) (err error) {
	g, d := c.graph, c.queue.dev
	closed, err := d.inner.NewStream(unusedBackend{}, stream.Options{Label: "capture", Exclusive: true})
	if err != nil {
		return err
	}
	if err := closed.Close(); err != nil {
		return err
	}
	g.held.release, g.held.hostOnly = g.held.destroy, true
	if err := attach(&g.held.releaser, d, d.graphs, g, finalizer.Options{Op: "destroy", Kind: "graph", Label: g.label, PC: call.pc}); err != nil {
		return err
	}
	if !g.held.resource.Retain() { // The release must not see a graph that is half made.
		return d.inner.Usable()
	}
	good := false
	defer func() { // fn may end the goroutine.
		if !good {
			d.inner.Record(g.Close())
		}
		g.held.resource.Release()
		c.returnBorrowed()
	}()
	if err := c.begin(); err != nil {
		return err
	}
	defer c.list()()
	ended := false
	defer func() {
		if !ended {
			c.failure.Set(errAbandoned)
			d.inner.Record(c.end())
		}
	}()
	returned := d.scope(func() error {
		return fn(&Stream{own: &streamOwner{dev: g.dev, inner: closed, queue: &c.queue, ctx: c.ctx, capture: c}})
	})
	first := c.failure.Err()
	c.failure.Set(returned)
	ending := c.end()
	ended = true
	// fn's error often wraps the mistake that it was told of, and then stands for it.
	errs := report.Split(returned)
	if returned == nil {
		errs = report.Split(c.failure.Err())
	} else if first != nil && !errors.Is(returned, first) {
		errs = append(report.Split(first), errs...)
	}
	if err = report.Join(append(errs, report.Split(ending)...)); err == nil {
		err = c.finish()
	}
	good = err == nil
	return err
}

var errAbandoned = report.New("the capture was abandoned")

var invalidated = &DriverError{Code: int(driver.CaptureInvalidated)}

// errRuined names no piece, since the one that finds the capture ruined is innocent.
var errRuined = report.Errorf("something outside its pieces ruined the capture, such as a library on another thread that waited for "+
	"the whole device; nothing was run, and capturing again may work: %w", invalidated)

func (c *capture) begin() error {
	q, d := &c.queue, c.queue.dev
	d.peers.beginCapture(c.ctx)
	begin := func() error {
		var r driver.Result
		if q.handle, r = d.drv.StreamCreate(); r != driver.Success {
			return d.cu.Check("cuStreamCreate", r)
		}
		if err := d.cu.Check("cuStreamBeginCapture", d.drv.StreamBeginCapture(q.handle, driver.CaptureRelaxed)); err != nil {
			return errors.Join(err, d.cu.Check("cuStreamDestroy", d.drv.StreamDestroy(q.handle)))
		}
		return nil
	}
	err := d.unstalled(c.ctx, func() error { return d.cu.Bound(begin) })
	if err != nil {
		d.peers.endCapture()
	}
	return err
}

// end ends the driver's capture, and makes the graph executable unless something has failed.
func (c *capture) end() error {
	d, g := c.queue.dev, c.graph.held
	defer d.peers.endCapture()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.over.Store(true)
	if g.word != nil && c.failure.Err() == nil { // The next replay starts from 0.
		c.failure.Set(c.stamp(0))
	}
	if len(g.pieces) == 0 {
		c.failure.Set(misuse("nothing was captured: put the work on the stream that the function is given"))
	}
	open := true
	try := func(keep bool) error {
		return d.cu.Bound(func() (err error) { open, err = c.endInDriver(keep); return err })
	}
	err := try(c.failure.Err() == nil)
	if open { // A capture that stays open would refer to memory that is about to be freed.
		if err = errors.Join(err, try(false)); open {
			d.cu.Leaked.Add(1)
		}
	}
	return err
}

// hasEnded reports whether this result of cuStreamEndCapture shows that no capture is open.
func hasEnded(r driver.Result) bool {
	return r == driver.Success || r == driver.CaptureInvalidated || r == driver.IllegalState
}

// endInDriver destroys the stream too, unless that may still be capturing.
func (c *capture) endInDriver(keep bool) (open bool, err error) {
	q, d := &c.queue, c.queue.dev
	switch captured, r := d.drv.StreamEndCapture(q.handle); {
	case r == driver.Success:
		if keep {
			err = c.graph.held.instantiate(captured)
		}
		err = errors.Join(err, d.cu.Check("cuGraphDestroy", d.drv.GraphDestroy(captured)))
	case !hasEnded(r):
		return true, d.cu.Check("cuStreamEndCapture", r)
	case keep && r == driver.CaptureInvalidated:
		err = errRuined
	case keep:
		err = d.cu.Check("cuStreamEndCapture", r)
	}
	return false, errors.Join(err, d.cu.Check("cuStreamDestroy", d.drv.StreamDestroy(q.handle)))
}

// finish gives the graph its uses, if it could be replayed now.
func (c *capture) finish() error {
	g, d := c.graph, c.queue.dev
	if err := cmp.Or(d.inner.Usable(), c.closedMeanwhile(), g.checkPacts()); err != nil {
		return err
	}
	// Each replay overwrites the graph's own data, which orders it after the last.
	own := d.inner.NewData(stream.DataOptions{Kind: "graph", Label: g.label})
	g.uses = append(c.combined.Uses(), own.Out(), stream.Witnessed(g.held))
	g.buffers = c.buffers.Uses()
	g.allBuffers = slices.Concat(g.buffers, c.own.Uses())
	for v := range c.views {
		if !v.closed.Load() { // The function may close a slice that it made, as it does eagerly.
			g.views = append(g.views, v)
		}
	}
	if err := g.mistake(&Stream{own: &streamOwner{dev: g.dev}}); err != nil {
		return err
	}
	return new(stream.Combined).Add(d.inner, g.uses...)
}

// capturing gives the capture that the stream is recording, or nil.
func (s *Stream) capturing() *capture {
	if !s.valid() || s.own.capture == nil || s.own.capture.over.Load() {
		return nil
	}
	return s.own.capture
}

// fail keeps the first mistake, and returns this one.
func (c *capture) fail(w *stream.Work, mistake error) error {
	err := &WorkError{Work: c.queue.dev.describeWork(w), Err: mistake}
	c.failure.Set(err)
	return err
}

// refuseInCapture is for a call that no graph can hold. It gives nil if the stream is not being captured.
func (s *Stream) refuseInCapture(w *stream.Work) error {
	if c := s.capturing(); c != nil {
		return c.fail(w, cannotBeCaptured())
	}
	return nil
}

// locked runs one step of the capture, unless an earlier one has failed.
func (c *capture) locked(w *stream.Work, step func() error) {
	if c.holder.Load() == rt.Goroutine() {
		_ = c.fail(w, misuse("it was queued from inside a Run on the same stream"))
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holder.Store(rt.Goroutine())
	defer c.holder.Store(0)
	if c.over.Load() {
		c.queue.dev.inner.Record(c.fail(w, misuse("it was queued while the capture was ending")))
	} else if c.failure.Err() == nil {
		report.Guard(step, func(err error, _ bool) {
			if errors.Is(err, errRuined) || w.Kind != stream.Call && errors.Is(err, invalidated) {
				c.failure.Set(errRuined)
			} else if err != nil {
				_ = c.fail(w, err) // Capture returns it.
			}
		})
	}
}

// add records one piece. args are what it names, and k is its kernel, if it has one.
func (c *capture) add(w *stream.Work, issue func() error, uses []stream.Use, args []Arg, k *Kernel) {
	c.locked(w, func() error {
		g, d := c.graph.held, c.queue.dev
		if err := c.combined.Add(d.inner, uses...); err != nil {
			return cmp.Or(d.inner.Usable(), err)
		}
		if err := c.keep(args, k); err != nil {
			return err
		}
		if n := len(g.pieces); n > 0 && n%stampEvery == 0 {
			if err := c.stamp(n); err != nil {
				return err
			}
		}
		g.pieces = append(g.pieces, *w)
		return issue()
	})
}

// launching gives the launch that is being recorded its Check, which leads to each replay's own slot.
func (c *capture) launching() check.Param {
	g := c.graph.held
	return check.Param{Claims: uint64(g.control), Piece: uint32(len(g.pieces)), Indirect: 1}
}

// allocate makes r a temporary. The graph owns it, so closing r ends only that handle.
func (c *capture) allocate(r *region, pc uintptr, bytes int64, label string) error {
	g := c.graph
	if err := r.allocateNow(c.ctx, g.dev, bytes, label, pc); err != nil {
		return err
	}
	r.owns, c.temporaries[r.memory], g.temporaries = false, true, append(g.temporaries, r.memory)
	// A kernel may reach it by its address alone, so the graph holds it whether or not a piece names it.
	if held := r.memory.held.resource; held.Retain() {
		g.held.retained = append(g.held.retained, held)
	}
	return nil
}

// OnReplay is for a library whose captured work needs more than the graph can hold, such as a
// [Stream.Watch] on the stream that replays it. If s is not being captured, it returns nil.
//
// Otherwise each replay calls fn with its stream and true just before the launch, which an error
// refuses. fn must not queue work there. A replay that is skipped or refused calls fn with false.
// The result closes the graph, or fails the capture if that is still going on.
func (s *Stream) OnReplay(fn func(replaying *Stream, launching bool) error) (closeGraph func()) {
	c := s.capturing()
	if c == nil {
		return nil
	}
	w := s.work(stream.Bookkeeping, "OnReplay", 0)
	c.locked(&w, func() error {
		if fn == nil {
			return isNil("function")
		}
		c.graph.onReplay = append(c.graph.onReplay, fn)
		return nil
	})
	held := c.graph.held
	return func() { held.dev.inner.Record(held.close()) }
}

// submit is Submit, or a piece of the capture. args are what it names.
func (s *Stream) submit(w *stream.Work, issue func() error, uses []stream.Use, args []Arg) {
	if c := s.capturing(); c != nil {
		c.add(w, issue, uses, args, nil)
	} else {
		s.submitNow(w, issue, uses)
	}
	runtime.KeepAlive(args)
	runtime.KeepAlive(s)
}

// write is submit for work that overwrites r from staged memory.
func (s *Stream) write(w *stream.Work, bytes int64, issue func(offset, n int64) (stream.Piece, error), r *region) {
	if nvtx.On() {
		defer s.pushRanges(w).Pop()
	}
	if c := s.capturing(); c != nil {
		c.add(w, func() error {
			staged, err := issue(0, bytes)
			if staged != nil {
				c.graph.held.staged = append(c.graph.held.staged, staged)
			}
			return err
		}, []stream.Use{r.use(overwrites)}, []Arg{bufferArg(r, overwrites)}, nil)
	} else {
		s.inner().Write(w, bytes, issue, r.use(overwrites))
	}
	runtime.KeepAlive(r)
	runtime.KeepAlive(s)
}
