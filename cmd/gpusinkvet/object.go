package main

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"

	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// object is an allocation. The collector keeps or frees it whole, so a pointer
// to one field counts as a pointer to all. The zero object is one that is not known.
type object struct {
	variable *types.Var
	indirect bool // The object is what the variable points to, not the variable itself.
}

// target gives the object that a pointer or a slice points into.
func (f function) target(e ast.Expr) object {
	switch e := ast.Unparen(e).(type) {
	case *ast.Ident:
		if v := f.local(e); v != nil && f.settled(v, e.Pos()) {
			return f.pointee(v)
		}
	case *ast.UnaryExpr:
		if e.Op == token.AND {
			return f.home(e.X)
		}
	case *ast.SliceExpr:
		return f.array(e.X)
	case *ast.CallExpr:
		if operand := f.converted(e); operand != nil {
			return f.target(operand)
		}
	}
	return object{}
}

// pointee gives the object that v points into in the end.
func (f function) pointee(v *types.Var) object {
	if o := f.target(f.value(v)); o.variable != nil {
		return o
	}
	return object{variable: v, indirect: true}
}

// home gives the object that a variable, a field or an element is stored in.
func (f function) home(e ast.Expr) object {
	switch e := ast.Unparen(e).(type) {
	case *ast.Ident:
		return object{variable: f.local(e)}
	case *ast.StarExpr:
		return f.target(e.X)
	case *ast.IndexExpr:
		return f.array(e.X)
	case *ast.SelectorExpr:
		return f.selected(e)
	}
	return object{}
}

// array gives the object that holds an array's elements. Those of a slice or a map are not known.
func (f function) array(e ast.Expr) object {
	switch f.info.TypeOf(e).Underlying().(type) {
	case *types.Array:
		return f.home(e)
	case *types.Pointer:
		return f.target(e)
	}
	return object{}
}

// selected gives the object that holds a selected field, or a method's receiver.
func (f function) selected(e *ast.SelectorExpr) object {
	selection := f.info.Selections[e]
	if selection == nil {
		return object{}
	}
	var o object
	t := selection.Recv()
	if pointer, ok := t.Underlying().(*types.Pointer); ok {
		t, o = pointer.Elem(), f.target(e.X)
	} else if types.IsInterface(t) {
		return f.target(e.X)
	} else {
		o = f.home(e.X)
	}
	path := selection.Index()
	for _, i := range path[:len(path)-1] {
		fields, ok := t.Underlying().(*types.Struct)
		if !ok {
			return object{}
		}
		t = fields.Field(i).Type()
		if _, elsewhere := t.Underlying().(*types.Pointer); elsewhere {
			return object{}
		}
	}
	return o
}

// converted gives the operand of a conversion that keeps a pointer a pointer, or nil.
func (f function) converted(call *ast.CallExpr) ast.Expr {
	if !f.info.Types[call.Fun].IsType() {
		return nil
	}
	switch t := f.info.TypeOf(call).Underlying().(type) {
	case *types.Pointer, *types.Interface, *types.Signature:
		return call.Args[0]
	case *types.Basic:
		if t.Kind() == types.UnsafePointer {
			return call.Args[0]
		}
	}
	return nil
}

// holder gives the part of e that keeps o alive, or nil if none is known to.
func (f function) holder(e ast.Expr, o object) ast.Expr {
	if o.variable == nil {
		return nil
	}
	if f.target(e) == o {
		return e
	}
	switch e := ast.Unparen(e).(type) {
	case *ast.Ident:
		if v := f.local(e); v != nil && !f.edited(v) {
			return f.holder(f.value(v), o)
		}
	case *ast.FuncLit:
		return f.capture(e, e.Body, o)
	case *ast.SelectorExpr:
		if f.bindsPointer(e) && f.selected(e) == o {
			return e.X
		}
	case *ast.CallExpr:
		return f.holder(f.converted(e), o)
	case *ast.UnaryExpr:
		if e.Op == token.AND {
			return f.holder(e.X, o)
		}
	case *ast.KeyValueExpr:
		return f.holder(e.Value, o)
	case *ast.CompositeLit:
		for _, element := range e.Elts {
			if h := f.holder(element, o); h != nil {
				return h
			}
		}
	}
	return nil
}

// capture gives the first variable under n through which the literal keeps o alive.
func (f function) capture(literal *ast.FuncLit, n ast.Node, o object) (found ast.Expr) {
	ast.Inspect(n, func(n ast.Node) bool {
		if found != nil {
			return false
		}
		switch n := n.(type) {
		case *ast.IfStmt:
			// The compiler drops a branch that cannot be taken, and its captures with it.
			if c := f.info.Types[n.Cond].Value; c != nil {
				taken := n.Else
				if constant.BoolVal(c) {
					taken = n.Body
				}
				if taken != nil {
					found = f.capture(literal, taken, o)
				}
				return false
			}
		case *ast.Ident:
			v := f.local(n)
			if v != nil && !covers(literal, v.Pos()) && f.keeps(v, o) {
				found = n
			}
		case ast.Expr:
			return f.info.Types[n].Value == nil // A constant, such as a size, captures nothing.
		}
		return true
	})
	return found
}

// keeps reports whether a captured variable keeps o alive.
func (f function) keeps(v *types.Var, o object) bool {
	return o == object{variable: v} || o == f.pointee(v) || !f.edited(v) && f.holder(f.value(v), o) != nil
}

// bindsPointer reports whether e is a method value that holds its receiver, not a copy of it.
func (f function) bindsPointer(e *ast.SelectorExpr) bool {
	selection := f.info.Selections[e]
	if selection == nil || selection.Kind() != types.MethodVal {
		return false
	}
	_, pointer := selection.Obj().(*types.Func).Signature().Recv().Type().Underlying().(*types.Pointer)
	return pointer || types.IsInterface(selection.Recv())
}

// edited reports whether a field or an element of v is assigned to, so that v
// may have let go of what it was made with.
func (f function) edited(v *types.Var) bool {
	isPart := func(c inspector.Cursor) bool {
		kind := c.ParentEdgeKind()
		return kind == edge.SelectorExpr_X || kind == edge.IndexExpr_X || kind == edge.StarExpr_X
	}
	for m := range f.mentions(v) {
		for isPart(m) {
			if m = outsideParens(m.Parent()); assigned(m) {
				return true
			}
		}
	}
	return false
}
