package main

import (
	"go/ast"
	"go/token"
	"go/types"
	"iter"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/passes/inspect"
	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// function is one top-level declaration, with the function literals in it.
// No check looks further than that.
type function struct {
	info *types.Info
	root inspector.Cursor
}

// eachCall visits the package's calls into gpusink and the runtime.
func eachCall(pass *analysis.Pass, visit func(f function, call inspector.Cursor, name string)) {
	for file := range pass.ResultOf[inspect.Analyzer].(*inspector.Inspector).Root().Children() {
		for declaration := range file.Children() {
			f := function{pass.TypesInfo, declaration}
			for call, name := range f.calls() {
				visit(f, call, name)
			}
		}
	}
}

func (f function) calls() iter.Seq2[inspector.Cursor, string] {
	return func(yield func(inspector.Cursor, string) bool) {
		for call := range f.root.Preorder((*ast.CallExpr)(nil)) {
			if name := callee(f.info, call.Node().(*ast.CallExpr)); name != "" && !yield(call, name) {
				return
			}
		}
	}
}

// local gives the variable that e names, if this function declares it.
func (f function) local(e ast.Expr) *types.Var {
	name, ok := ast.Unparen(e).(*ast.Ident)
	if !ok {
		return nil
	}
	v, ok := f.info.ObjectOf(name).(*types.Var)
	if !ok || v.IsField() || v.Kind() == types.PackageVar {
		return nil
	}
	return v
}

// mentions gives each place where v is named, its declaration included.
func (f function) mentions(v *types.Var) iter.Seq[inspector.Cursor] {
	return func(yield func(inspector.Cursor) bool) {
		for name := range f.root.Preorder((*ast.Ident)(nil)) {
			if f.info.ObjectOf(name.Node().(*ast.Ident)) == v && !yield(outsideParens(name)) {
				return
			}
		}
	}
}

// settled reports whether v keeps, for good, the value that it has at pos.
func (f function) settled(v *types.Var, pos token.Pos) bool {
	for m := range f.mentions(v) {
		if addressTaken(m) {
			return false
		}
		// A write in some other function literal can happen at any time.
		if assigned(m) && (m.Node().Pos() > pos || !covers(f.innermost(m).Node(), pos)) {
			return false
		}
	}
	return true
}

// value gives the expression that v is declared with, if v never gets another.
func (f function) value(v *types.Var) (value ast.Expr) {
	for m := range f.mentions(v) {
		if m.Node().Pos() != v.Pos() {
			if assigned(m) || addressTaken(m) {
				return nil
			}
			continue
		}
		switch declaration := m.Parent().Node().(type) {
		case *ast.AssignStmt:
			if len(declaration.Lhs) == len(declaration.Rhs) {
				value = declaration.Rhs[m.ParentEdgeIndex()]
			}
		case *ast.ValueSpec:
			if len(declaration.Names) == len(declaration.Values) {
				value = declaration.Values[m.ParentEdgeIndex()]
			}
		}
	}
	return value
}

// innermost gives the function literal that c is in, or else the declaration.
func (f function) innermost(c inspector.Cursor) inspector.Cursor {
	for literal := range c.Enclosing((*ast.FuncLit)(nil)) {
		return literal
	}
	return f.root
}

// destination gives what the first result of an expression is assigned to, or nil.
func destination(c inspector.Cursor) ast.Expr {
	c = outsideParens(c)
	switch kind, i := c.ParentEdge(); kind {
	case edge.AssignStmt_Rhs:
		return c.Parent().Node().(*ast.AssignStmt).Lhs[i]
	case edge.ValueSpec_Values:
		return c.Parent().Node().(*ast.ValueSpec).Names[i]
	}
	return nil
}

func assigned(c inspector.Cursor) bool {
	kind := c.ParentEdgeKind()
	return kind == edge.AssignStmt_Lhs || kind == edge.RangeStmt_Key || kind == edge.RangeStmt_Value
}

func addressTaken(c inspector.Cursor) bool {
	unary, ok := c.Parent().Node().(*ast.UnaryExpr)
	return ok && unary.Op == token.AND
}

func outsideParens(c inspector.Cursor) inspector.Cursor {
	for c.ParentEdgeKind() == edge.ParenExpr_X {
		c = c.Parent()
	}
	return c
}

func covers(n ast.Node, pos token.Pos) bool { return n.Pos() <= pos && pos < n.End() }
