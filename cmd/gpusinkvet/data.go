package main

import (
	"go/ast"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ast/inspector"
)

// dataLeaves reports whether a buffer that the work names may be read or passed on.
// Failure travels with the data, so a read of it on any stream is told.
func (s *localStream) dataLeaves() bool {
	for _, call := range s.work {
		for c := range call.Preorder() {
			if e, ok := c.Node().(ast.Expr); ok && s.info.Types[e].IsValue() && s.leaves(c) {
				return true
			}
		}
	}
	return false
}

// leaves is dataLeaves for one expression in the work.
func (s *localStream) leaves(c inspector.Cursor) bool {
	e := c.Node().(ast.Expr)
	t := s.info.TypeOf(e)
	if slice, ok := t.(*types.Slice); ok {
		t = slice.Elem()
	}
	switch typeName(t) {
	case "cuda.Buffer", "cuda.Pinned", "cuda.Memory", "stream.Data":
		if _, name := s.takenBy(c); slices.Contains(inputs, name) {
			return false // An input is never marked.
		}
		if slices.Contains(s.work, c) {
			if discarded(c) || s.inWork(c) {
				return false
			}
			e = destination(c)
		}
		v := s.local(e)
		return v == nil || s.usedElsewhere(v)
	case "cuda.Arg", "stream.Use":
		// One that was made somewhere else may name any buffer.
		call, ok := e.(*ast.CallExpr)
		return !ok || callee(s.info, call) == ""
	}
	return false
}

// usedElsewhere reports whether anything but this stream's work may read the buffer in v.
func (s *localStream) usedElsewhere(v *types.Var) bool {
	if v.Kind() == types.ResultVar {
		return true
	}
	for m := range s.mentions(v) {
		if m.Node().Pos() == v.Pos() || assigned(m) {
			if v.Kind() == types.LocalVar && !s.allocates(m) {
				return true
			}
		} else if _, name := s.takenBy(m); roles[name] != idle && !s.inWork(m) {
			return true
		}
	}
	return false
}

// allocates reports whether a write gives a variable a new buffer, rather than
// a part of one or another name for it.
func (s *localStream) allocates(write inspector.Cursor) bool {
	for call, name := range s.calls() {
		if slices.Contains(allocations, name) && destination(s.outsideMust(call)) == write.Node() {
			return true
		}
	}
	return false
}

func (s *localStream) inWork(c inspector.Cursor) bool {
	return slices.ContainsFunc(s.work, func(call inspector.Cursor) bool { return call != c && call.Contains(c) })
}
