package main

import (
	"go/ast"
	"go/types"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/passes/inspect"
	"golang.org/x/tools/go/ast/inspector"
)

// tinySize is the runtime's maxTinySize.
const tinySize = 16

var tiny = &analysis.Analyzer{
	Name: "tiny",
	Doc: `report an owner that is too small to be collected on its own

Objects of under 16 bytes with no pointers share an allocation, so one that is
dropped is not released while its neighbour lives. The check covers package
finalizer, runtime.SetFinalizer and runtime.AddCleanup.`,
	Requires: []*analysis.Analyzer{inspect.Analyzer},
	Run: func(pass *analysis.Pass) (any, error) {
		eachCall(pass, func(f function, call inspector.Cursor, name string) {
			owner, removes := f.registered(call, name)
			if owner == nil || removes || f.pointsInside(owner) {
				return
			}
			t := f.ownerType(owner)
			if t != nil && !holds(t, mayBeHeapPointer) && pass.TypesSizes.Sizeof(t) < tinySize {
				pass.ReportRangef(owner, "owner of type %s has under %d bytes and no pointers, so it may never be collected; give the type a pointer field",
					types.TypeString(t, types.RelativeTo(pass.Pkg)), tinySize)
			}
		})
		return nil, nil
	},
}

// registered gives the owner in a call that sets or removes a release, and nil for any other call.
func (f function) registered(call inspector.Cursor, name string) (owner ast.Expr, removes bool) {
	places, ok := attachments[name]
	args := call.Node().(*ast.CallExpr).Args
	if !ok || len(args) <= places.release {
		return nil, false
	}
	release := ast.Unparen(args[places.release])
	if conversion, ok := release.(*ast.CallExpr); ok && f.info.Types[conversion.Fun].IsType() {
		release = conversion.Args[0]
	}
	return args[places.owner], f.info.Types[release].IsNil()
}

// ownerType gives the type that e points to, or nil.
func (f function) ownerType(e ast.Expr) types.Type {
	if pointer, ok := f.info.TypeOf(e).Underlying().(*types.Pointer); ok {
		return pointer.Elem()
	}
	return nil
}

// pointsInside reports whether e is the address of a field or an element, whose allocation may be larger.
func (f function) pointsInside(e ast.Expr) bool {
	if v := f.local(e); v != nil {
		e = f.value(v)
	}
	if address, ok := ast.Unparen(e).(*ast.UnaryExpr); ok {
		switch ast.Unparen(address.X).(type) {
		case *ast.SelectorExpr, *ast.IndexExpr:
			return true
		}
	}
	return false
}

// holds reports whether t, or a field or an element inside it, matches.
func holds(t types.Type, matches func(types.Type) bool) bool {
	switch inside := t.Underlying().(type) {
	case *types.Array:
		return inside.Len() > 0 && holds(inside.Elem(), matches) || inside.Len() == 0 && holds(inside.Elem(), isTypeParam)
	case *types.Struct:
		for field := range inside.Fields() {
			if holds(field.Type(), matches) {
				return true
			}
		}
	}
	return matches(t)
}

func isTypeParam(t types.Type) bool {
	_, ok := types.Unalias(t).(*types.TypeParam)
	return ok
}

// mayBeHeapPointer leaves out a pointer to an incomplete C type, which the runtime takes for a number.
func mayBeHeapPointer(t types.Type) bool {
	switch inside := t.Underlying().(type) {
	case *types.Struct, *types.Array:
		return false
	case *types.Basic:
		return inside.Kind() == types.String || inside.Kind() == types.UnsafePointer
	case *types.Pointer:
		return !holds(inside.Elem(), func(t types.Type) bool { return t.String() == "internal/runtime/sys.NotInHeap" })
	}
	return true
}
