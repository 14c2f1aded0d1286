package wait

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
)

// Foreign code can call back in, on any device, and wait for something that is waiting
// for it. So the process has one graph: a goroutine that waits points at Jobs, and Jobs
// point at the goroutines that are running them. Only a new wait can close a cycle.

// ErrCycle refuses a wait that could never end.
var ErrCycle = report.New("it would wait for itself")

// Jobs is foreign code that is running and that others may wait for, such as a stream's
// callbacks. The zero value is ready. Its methods may be called under any lock.
type Jobs struct {
	mu      sync.Mutex
	running []job
	places  map[uint64]int // places finds a ticket in running. It is nil until there are many.
	joined  []job
	entered uint64
}

type job struct{ ticket, goroutine uint64 }

// fewJobs is how many are quicker to search than to index.
const fewJobs = 32

// Start says that a goroutine is running the job with this ticket, which no running job has.
func (js *Jobs) Start(ticket, goroutine uint64) {
	js.mu.Lock()
	defer js.mu.Unlock()
	js.add(job{ticket, goroutine})
}

// Enter starts a job for the caller, with a ticket that follows those of earlier calls.
func (js *Jobs) Enter() (ticket uint64) {
	js.mu.Lock()
	defer js.mu.Unlock()
	js.entered++
	js.add(job{js.entered, rt.Goroutine()})
	return js.entered
}

func (js *Jobs) add(j job) {
	js.running = append(js.running, j)
	switch {
	case js.places != nil:
		js.places[j.ticket] = len(js.running) - 1
	case len(js.running) > fewJobs:
		js.places = map[uint64]int{}
		for i, j := range js.running {
			js.places[j.ticket] = i
		}
	}
}

func (js *Jobs) find(ticket uint64) (place int, found bool) {
	if js.places != nil {
		place, found = js.places[ticket]
		return place, found
	}
	place = slices.IndexFunc(js.running, func(j job) bool { return j.ticket == ticket })
	return place, place >= 0
}

// Stop ends a job, for every goroutine that runs it.
func (js *Jobs) Stop(ticket uint64) {
	js.mu.Lock()
	defer js.mu.Unlock()
	place, found := js.find(ticket)
	if !found {
		return
	}
	last := js.running[len(js.running)-1]
	js.running[place], js.running = last, js.running[:len(js.running)-1]
	if len(js.running) == 0 {
		js.places = nil
	} else if js.places != nil {
		js.places[last.ticket] = place
		delete(js.places, ticket)
	}
	js.joined = slices.DeleteFunc(js.joined, func(j job) bool { return j.ticket == ticket })
}

// Join counts the caller as running a job too, until it calls leave or the job stops.
func (js *Jobs) Join(ticket uint64) (leave func()) {
	mine := job{ticket, rt.Goroutine()}
	js.mu.Lock()
	defer js.mu.Unlock()
	if place, found := js.find(ticket); !found || js.running[place] == mine || slices.Contains(js.joined, mine) {
		return func() {}
	}
	js.joined = append(js.joined, mine)
	return func() {
		js.mu.Lock()
		defer js.mu.Unlock()
		js.joined = slices.DeleteFunc(js.joined, func(j job) bool { return j == mine })
	}
}

// Target is the jobs that a wait depends on. The zero Target is none.
type Target struct {
	jobs *Jobs
	upTo uint64
}

// All is every job, whenever it starts.
func (js *Jobs) All() Target { return Target{js, math.MaxUint64} }

// UpTo is the jobs with this ticket or a lower one.
func (js *Jobs) UpTo(ticket uint64) Target { return Target{js, ticket} }

// Owner is embedded in a public type, so that this module's other packages can find its
// Jobs through an interface value. It gives that type no exported method.
type Owner struct{ running Jobs }

func (o *Owner) jobs() *Jobs { return &o.running }

// HasJobs is a type that embeds an Owner.
type HasJobs interface{ jobs() *Jobs }

// JobsOf gives the Jobs of a type that embeds an Owner.
func JobsOf(owner HasJobs) *Jobs { return owner.jobs() }

// edge is one goroutine's wait.
type edge struct {
	on        []Target
	over      atomic.Bool
	committed bool   // The goroutine has yet to begin the wait.
	goroutine uint64 // goroutine is 0 while the edge is not in the graph.
	outer     *edge  // outer is a Commit that the goroutine made earlier.
	visited   uint64 // visited is the last search that came here.
}

// holdsUp reports whether a job that the edge's goroutine is running cannot end before the wait does.
// A job of the kind that a Commit names was begun since, and so ends before that wait begins.
func (e *edge) holdsUp(running *Jobs) bool {
	return !e.over.Load() && (!e.committed || !slices.ContainsFunc(e.on, func(t Target) bool { return t.jobs == running }))
}

// runner is a goroutine that is running one of some jobs.
type runner struct {
	goroutine uint64
	jobs      *Jobs
}

var graph = struct {
	sync.Mutex
	edges    map[uint64]*edge // The key is the goroutine.
	searches uint64
	next     []runner // The next goroutines are still to be visited.
}{edges: map[uint64]*edge{}}

// Commit says that the caller will wait for all the targets before it calls done. It
// lets a call that cannot be undone be refused before it changes anything.
func Commit(on ...Target) (done func(), err error) {
	e := &edge{committed: true}
	return e.end, e.begin(on)
}

// NeedsCaller reports whether the targets are running on the caller's goroutine, or waiting for it.
// It is for a wait that ends by itself, and so must not make anybody else's a cycle.
func NeedsCaller(on ...Target) bool {
	graph.Lock()
	defer graph.Unlock()
	return leadsTo(on, rt.Goroutine())
}

func (e *edge) begin(on []Target) error {
	if len(on) == 0 {
		return nil
	}
	me := rt.Goroutine()
	graph.Lock()
	defer graph.Unlock()
	if leadsTo(on, me) {
		return ErrCycle
	}
	e.on, e.goroutine, e.outer = append(e.on, on...), me, graph.edges[me]
	e.over.Store(false)
	graph.edges[me] = e
	return nil
}

func (e *edge) end() {
	if e.goroutine == 0 {
		return
	}
	graph.Lock()
	defer graph.Unlock()
	if graph.edges[e.goroutine] = e.outer; e.outer == nil {
		delete(graph.edges, e.goroutine)
	}
	clear(e.on)
	e.on, e.goroutine, e.outer = e.on[:0], 0, nil
}

// leadsTo needs the graph's lock, which keeps every waiter that it finds where it is.
func leadsTo(on []Target, goroutine uint64) bool {
	graph.searches++
	graph.next = appendRunners(graph.next[:0], on)
	for i := 0; i < len(graph.next); i++ {
		r := graph.next[i]
		if r.goroutine == goroutine {
			return true
		}
		for e := graph.edges[r.goroutine]; e != nil; e = e.outer {
			if e.visited != graph.searches && e.holdsUp(r.jobs) {
				e.visited, graph.next = graph.searches, appendRunners(graph.next, e.on)
			}
		}
	}
	return false
}

func appendRunners(runners []runner, on []Target) []runner {
	for _, t := range on {
		if t.jobs == nil {
			continue
		}
		t.jobs.mu.Lock()
		for _, jobs := range [...][]job{t.jobs.running, t.jobs.joined} {
			for _, j := range jobs {
				if j.ticket <= t.upTo {
					runners = append(runners, runner{j.goroutine, t.jobs})
				}
			}
		}
		t.jobs.mu.Unlock()
	}
	return runners
}
