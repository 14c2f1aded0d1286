package testkit

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
)

// Outcome is one run of the function that is being swept.
type Outcome struct {
	*Ending
	Err     error  // The function returned this.
	Handled bool   // A handler was given an error.
	Where   string // Where is from UserLine, and empty if the run never came to its fault.
}

// Kind is one kind of call. Polls vary in number from run to run, so calls can be told
// apart only by counting each kind by itself.
type Kind struct {
	Name  string
	Calls int
	Fail  func(nth int) Outcome // Fail makes a run in which that call fails.
}

// Sweep judges a run with nothing failing, and then one for each call of each kind.
func Sweep(t testing.TB, kit string, plain Outcome, kinds []Kind) {
	t.Helper()
	if plain.Err != nil {
		plain.Complain("%v", plain.Err)
	}
	for _, err := range plain.Undelivered {
		plain.Complain("undelivered: %v", err)
	}
	if len(plain.Problems) > 0 {
		t.Errorf("%s: with nothing failing:\n%s", kit, strings.Join(plain.Problems, "\n"))
		return
	}
	runs := 0
	for _, kind := range kinds {
		for nth := 1; nth <= kind.Calls; nth++ {
			o := kind.Fail(nth)
			if o.Where != "" {
				runs++
				if o.Err == nil && len(o.Undelivered) == 0 && !o.Handled && !o.Stuck {
					o.Complain("the error was swallowed")
				}
			}
			if len(o.Problems) > 0 && (o.Where != "" || o.Stuck) {
				t.Errorf("%s: with call %d of %s failing, %s:\n%s", kit, nth, kind.Name, o.Where, strings.Join(o.Problems, "\n"))
			}
			if o.Stuck {
				return
			}
		}
	}
	t.Logf("%s: failed %s in turn", kit, report.Count(runs, "call"))
}

// UserLine says which line of the code under test is making a call.
func UserLine() string {
	module := strings.TrimSuffix(reflect.TypeFor[Kind]().PkgPath(), "internal/testkit")
	ours := []string{"runtime.", "testing.", "sync.", module + "internal/", module + "cuda.", module + "cuda/cudatest.",
		module + "stream.", module + "stream/streamtest.", module + "finalizer."}
	pcs := make([]uintptr, 64)
	for _, pc := range pcs[:runtime.Callers(2, pcs)] {
		frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
		if !slices.ContainsFunc(ours, func(prefix string) bool { return strings.HasPrefix(frame.Function, prefix) }) {
			return "from " + rt.Line(pc)
		}
	}
	return "in the background"
}
