package sink

import (
	"fmt"
	"iter"

	"go.uber.org/atomic"
)

// mostSteps is far more than a call needs here, even if it loses every race.
// The search includes each schedule in which a goroutine never runs again, so a
// call that waits for another goroutine exceeds it.
const mostSteps = 100

// Coverage counts what was explored.
type Coverage struct {
	States  int
	Stopped int // states with one goroutine inside a call and the others finished
	Drops   int // final states in which an error was dropped
}

// world is one execution, stopped between two atomic steps.
type world struct {
	sink       *Sink
	goroutines []*goroutine
	current    *goroutine
	model
}

type goroutine struct {
	id       int
	calls    string // those not yet finished
	call     call
	pause    func(struct{}) bool
	resume   func() (struct{}, bool)
	cancel   func()
	finished bool
}

type (
	violation string
	cancelled struct{}
)

func failf(format string, args ...any) { panic(violation(fmt.Sprintf(format, args...))) }

// Explore searches depth first. A goroutine cannot be copied, so going back
// means replaying the schedule on a new sink.
func Explore(capacity int, setup string, programs []string, c *Coverage) (err error) {
	var schedule []int
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%v\nschedule: %v", r, schedule)
		}
	}()
	seen := map[uint64]struct{}{}
	var visit func(w *world)
	visit = func(w *world) {
		key := w.hash()
		if _, ok := seen[key]; ok {
			w.abandon()
			return
		}
		seen[key] = struct{}{}
		c.States++
		ready := make([]int, 0, 4)
		for i, g := range w.goroutines {
			if !g.finished {
				ready = append(ready, i)
			}
		}
		switch {
		case len(ready) == 0:
			c.Drops += min(int(w.drops), 1)
			w.checkAtRest()
		case len(ready) == 1 && w.goroutines[ready[0]].call.steps > 0:
			c.Stopped++
		}
		for n, i := range ready {
			if n > 0 {
				w = newWorld(capacity, setup, programs)
				for _, earlier := range schedule {
					w.step(w.goroutines[earlier])
				}
			}
			schedule = append(schedule, i)
			w.step(w.goroutines[i])
			visit(w)
			schedule = schedule[:len(schedule)-1]
		}
	}
	visit(newWorld(capacity, setup, programs))
	return nil
}

func newWorld(capacity int, setup string, programs []string) *world {
	w := &world{sink: New(capacity)}
	atomic.After = w.stepped
	w.alone(len(programs), setup)
	atomic.Before = func() {
		if !w.current.pause(struct{}{}) {
			panic(cancelled{})
		}
	}
	for id, calls := range programs {
		g := &goroutine{id: id, calls: calls}
		g.resume, g.cancel = iter.Pull(func(pause func(struct{}) bool) {
			defer func() {
				if r := recover(); r != nil && r != (cancelled{}) {
					panic(r)
				}
			}()
			g.pause = pause
			w.run(g)
		})
		w.goroutines = append(w.goroutines, g)
		w.step(g) // up to its first atomic step
	}
	return w
}

// alone makes calls with nothing running beside them.
func (w *world) alone(id int, calls string) {
	atomic.Before = func() {}
	w.current = &goroutine{id: id, calls: calls}
	w.run(w.current)
}

func (w *world) step(g *goroutine) {
	w.current = g
	g.resume()
}

func (w *world) abandon() {
	for _, g := range w.goroutines {
		g.cancel()
	}
}

func mix(h, v uint64) uint64 {
	h = (h ^ v + 0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>31) * 0x94d049bb133111eb
	return h ^ h>>29
}

// hash covers the sink, the model and each goroutine. A call's variables follow
// from what its steps returned and from the errors that it took.
func (w *world) hash() (h uint64) {
	add := func(values ...uint64) {
		for _, v := range values {
			h = mix(h, v)
		}
	}
	s := w.sink
	add(s.held.word.V, s.free.word.V, uint64(s.fresh.V), s.accepted.V, s.delivered.V, s.reported.V, s.dropped.V)
	for i := range s.sized {
		add(uint64(s.sized[i].below.V), uint64(idOf(s.sized[i].err)))
	}
	add(w.stored, w.delivered, w.drops, w.reported)
	for _, g := range w.goroutines {
		c := &g.call
		add(uint64(len(g.calls)), c.history, uint64(c.took), uint64(c.flags))
	}
	return h
}
