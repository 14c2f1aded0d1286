package main

import (
	"go/ast"
	"go/types"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/passes/inspect"
	"golang.org/x/tools/go/ast/inspector"
)

var captured = &analysis.Analyzer{
	Name: "captured",
	Doc: `report a release function or a handle that keeps its owner alive

Such an owner is never collected, so only an explicit Close releases it. The
check covers package finalizer, cuda's Device.Attach, runtime.SetFinalizer and
runtime.AddCleanup.`,
	Requires: []*analysis.Analyzer{inspect.Analyzer},
	Run: func(pass *analysis.Pass) (any, error) {
		eachCall(pass, func(f function, call inspector.Cursor, name string) {
			if places, ok := attachments[name]; ok {
				checkAttachment(pass, f, call.Node().(*ast.CallExpr).Args, places)
			} else if name == deviceAttach {
				checkDeviceAttach(pass, f, call)
			}
		})
		return nil, nil
	},
}

func checkAttachment(pass *analysis.Pass, f function, args []ast.Expr, places attachment) {
	if len(args) <= max(places.release, places.handle) {
		return // The arguments are the results of another call.
	}
	owner := f.target(args[places.owner])
	check := func(arg ast.Expr, what, remedy string) {
		if h := f.holder(arg, owner); h != nil {
			pass.ReportRangef(arg, "%s refers to its owner through %s, so the owner is never collected; %s",
				what, types.ExprString(h), remedy)
		}
	}
	if places.handle == noHandle {
		check(args[places.release], "finalizer", "use the function's parameter")
		return
	}
	check(args[places.handle], "handle", "copy out what the release needs")
	check(args[places.release], "release function", "pass what it needs as the handle")
}

func checkDeviceAttach(pass *analysis.Pass, f function, call inspector.Cursor) {
	release := call.Node().(*ast.CallExpr).Args[0]
	for _, o := range f.handleHomes(call) {
		if h := f.holder(release, o); h != nil {
			pass.ReportRangef(release, "release function refers to its Handle through %s, so the Handle is never collected; copy out what the release needs",
				types.ExprString(h))
			return
		}
	}
}

// handleHomes gives the objects that the result of a call is stored in, at once
// or by way of a local variable.
func (f function) handleHomes(call inspector.Cursor) []object {
	first := destination(call)
	homes := []object{f.home(first)}
	v := f.local(first)
	if v == nil {
		return homes
	}
	if !f.settled(v, call.Node().Pos()) {
		return nil
	}
	for m := range f.mentions(v) {
		if to := destination(m); m.Node().Pos() > call.Node().Pos() && f.local(to) == nil {
			homes = append(homes, f.home(to))
		}
	}
	return homes
}
