package model_test

import (
	"fmt"
	"math/rand/v2"

	"pgregory.net/rapid"
)

type action struct {
	name   outcome
	weight int
	do     func(*world)
}

var actions = []action{
	{expect("do: allocate now"), 2, (*world).allocNow},
	{expect("do: allocate on a stream"), 2, (*world).allocOn},
	{expect("do: allocate and upload"), 3, (*world).uploadNew},
	{expect("do: allocate pinned memory"), 1, (*world).allocPinned},
	{expect("do: split"), 2, (*world).split},
	{expect("do: clear a mark"), 3, (*world).clearMark},
	{expect("do: upload"), 6, (*world).upload},
	{expect("do: fill"), 5, (*world).fill},
	{expect("do: copy"), 8, (*world).copy},
	{expect("do: launch"), 20, (*world).launch},
	{expect("do: launch many"), 1, (*world).burst},
	{expect("do: capture a graph"), 2, (*world).captureGraph},
	{expect("do: replay a graph"), 9, (*world).replay},
	{expect("do: close or drop a graph"), 1, (*world).leaveGraph},
	{expect("do: callback"), 9, (*world).callback},
	{expect("do: record an event"), 3, (*world).recordEvent},
	{expect("do: have a stream wait for an event"), 3, (*world).streamWaitsForEvent},
	{expect("do: wait for an event"), 3, (*world).hostWaitsForEvent},
	{expect("do: close an event"), 1, (*world).closeEvent},
	{expect("do: hold a stream"), 7, (*world).hold},
	{expect("do: release streams"), 2, (*world).releaseSome},
	{expect("do: sync a stream"), 4, (*world).syncStream},
	{expect("do: sync the device"), 1, (*world).syncDevice},
	{expect("do: download"), 8, (*world).download},
	{expect("do: access pinned memory"), 2, (*world).access},
	{expect("do: close a buffer"), 3, (*world).closeBuffer},
	{expect("do: drop a buffer"), 1, (*world).dropBuffer},
	{expect("do: close a stream"), 2, (*world).closeStream},
	{expect("do: drop a stream"), 1, (*world).dropStream},
	{expect("do: cancel a stream"), 1, (*world).cancelStream},
	{expect("do: fail a stream"), 3, (*world).failStream},
	{expect("do: attach a handle"), 2, (*world).attach},
	{expect("do: close or drop a handle"), 2, (*world).leaveHandle},
	{expect("do: record a failure on the device"), 1, (*world).recordOnDevice},
	{expect("do: collect"), 1, (*world).collect},
}

// deck has each action as often as its weight.
var deck = func() (deck []action) {
	for _, a := range actions {
		for range a.weight {
			deck = append(deck, a)
		}
	}
	return deck
}()

// roll seeds all the choices of one step. Any roll makes sense in any state, so a
// failing program shrinks by losing steps. It also evens out rapid's liking for
// small numbers, which would starve the later actions.
type roll [2]uint64

func (r roll) dice() *rand.Rand { return rand.New(rand.NewPCG(r[0], r[1])) }

var rolls = rapid.Custom(func(t *rapid.T) roll {
	return roll{rapid.Uint64().Draw(t, "high"), rapid.Uint64().Draw(t, "low")}
})

type program struct {
	settings
	steps  []roll
	ending roll
}

// GoString keeps the rolls out of the log, where the steps describe themselves.
func (p program) GoString() string { return fmt.Sprintf("%+v, %d steps", p.settings, len(p.steps)) }

var programs = rapid.Custom(func(t *rapid.T) (p program) {
	flip := func(name string) bool { return rapid.Bool().Draw(t, name) }
	p.settings = settings{
		blame: flip("blame"), handler: flip("handler"), pools: flip("pools"),
		capture: flip("capture"), calm: flip("calm"), fatal: flip("fatal") && flip("really"),
	}
	p.ending = rolls.Draw(t, "ending")
	t.Repeat(map[string]func(*rapid.T){"step": func(t *rapid.T) { p.steps = append(p.steps, rolls.Draw(t, "roll")) }})
	return p
})

func (p program) run(t *rapid.T, reached tally) {
	w := newWorld(t, p.settings, reached)
	for _, step := range p.steps {
		if len(w.history) > mostOps-200 { // the ending needs the rest
			break
		}
		if len(w.unseen()) > 120 { // a held stream that filled up would stop the program
			w.release(w.held)
		}
		w.dice = step.dice()
		a := pick(w, deck)
		a.do(w)
		w.reach(a.name)
	}
	if w.dice = p.ending.dice(); !w.oneIn(3) && !p.fatal {
		w.readBack()
	}
	if w.checkCapture(); p.fatal {
		w.fault()
	}
	w.shutDown()
}
