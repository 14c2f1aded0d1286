package cuda

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

// Agreement keeps work that sends data to other processes from washing off a mark. A check can fail after
// the data is on its way, so the processes then tell each other whether their shares proved good.
// Package nccl is built on it. Its fields must not change once it is in use.
type Agreement struct {
	// Rank is this process's number, from 0.
	Rank int
	// Exchange is called as the function of a [Stream.Run] is, right behind the work. It queues the
	// maximum of every process's uint32 at word, in place. The stream holds that back until the work is known to be good or bad.
	Exchange func(s *Stream, n Native, word uintptr) error
	// Failed gives the error for a bad share of that rank, which marks the work's outputs. It must not wait or call this package.
	Failed func(rank int) error
	// Broken is called if the work was queued and its exchange was not, so that the others would wait for ever.
	Broken func()
	// Wait is for peers that may take no part in an exchange. A Run or a replay then waits, in the call, until nothing
	// can fail its inputs. It cannot wait for a check or an exchange in its own graph, so such a capture is refused.
	Wait bool
}

// Agree is Use for a [Stream.Run] that sends data to other processes, or for a piece of a graph that does.
// A replay has one exchange for each handle, if any of its pieces asks for one.
func (h *Handle) Agree(a *Agreement) Arg {
	use := h.Use()
	if a == nil || a.Exchange == nil || a.Failed == nil || a.Broken == nil || a.Rank < 0 {
		use.other.handle, use.other.err = nil, misuse("its Agreement is nil, lacks a function or has a negative rank")
	} else {
		use.other.agreement = a
	}
	return use
}

// pact is an agreement, with the handle that its exchange needs.
type pact struct {
	*Agreement
	handle     *Handle
	afterCheck bool // An earlier piece of its graph has a check, or receives data from peers that may have.
	alternates bool // Its graph goes back to it after sending data with another handle.
}

func (a *Arg) pact() (p pact, found bool) {
	if a.other == nil || a.other.agreement == nil {
		return p, false
	}
	return pact{Agreement: a.other.agreement, handle: a.other.handle}, true
}

// unsettled counts work that a peer can still fail.
type unsettled struct {
	dev    *device
	waited *atomic.Int32 // Work that waited is also counted for its handle, whose later work fails with it anyway.
}

func (u unsettled) Retain() bool { u.add(1); return true }
func (u unsettled) Release()     { u.add(-1) }

func (u unsettled) add(n int32) {
	if u.waited != nil {
		u.waited.Add(n)
	}
	u.dev.unsettled.Add(n)
}

// submitAgreed is submitNow for work that has pacts.
func (s *Stream) submitAgreed(w *stream.Work, issue func() error, uses []stream.Use, pacts []pact) {
	d, all := s.device(), slices.Clone(uses)
	// A token is marked if the work fails, whatever becomes of its outputs.
	var tokens []*stream.Data
	for _, p := range pacts {
		if p.Wait {
			s.awaitInputs(*w, p.handle, uses)
			all = append(all, stream.Hold(unsettled{d, p.handle.waited}))
		} else {
			tokens = append(tokens, d.inner.NewData(stream.DataOptions{Kind: "verdict"}))
			all = append(all, tokens[len(tokens)-1].Out())
		}
	}
	queued := false
	s.submitNow(w, func() error {
		err := issue()
		queued = err == nil
		return err
	}, all)
	for _, p := range pacts {
		if queued && !p.Wait {
			spoiled := slices.Clone(uses)
			for _, later := range tokens[1:] { // The work may pass on what it received.
				spoiled = append(spoiled, later.Out())
			}
			s.exchange(*w, p, tokens[0], spoiled)
			tokens = tokens[1:]
		}
	}
}

// awaitInputs is the wait of Agreement.Wait.
func (s *Stream) awaitInputs(w stream.Work, h *Handle, uses []stream.Use) {
	if d := s.device(); d.checks.inUse() || d.unsettled.Load() > h.waited.Load() {
		ctx, cancel := s.context()
		defer cancel()
		w.Op, w.Slots = "wait before "+w.Op, 0
		_ = s.inner().Point(&w, nil, uses...).Wait(ctx) // The work meets the mark or the context's end itself.
	}
}

// addPact has a graph keep one pact for each handle. An exchange covers the whole replay. They go in the order
// of each handle's last piece, so that peers hear of the verdicts on all that they may have been sent.
func (g *Graph) addPact(p pact) {
	p.afterCheck = g.held.hasCheck || slices.ContainsFunc(g.pacts, func(old pact) bool { return !old.Wait })
	if i := slices.IndexFunc(g.pacts, func(old pact) bool { return old.handle == p.handle }); i >= 0 {
		if !g.pacts[i].Wait {
			p = g.pacts[i]
		}
		p.alternates = g.pacts[i].alternates || slices.ContainsFunc(g.pacts[i+1:], func(later pact) bool { return !later.Wait })
		g.pacts = slices.Delete(g.pacts, i, i+1)
	}
	g.pacts = append(g.pacts, p)
}

// checkPacts refuses a graph whose peers could not hear of a failure inside it.
func (g *Graph) checkPacts() error {
	for _, p := range g.pacts {
		if p.Wait && p.afterCheck {
			return misuse("it sends data with %s after a kernel with a check or a collective of other ranks, and the peers could not be told if that fails; capture the two apart", p.handle.name())
		}
		if p.alternates { // Whichever exchange came first, its peers would miss a failure that the other brought in.
			return misuse("it sends data with %s both before and after another communicator, so a failure could not be passed between them; capture the parts apart", p.handle.name())
		}
	}
	return nil
}

// verdict is the stream.Witness of an exchange.
type verdict struct {
	*latch
	pact    pact
	ownsBad atomic.Bool // The work itself failed, and has been reported.
}

func (s *Stream) exchange(w stream.Work, p pact, token *stream.Data, of []stream.Use) {
	d, q := s.device(), s.own.queue
	v, queued := &verdict{latch: d.newLatch(), pact: p}, false
	defer v.drop()
	uses := []stream.Use{stream.Hold(p.handle.releaser.resource), stream.Hold(unsettled{dev: d}), stream.Witnessed(v)}
	for _, u := range of {
		uses = append(uses, u.Amended())
	}
	w.Kind, w.Op, w.Slots = stream.Call, "verdict on "+w.Op, 0
	s.inner().Submit(&w, func() error {
		err := v.queue(s, func(ctx context.Context) error {
			// A device that is shutting down refuses the access, but only once the work has proved good.
			if err := token.Access(ctx, 0, 0, func() error { return nil }); err != nil && !isClosed(err) {
				v.ownsBad.Store(true)
				v.words().verdict.Store(uint32(p.Rank) + 1)
			}
			return nil
		})
		if err == nil {
			word := uintptr(v.block.Ptr) + uintptr(raw.Size[uint32]())
			err = q.runForeign(func(n Native) error { return p.Exchange(s, n, word) }, q.discardCapture)
		}
		queued = err == nil
		return err
	}, uses...)
	if !queued {
		d.inner.Record(report.Call(func() error { p.Broken(); return nil }))
	}
}

func isClosed(err error) bool {
	_, closed := err.(*ClosedError) //nolint:errorlint // A mark may wrap one.
	return closed
}

func (v *verdict) Failure() error {
	if v.block == nil || v.ownsBad.Load() || v.words().verdict.Load() == 0 {
		return nil
	}
	return v.pact.Failed(int(v.words().verdict.Load()) - 1)
}
