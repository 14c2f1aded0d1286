package testgpu

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testkit/pick"
)

// Rule says which calls fail. With neither Nth nor Chance, all that match do.
type Rule struct {
	// Ops are the calls that match. Empty means all but Info, Supports, TakeLog,
	// CtxPopCurrent and ExchangeCaptureMode, from whose failure nothing recovers.
	Ops []Op
	// Nth fails only the nth matching call since the rule was added, from 1.
	Nth int
	// Chance fails each matching call with this probability. The same Seed picks
	// the same calls.
	Chance float64
	Seed   uint64
	// Code is what the call returns, by default InvalidValue. A failed Supports
	// is false, and a failed Info or TakeLog is empty.
	Code driver.Result
}

func (r Rule) code() driver.Result { return cmp.Or(r.Code, driver.InvalidValue) }

func (r Rule) matches(op Op) bool {
	if len(r.Ops) == 0 {
		return !op.spared()
	}
	return slices.Contains(r.Ops, op)
}

// String reads like "fail call 3 of MemAlloc with out of memory (...)".
func (r Rule) String() string {
	var b strings.Builder
	if r.Nth > 0 {
		fmt.Fprintf(&b, "fail call %d", r.Nth)
	} else {
		b.WriteString("fail each call")
	}
	separator := " of "
	for _, op := range r.Ops {
		b.WriteString(separator + string(op))
		separator = " or "
	}
	if r.Chance > 0 {
		fmt.Fprintf(&b, ", by chance %g (seed %d),", r.Chance, r.Seed)
	}
	fmt.Fprintf(&b, " with %v", r.code())
	return b.String()
}

// Injection is a call that a rule failed.
type Injection struct {
	Op   Op
	Code driver.Result
	// Call counts the calls that matched the rule: as its Nth, it picks this one.
	Call int
}

type activeRule struct {
	Rule
	picker *pick.Picker
}

// fires counts a call, and says whether the rule fails it.
func (r *activeRule) fires(op Op) bool { return r.matches(op) && r.picker.Next() }

// Injector is a driver that fails calls by rule, and passes the rest to another
// without allocating. A failed call does not reach that driver.
//
// A fatal code sticks as a real one does, but on every device, and work that
// was already queued still runs.
type Injector struct {
	inner driver.Driver

	mu       sync.Mutex
	rules    []*activeRule
	calls    map[Op]int
	injected []Injection
	fatal    driver.Result
	observer func(Op)
}

var _ driver.Driver = (*Injector)(nil)

// Inject wraps inner, with no rules yet.
func Inject(inner driver.Driver) *Injector {
	in := &Injector{inner: inner, calls: map[Op]int{}}
	for _, op := range allOps {
		in.calls[op] = 0 // so that counting never grows the map
	}
	return in
}

// Add applies a rule until remove is called. Every rule counts each call that
// it matches; if several would fail it, the oldest does.
func (in *Injector) Add(rule Rule) (remove func()) {
	rule.Ops = slices.Clone(rule.Ops)
	added := &activeRule{Rule: rule, picker: pick.New(rule.Nth, rule.Chance, rule.Seed)}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.rules = append(in.rules, added)
	return func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.rules = slices.DeleteFunc(in.rules, func(r *activeRule) bool { return r == added })
	}
}

// Observe has fn called before each call, on the caller's goroutine, in place
// of any earlier fn. It may block and use the injector. Nil removes it.
func (in *Injector) Observe(fn func(Op)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.observer = fn
}

// Calls counts the calls so far, failed or not, that a rule with these Ops would
// match. So with none, it is the last Nth worth trying.
func (in *Injector) Calls(ops ...Op) int {
	in.mu.Lock()
	defer in.mu.Unlock()
	total := 0
	for op, n := range in.calls {
		if (Rule{Ops: ops}).matches(op) {
			total += n
		}
	}
	return total
}

// Injected lists the calls that rules failed, without a fatal code's echoes.
func (in *Injector) Injected() []Injection {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.injected)
}

// before decides a call: Success lets it through.
func (in *Injector) before(op Op) driver.Result {
	in.mu.Lock()
	if observe := in.observer; observe != nil {
		in.mu.Unlock()
		observe(op)
		in.mu.Lock()
	}
	defer in.mu.Unlock()
	in.calls[op]++
	if in.fatal != driver.Success && !op.survivesFault() {
		return in.fatal
	}
	code := driver.Success
	for _, r := range in.rules {
		if r.fires(op) && code == driver.Success {
			code = r.code()
			in.injected = append(in.injected, Injection{Op: op, Code: code, Call: r.picker.Calls()})
		}
	}
	if in.fatal == driver.Success && code.Severity() == driver.Fatal {
		in.fatal = code
	}
	return code
}
