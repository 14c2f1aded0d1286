package nvrtc

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/modimage"
)

const mark = "\uFEFF"

func writeHeaders(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return dir
}

func TestHeadersOnDiskAsEditorsSaveThem(t *testing.T) {
	realLibrary(t)
	first := writeHeaders(t, map[string]string{
		"a.h":         mark + "#pragma once\r\nenum { A = 2 };\r\n#include <sub/clean.h>\r\n",
		"same.h":      mark + "enum { B = 3 };\n",
		"sub/clean.h": "#pragma once\n#include \"../a.h\"\n#include \"same.h\"\n#include \"plain.h\"\n",
		"sub/same.h":  mark + "// a comment\renum { C = 5 };\r#include \"plain.h\"\r",
		"sub/plain.h": "#pragma once\nenum { D = 7 };\n",
		"wide.h":      "\xff\xfe/\x00/\x00",
	})
	second := writeHeaders(t, map[string]string{"same.h": mark + "#error hidden\n", "e.h": "// a comment\renum { E = 11 };\r", "given.h": mark + "#error hidden\n"})
	img := mustCompile(t, ampere, Program{
		Source: `#include <sub/clean.h>
#include "a.h"
#include "given.h"
  #  include <same.h>
#include <sub/plain.h>
#if 0
#include <wide.h>
#endif
__device__ char product[A * B * C * D * E];
` + saxpy,
		Headers:     map[string]string{"given.h": "#include <e.h>\n"},
		Options:     []string{"-I" + t.TempDir(), "-I", first},
		IncludeDirs: []string{second},
	})
	assert.Equal(t, []modimage.Global{{Name: "product", Size: 2310}}, img.Globals)
}

func TestABadHeaderOnDiskIsNamedWithItsCause(t *testing.T) {
	realLibrary(t)
	dir := writeHeaders(t, map[string]string{"bad.h": mark + "\n\nnonsense x;\n", "wide.h": "\xff\xfe/\x00/\x00", "good.h": mark + "\n"})
	for source, want := range map[string]string{
		"#include <bad.h>\n":                   `bad\.h\(3\): error`,
		"#include <wide.h>\n":                  `wide\.h\(1\): .*is in UTF-16`,
		"#define H <good.h>\n#include H\n":     `(?s)byte-order mark.*good\.h\(1\)`,
		"#include <good.h>\n\nnonsense other;": `program\.cu\(3\): error`,
	} {
		assert.Regexp(t, want, mustFail[*CompileError](t, ampere, Program{Source: source, IncludeDirs: []string{dir}}, "nvrtc-compile-error"))
	}
}
