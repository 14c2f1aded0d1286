package project

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// conventional methods are called by the standard library, and not by users.
var conventional = []string{"Error", "Unwrap", "Is", "As", "LogValue", "String", "MarshalJSON", "UnmarshalJSON"}

// shownNames gives each word that the pages for users have as code.
func shownNames(t *testing.T) map[string]bool {
	shown, word := map[string]bool{}, regexp.MustCompile(`\w+`)
	for _, page := range pages(t) {
		if filepath.Base(filepath.Dir(page)) == "contributing" || filepath.Base(page) == "CHANGELOG.md" {
			continue
		}
		for _, name := range word.FindAllString(strings.Join(fenced.FindAllString(read(t, page), -1), " "), -1) {
			shown[name] = true
		}
	}
	return shown
}

// exportedNames gives a package's names, and adds the types that their declarations need to needed.
func exportedNames(t *testing.T, dir string, needed map[string]bool) (names []string) {
	need := func(n ast.Node) bool {
		if id, ok := n.(*ast.Ident); ok {
			needed[id.Name] = true
		}
		return true
	}
	fields := func(n ast.Node) bool {
		if field, ok := n.(*ast.Field); ok {
			ast.Inspect(field.Type, need)
		}
		return true
	}
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	require.NoError(t, err)
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		ast.FileExports(file)
		ast.Inspect(file, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.FuncDecl:
				if n.Recv == nil || hasExportedName(n.Recv.List[0].Type) && !slices.Contains(conventional, n.Name.Name) {
					names = append(names, n.Name.Name)
					ast.Inspect(n.Type, fields)
				}
				return false
			case *ast.TypeSpec:
				names = append(names, n.Name.Name)
				ast.Inspect(n.Type, fields)
			case *ast.ValueSpec:
				for _, name := range n.Names {
					names = append(names, name.Name)
				}
				if n.Type != nil {
					ast.Inspect(n.Type, need)
				}
			}
			return true
		})
	}
	return names
}

func hasExportedName(receiver ast.Expr) bool {
	for n := range ast.Preorder(receiver) {
		if id, ok := n.(*ast.Ident); ok {
			return id.IsExported()
		}
	}
	return false
}

// Names are matched without their package or type, so one that is shown vouches for its namesakes.
func TestEveryExportedNameIsShownOrNeededByOneThatIs(t *testing.T) {
	shown := shownNames(t)
	for _, p := range public(list(t, "./...")) {
		needed := map[string]bool{}
		names := exportedNames(t, p.Dir, needed)
		require.NotEmpty(t, names, p.ImportPath)
		missing := slices.DeleteFunc(names, func(name string) bool { return shown[name] || needed[name] })
		assert.Empty(t, missing, "%s: show these on their topic's page, or in docs/reference/calls.md", p.ImportPath)
	}
}
