package main

import (
	"go/ast"
	"go/types"
	"slices"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/passes/inspect"
	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

var unsynced = &analysis.Analyzer{
	Name: "unsynced",
	Doc: `report a local stream that is given work and is never synced, read or passed on

Nothing in the function hears whether that work failed. Its failures pass to the
device when the stream is closed or collected, and come back from some unrelated
call, if at all. Assign the stream to _ to leave it so on purpose.`,
	Requires: []*analysis.Analyzer{inspect.Analyzer},
	Run: func(pass *analysis.Pass) (any, error) {
		eachCall(pass, func(f function, call inspector.Cursor, name string) {
			if roles[name] != opens {
				return
			}
			to := destination(f.outsideMust(call))
			v := f.local(to)
			// A stream that is assigned to a named result goes to the caller.
			if v == nil || v.Kind() != types.LocalVar {
				return
			}
			s := localStream{function: f}
			if s.follow(v) && len(s.work) > 0 && !s.dataLeaves() && !s.deviceHears(call) {
				pass.ReportRangef(to, "stream %s is given work but is never synced, read or passed on, so a failure would go unheard here; check its Sync", v.Name())
			}
		})
		return nil, nil
	},
}

// outsideMust steps out of a helper like must[T](T, error) T, which can only hand its argument back.
func (f function) outsideMust(call inspector.Cursor) inspector.Cursor {
	outer, ok := call.Parent().Node().(*ast.CallExpr)
	if !ok {
		return call
	}
	name, _ := outer.Fun.(*ast.Ident)
	helper, ok := f.info.Uses[name].(*types.Func)
	if !ok {
		return call
	}
	in, out := helper.Signature().Params(), helper.Signature().Results()
	if in.Len() != 2 || out.Len() != 1 || in.At(0).Type() != out.At(0).Type() {
		return call
	}
	if t, ok := in.At(0).Type().(*types.TypeParam); !ok || !t.Underlying().(*types.Interface).Empty() {
		return call
	}
	return call.Parent()
}

// localStream is what a function does with a stream that it made.
type localStream struct {
	function
	handles []*types.Var       // handles name the stream: the first, and those from With and WithContext.
	work    []inspector.Cursor // The work is the calls that queue work.
}

// follow gathers the work queued through v. It reports false at any use that
// could tell of a failure, and at any that it does not understand.
func (s *localStream) follow(v *types.Var) bool {
	if slices.Contains(s.handles, v) {
		return true
	}
	s.handles = append(s.handles, v)
	for m := range s.mentions(v) {
		if m.Node().Pos() == v.Pos() || assigned(m) {
			if !s.fresh(m) {
				return false
			}
		} else if !s.use(m) {
			return false
		}
	}
	return true
}

// fresh reports whether a write to a handle rules out a stream from elsewhere,
// which someone else may sync.
func (s *localStream) fresh(write inspector.Cursor) bool {
	var values []ast.Expr
	switch n := write.Parent().Node().(type) {
	case *ast.AssignStmt:
		values = n.Rhs
	case *ast.ValueSpec:
		if values = n.Values; len(values) == 0 {
			return true
		}
	default:
		return false
	}
	value := values[min(write.ParentEdgeIndex(), len(values)-1)]
	for call, name := range s.calls() {
		switch roles[name] {
		case opens:
			if s.outsideMust(call).Node() == value {
				return true
			}
		case renames:
			if call.Node() == value {
				return slices.Contains(s.handles, s.local(receiver(call)))
			}
		}
	}
	return false
}

func (s *localStream) use(handle inspector.Cursor) bool {
	if _, compared := handle.Parent().Node().(*ast.BinaryExpr); compared {
		return true
	}
	call, name := s.takenBy(handle)
	switch roles[name] {
	case queues:
		s.work = append(s.work, call)
		return true
	case idle:
		return true
	case renames:
		if v := s.local(destination(call)); v != nil {
			return v.Kind() == types.LocalVar && s.follow(v)
		}
		return s.use(call)
	}
	return false
}

// takenBy gives the call that c is the receiver or an argument of, and names it as callee does.
func (f function) takenBy(c inspector.Cursor) (call inspector.Cursor, name string) {
	switch {
	case c.ParentEdgeKind() == edge.CallExpr_Args:
		call = c.Parent()
	case c.ParentEdgeKind() == edge.SelectorExpr_X && c.Parent().ParentEdgeKind() == edge.CallExpr_Fun:
		call = c.Parent().Parent()
	default:
		return call, ""
	}
	return call, callee(f.info, call.Node().(*ast.CallExpr))
}

// deviceHears reports whether the device may be asked for the stream's failures:
// by a call here that drains it, or by whoever it is given to.
func (s *localStream) deviceHears(open inspector.Cursor) bool {
	for call, name := range s.calls() {
		if roles[name].drainsAll() && !discarded(call) {
			return true
		}
	}
	device := receiver(open)
	root := s.local(leftmost(device))
	if root == nil {
		return false
	}
	for m := range s.mentions(root) {
		if m.Node().Pos() < open.Node().End() {
			continue
		}
		// What holds the device, such as a test's rig, may ask it too.
		for m.ParentEdgeKind() == edge.SelectorExpr_X && !sameText(m.Node().(ast.Expr), device) {
			m = m.Parent()
		}
		_, name := s.takenBy(m)
		if name == "" || slices.Contains(probes, name) {
			return true
		}
	}
	return false
}

// leftmost gives the r of r.a.b.
func leftmost(e ast.Expr) ast.Expr {
	if selector, ok := ast.Unparen(e).(*ast.SelectorExpr); ok {
		return leftmost(selector.X)
	}
	return e
}

func sameText(a, b ast.Expr) bool { return types.ExprString(a) == types.ExprString(b) }

func receiver(call inspector.Cursor) ast.Expr {
	if method, ok := ast.Unparen(call.Node().(*ast.CallExpr).Fun).(*ast.SelectorExpr); ok {
		return method.X
	}
	return nil
}
