package project

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// lockFaults lists the calls that go against the names of package stream's functions. A
// function literal is not judged, since it may run on another goroutine or without the lock.
func lockFaults(files *token.FileSet, file *ast.File) (faults []string) {
	for _, decl := range file.Decls {
		fn, ok := decl.(*ast.FuncDecl)
		if !ok || fn.Body == nil {
			continue
		}
		locked, unlocks := strings.HasSuffix(fn.Name.Name, "Locked"), strings.HasSuffix(fn.Name.Name, "Unlocks")
		holds := locked || unlocks
		ast.Inspect(fn.Body, func(n ast.Node) bool {
			switch n.(type) {
			case *ast.FuncLit, *ast.GoStmt:
				return false
			}
			call, ok := n.(*ast.CallExpr)
			if !ok {
				return true
			}
			name := calledName(call)
			letsGo := strings.HasSuffix(name, "Unlocks") || name == "Unlock" || name == "unlock" || name == "Wait"
			switch {
			case name == "Lock" || name == "lock" || name == "begin":
				holds = true
			case locked && letsGo:
				faults = append(faults, files.Position(call.Pos()).String()+": "+fn.Name.Name+" lets go of the lock in "+name)
			case !holds && (strings.HasSuffix(name, "Locked") || strings.HasSuffix(name, "Unlocks")):
				faults = append(faults, files.Position(call.Pos()).String()+": "+fn.Name.Name+" calls "+name+" without the lock")
			}
			return true
		})
	}
	return faults
}

func calledName(call *ast.CallExpr) string {
	switch f := call.Fun.(type) {
	case *ast.Ident:
		return f.Name
	case *ast.SelectorExpr:
		return f.Sel.Name
	}
	return ""
}

func TestNamesSayWhoNeedsTheLock(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(root(t), "stream", "*.go"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	files := token.NewFileSet()
	for _, path := range paths {
		if !strings.HasSuffix(path, "_test.go") {
			file, err := parser.ParseFile(files, path, nil, 0)
			require.NoError(t, err)
			assert.Empty(t, lockFaults(files, file))
		}
	}

	wrong, err := parser.ParseFile(files, "wrong.go", "package p\nfunc aLocked() { bUnlocks() }\nfunc c() { aLocked() }", 0)
	require.NoError(t, err)
	assert.Len(t, lockFaults(files, wrong), 2)
}
