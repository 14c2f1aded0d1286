package concurrent_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
)

const actors, movesEach = 4, 25

// actor makes moves, on a goroutine of the program or inside foreign code.
type actor struct {
	*world
	dice   *rand.Rand
	parent *op
}

type move struct {
	weight int
	make   func(*actor, *lane)
}

// moves is a function because the moves that call back in refer to it.
func moves() []move {
	return []move{
		{30, (*actor).launch},
		{4, (*actor).burst},
		{12, (*actor).read},
		{2, (*actor).access},
		{5, (*actor).point},
		{10, (*actor).callback},
		{4, (*actor).hold},
		{8, (*actor).syncStream},
		{2, (*actor).syncDevice},
		{2, (*actor).record},
		{3, (*actor).watch},
		{3, (*actor).mayFailLate},
		{2, (*actor).failUnderWaiters},
		{2, (*actor).failAfterCopy},
		{1, (*actor).mayClose},
		{2, (*actor).mayShutDown},
	}
}

func (a *actor) move() {
	all, total := moves(), 0
	for _, m := range all {
		total += m.weight
	}
	roll := a.dice.IntN(total)
	for _, m := range all {
		if roll -= m.weight; roll < 0 {
			m.make(a, pick(a, pick(a, a.devices[:]).lanes))
			return
		}
	}
}

// child gives the actor for code that runs elsewhere, since dice cannot be shared.
func (a *actor) child(parent *op) *actor {
	return &actor{world: a.world, dice: fork(a.dice), parent: parent}
}

// callBackIn makes a few moves from foreign code, on either device.
func (a *actor) callBackIn() {
	n := a.dice.IntN(3)
	a.do(func() {
		n = min(n, a.nested)
		a.nested -= n
		a.inside++
	})
	defer a.do(func() {
		a.inside--
		a.outside.Broadcast()
	})
	for range n {
		a.move()
	}
}

func (a *actor) oneIn(n int) bool { return a.dice.IntN(n) == 0 }

// mishap decides whether something goes wrong.
func (a *actor) mishap() bool {
	if a.calm {
		return a.oneIn(40)
	}
	return a.oneIn(10)
}

func pick[T any](a *actor, from []T) T { return from[a.dice.IntN(len(from))] }

// begin enters a call in the history, just before it is made.
func (a *actor) begin(o *op) *op {
	if o.lane != nil {
		o.device = o.lane.device
	}
	o.parent, o.failure = a.parent, &failure{of: o}
	o.end, o.issued, o.ran, o.waiting, o.answered = never, never, never, never, never
	a.do(func() {
		o.name, o.start = fmt.Sprint(o.kind, " ", len(a.history)), a.tickLocked()
		a.history = append(a.history, o)
	})
	return o
}

// run makes the moves, reads everything back, and shuts down.
func (w *world) run(dice *rand.Rand) {
	var running sync.WaitGroup
	first := &actor{world: w, dice: dice}
	for range actors {
		a := first.child(nil)
		running.Go(func() {
			for range movesEach {
				a.move()
			}
		})
	}
	running.Wait()
	for _, d := range w.devices {
		for _, c := range d.cells {
			first.readCell(pick(first, d.lanes), c)
		}
	}
	// One device's foreign code can give the other more to deliver, so the last
	// shutdowns come after all of that.
	for _, d := range w.devices {
		first.shutDown(d)
	}
	w.do(func() {
		for w.nested = 0; w.inside > 0; {
			w.outside.Wait()
		}
	})
	for _, d := range w.devices {
		first.shutDown(d)
		d.stats = d.api.Stats()
	}
}
