package streamtest

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/testkit"
	"github.com/gpusink/gpusink/internal/testkit/pick"
)

// ErrInjected is the error of a [Fault] that names no other.
var ErrInjected = report.New("injected failure")

// Fault says which calls fail. With neither Nth nor Chance, all that match do.
type Fault struct {
	// Call is a name that [Rig.Wrap] lists, or one that is given to [Rig.Call]. The
	// default is every call.
	Call string
	// Nth fails only the nth matching call after Inject, from 1. If there never is
	// one, the test fails, since it has not tested what it meant to.
	Nth int
	// Chance fails each matching call with this probability. The same Seed picks the
	// same calls.
	Chance float64
	Seed   uint64
	// Err is what the call returns; the default is [ErrInjected].
	Err error
}

type fault struct {
	Fault
	picker *pick.Picker
	where  string // where says which line made the first call that it failed.
}

// Inject makes calls fail, until stop is called or the test ends.
func (r *Rig) Inject(f Fault) (stop func()) {
	r.t.Helper()
	if !pick.Valid(f.Nth, f.Chance) {
		r.t.Fatalf("streamtest: bad fault %+v: it takes an Nth from 1 or a Chance up to 1", f)
	}
	added := r.add(f)
	r.mu.Lock()
	defer r.mu.Unlock()
	stop = sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.faults = slices.DeleteFunc(r.faults, func(f *fault) bool { return f == added })
		if calls := added.picker.Calls(); calls < f.Nth {
			r.t.Errorf("streamtest: call %d of %s was to fail, but there were only %d", f.Nth, cmp.Or(f.Call, "any name"), calls)
		}
	})
	r.stops = append(r.stops, stop)
	return stop
}

func (r *Rig) add(f Fault) *fault {
	added := &fault{Fault: f, picker: pick.New(f.Nth, f.Chance, f.Seed)}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults = append(r.faults, added)
	return added
}

// Call counts a call of the library's own, such as a launch or a free, and returns its
// injected error or nil. Put it in front of the driver's call.
func (r *Rig) Call(name string) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls[name]++
	for _, f := range r.faults {
		if (f.Call == "" || f.Call == name) && f.picker.Next() && err == nil {
			if err = cmp.Or(f.Err, ErrInjected); f.where == "" {
				f.where = testkit.UserLine()
			}
		}
	}
	return err
}

// mostPolls bounds the calls whose number grows with the time spent waiting.
const mostPolls = 32

// Sweep runs fn once as it is, and then again for each call that went through [Rig.Wrap]
// or [Rig.Call], with that one failing with [ErrInjected]. Every run has a new Rig. Waiting
// repeats Reached and Idle, so only the first 32 of each are failed.
//
// The test fails for each run in which fn panicked, in which [New] would have found a leak
// or a fault, or in which the error was swallowed: fn returned nil, and no error was left
// in what the rig watches. So fn should return what its Close calls return, and what its
// device's handler was given.
func Sweep(t testing.TB, fn func(*Rig) error) {
	t.Helper()
	run := func(r *Rig) testkit.Outcome {
		e, err := testkit.Run(func() error { return fn(r) }, r.end)
		return testkit.Outcome{Ending: e, Err: err}
	}
	plain := newRig(t)
	outcome := run(plain)
	plain.mu.Lock()
	calls := maps.Clone(plain.calls)
	plain.mu.Unlock()

	var kinds []testkit.Kind
	for _, name := range slices.Sorted(maps.Keys(calls)) {
		if name == callReached || name == callIdle {
			calls[name] = min(calls[name], mostPolls)
		}
		kinds = append(kinds, testkit.Kind{Name: name, Calls: calls[name], Fail: func(nth int) testkit.Outcome {
			r := newRig(t)
			f := r.add(Fault{Call: name, Nth: nth})
			o := run(r)
			r.mu.Lock()
			defer r.mu.Unlock()
			o.Where = f.where
			return o
		}})
	}
	testkit.Sweep(t, "streamtest", outcome, kinds)
}
