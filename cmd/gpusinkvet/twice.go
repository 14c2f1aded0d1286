package main

import (
	"go/ast"
	"go/types"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/passes/inspect"
	"golang.org/x/tools/go/ast/inspector"
	"golang.org/x/tools/go/types/typeutil"
)

var twice = &analysis.Analyzer{
	Name: "twice",
	Doc: `report runtime.SetFinalizer(obj, nil) where it does not end the release

It cancels nothing of finalizer.Attach, and neither Resource.Close nor a
Queue.Shutdown that has begun can see it. Code that goes on to free by hand
then frees twice.`,
	Requires: []*analysis.Analyzer{inspect.Analyzer},
	Run: func(pass *analysis.Pass) (any, error) {
		var managed typeutil.Map // Something other than a finalizer can release an owner of these types.
		eachCall(pass, func(f function, call inspector.Cursor, name string) {
			if name == "finalizer.Attach" || name == "finalizer.SetFinalizerWith" || name == "finalizer.SetFinalizer" && isKept(call) {
				if owner, removes := f.registered(call, name); owner != nil && !removes {
					managed.Set(f.info.TypeOf(owner), name)
				}
			}
		})
		eachCall(pass, func(f function, call inspector.Cursor, name string) {
			owner, removes := f.registered(call, name)
			if name != "runtime.SetFinalizer" || !removes || f.endsResource() {
				return
			}
			if form := managed.At(f.info.TypeOf(owner)); form != nil {
				pass.ReportRangef(call.Node(), "%s can still be released through the Resource from %s, and so be freed twice; call its Close or Disown",
					types.ExprString(owner), form)
			}
		})
		return nil, nil
	},
}

func isKept(call inspector.Cursor) bool {
	name, ok := destination(call).(*ast.Ident)
	return !discarded(call) && (!ok || name.Name != "_")
}

func (f function) endsResource() bool {
	for _, name := range f.calls() {
		if name == "finalizer.Resource.Close" || name == "finalizer.Resource.Disown" {
			return true
		}
	}
	return false
}
