package main

import (
	"go/ast"
	"go/token"
	"go/types"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/passes/inspect"
	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

var dropped = &analysis.Analyzer{
	Name: "dropped",
	Doc: `report a synchronization point whose error is dropped

A synchronization point delivers each failure once, so no later call returns
what was dropped. Assign the error to _ to drop it on purpose. A device's Close
or Shutdown is left alone where it only cleans up.`,
	Requires: []*analysis.Analyzer{inspect.Analyzer},
	Run: func(pass *analysis.Pass) (any, error) {
		eachCall(pass, func(f function, call inspector.Cursor, name string) {
			r := roles[name]
			if !r.drains() || !discarded(call) || r == shutsDown && f.cleansUp(call) {
				return
			}
			pass.ReportRangef(call.Node(), "error of %s is dropped, and with it the failures that it drains; check it, or assign it to _",
				types.ExprString(call.Node().(*ast.CallExpr).Fun))
		})
		return nil, nil
	},
}

func discarded(call inspector.Cursor) bool {
	kind := outsideParens(call).ParentEdgeKind()
	return kind == edge.ExprStmt_X || kind == edge.DeferStmt_Call || kind == edge.GoStmt_Call
}

// cleansUp reports whether a call is deferred, is in a callback such as a test's
// cleanup, or is made with another error in hand.
func (f function) cleansUp(call inspector.Cursor) bool {
	if call.ParentEdgeKind() == edge.DeferStmt_Call {
		return true
	}
	for c := range call.Enclosing() {
		switch n := c.Node().(type) {
		case *ast.FuncLit:
			return true
		case *ast.IfStmt:
			if covers(n.Body, call.Node().Pos()) && f.testsForError(n.Cond) {
				return true
			}
		}
	}
	return false
}

func (f function) testsForError(condition ast.Expr) bool {
	test, ok := ast.Unparen(condition).(*ast.BinaryExpr)
	if !ok {
		return false
	}
	if test.Op == token.LAND || test.Op == token.LOR {
		return f.testsForError(test.X) || f.testsForError(test.Y)
	}
	return test.Op == token.NEQ && types.Identical(f.info.TypeOf(test.X), types.Universe.Lookup("error").Type())
}
