package project

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var record = flag.Bool("record", false, "add new exported names to docs/api.txt")

// A line of docs/api.txt is a promise. Lines can be added, and never changed or removed.
func TestTheExportedAPIIsKept(t *testing.T) {
	path := filepath.Join(root(t), "docs", "api.txt")
	promised := strings.FieldsFunc(read(t, path), func(r rune) bool { return r == '\n' || r == '\r' })
	current := exported(t)
	missing := func(from []string) func(string) bool {
		return func(line string) bool { return slices.Contains(from, line) }
	}
	require.Empty(t, slices.DeleteFunc(slices.Clone(promised), missing(current)), "removed or changed, which breaks users")
	if *record {
		require.NoError(t, os.WriteFile(path, []byte(strings.Join(current, "\n")+"\n"), 0o644))
		return
	}
	assert.Empty(t, slices.DeleteFunc(current, missing(promised)), "new: if they are to stay for good, run this test with -record")
}

func exported(t *testing.T) (lines []string) {
	all := list(t, "-export", "-deps", "./...")
	from := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(all[slices.IndexFunc(all, func(p pkg) bool { return p.ImportPath == path })].Export)
	})
	for _, listed := range public(all) {
		p, err := from.Import(listed.ImportPath)
		require.NoError(t, err)
		d := describer{pkg: p}
		for _, name := range p.Scope().Names() {
			if object := p.Scope().Lookup(name); object.Exported() {
				d.object(object)
			}
		}
		lines = append(lines, d.lines...)
	}
	slices.Sort(lines)
	return lines
}

type describer struct {
	pkg   *types.Package
	lines []string
}

func (d *describer) add(format string, args ...any) {
	d.lines = append(d.lines, strings.TrimPrefix(d.pkg.Path(), module)+": "+fmt.Sprintf(format, args...))
}

func (d *describer) object(object types.Object) {
	switch o := object.(type) {
	case *types.Const:
		d.add("const %s %s = %s", o.Name(), d.text(o.Type()), o.Val())
	case *types.Var:
		d.add("var %s %s", o.Name(), d.text(o.Type()))
	case *types.Func:
		d.add("func %s%s%s", o.Name(), d.typeParams(o.Signature().TypeParams()), d.signature(o.Signature()))
	case *types.TypeName:
		if named, ok := o.Type().(*types.Named); ok {
			d.named(named)
		} else {
			d.add("type %s = %s", o.Name(), d.text(types.Unalias(o.Type())))
		}
	}
}

func (d *describer) named(t *types.Named) {
	name := t.Obj().Name()
	declared := name + d.typeParams(t.TypeParams())
	switch u := t.Underlying().(type) {
	case *types.Struct:
		d.add("type %s struct", declared)
		for field := range u.Fields() {
			if field.Exported() {
				d.add("field %s.%s %s", name, field.Name(), d.text(field.Type()))
			}
		}
	case *types.Interface:
		// One line for all its methods, since a new one breaks every implementation.
		var parts []string
		for m := range u.Methods() {
			if m.Exported() {
				parts = append(parts, m.Name()+d.signature(m.Signature()))
			} else {
				parts = append(parts, "unexported")
			}
		}
		if !u.IsMethodSet() {
			parts = append(parts, d.text(u.EmbeddedType(0)))
		}
		d.add("type %s interface{%s}", declared, strings.Join(slices.Compact(parts), "; "))
		return
	default:
		d.add("type %s %s", declared, d.text(u))
	}
	values := types.NewMethodSet(t)
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if fn := m.Obj().(*types.Func); fn.Exported() {
			receiver := "*" + name
			if values.Lookup(d.pkg, fn.Name()) != nil {
				receiver = name
			}
			d.add("method (%s) %s%s", receiver, fn.Name(), d.signature(fn.Signature()))
		}
	}
}

func (d *describer) typeParams(list *types.TypeParamList) string {
	var parts []string
	for p := range list.TypeParams() {
		parts = append(parts, p.Obj().Name()+" "+d.text(p.Constraint()))
	}
	if parts == nil {
		return ""
	}
	return "[" + strings.Join(parts, ", ") + "]"
}

// signature leaves out the parameters' names, which are no part of the promise.
func (d *describer) signature(s *types.Signature) string {
	tuple := func(vars *types.Tuple, variadic bool) string {
		parts := make([]string, vars.Len())
		for i := range parts {
			if parts[i] = d.text(vars.At(i).Type()); variadic && i == len(parts)-1 {
				parts[i] = "..." + strings.TrimPrefix(parts[i], "[]")
			}
		}
		return "(" + strings.Join(parts, ", ") + ")"
	}
	if s.Results().Len() == 0 {
		return tuple(s.Params(), s.Variadic())
	}
	return tuple(s.Params(), s.Variadic()) + " " + tuple(s.Results(), false)
}

func (d *describer) text(t types.Type) string {
	if s, ok := t.(*types.Signature); ok {
		return "func" + d.signature(s)
	}
	return types.TypeString(t, func(p *types.Package) string {
		if p == d.pkg {
			return ""
		}
		return p.Name()
	})
}
