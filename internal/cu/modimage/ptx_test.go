package modimage

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/samples"
)

const header = ".version 8.5\n.target sm_80, debug\n.address_size 64\n"

const declarations = header + `
.file 1 "k.cu", 1700000000, 512
.pragma "nounroll";
.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
.extern .global .u32 elsewhere;
.extern .shared .align 16 .b8 dynamic[];
.extern .entry child(.param .u32 n);
.visible .entry none;
.weak .func (.param .b32 r) helper(.param .b32 x) .noreturn { { .reg .b32 t; } trap; }

.visible .global .attribute(.managed) .align 8 .u64 managed = 1;
.weak .const .b8 first[0x10], second[2][010];
.global .v4 .f32 vectors[3U];
.global .s32 rows[][2] = {{1, -1}, {2, -2}, {3, -3}};
.global .u64 pointers[] = {generic(managed), generic(vectors)+8};
.global .texref texture;
.shared .b8 scratch[64];

/* .entry hidden(.param .u32 n) { } */
.entry none { ret; } // .entry hidden
.weak .entry empty() .maxntid 128, 1, 1 .minnctapersm 2 .pragma "a;{"; { ret; }
.visible .entry mixed(
	.param .u8 a,
	.param .u64 .ptr .global .align 128 p,
	.param .f16 h,
	.param .v2 .f32 v,
	.param.u16 s,
	.param .align 16 .b8 record[48],
	.param .u8 b,
	.param .align 1 .f16x2 pair
) .reqntid 32 { ld.param.v2.f32 {%f1, %f2}, [v]; ret; }
.section .debug_str { $L__info: .b8 107, 0 }
`

func TestDeclarations(t *testing.T) {
	img := mustParse(t, declarations)
	require.True(t, img.Listed)
	assert.Equal(t, 85, img.PTXVersion)
	assert.Equal(t, []string{"compute_80"}, img.Targets)
	assert.Equal(t, []Kernel{
		{"none", nil},
		{"empty", nil},
		{"mixed", []Param{{0, 1, 0, Integer}, {8, 8, 0, Integer}, {16, 2, 0, Float}, {24, 8, 0, Bits}, {32, 2, 0, Integer}, {48, 48, 0, Bits}, {96, 1, 0, Integer}, {100, 4, 0, Bits}}},
	}, img.Kernels)
	assert.Equal(t, []Global{{"managed", 8}, {"first", 16}, {"second", 16}, {"vectors", 48}, {"rows", 24}, {"pointers", 16}}, img.Globals)
}

func TestPTXAsPeopleHaveIt(t *testing.T) {
	for _, sample := range [][]byte{samples.PTX, samples.TritonPTX} {
		text := string(sample)
		crlf := strings.ReplaceAll(text, "\n", "\r\n")
		for name, variant := range map[string]string{
			"final NUL":            text + "\x00",
			"NULs, then a newline": text + "\x00\x00\x00\n",
			"no final newline":     strings.TrimSpace(text),
			"CRLF":                 crlf,
			"CR":                   strings.ReplaceAll(text, "\n", "\r"),
			"byte-order mark":      "\uFEFF" + text,
			"all at once":          "\uFEFF" + crlf + "\x00",
		} {
			assert.Equal(t, mustParse(t, sample), mustParse(t, variant), name)
		}
	}
}

func TestNonASCIIIsBlanked(t *testing.T) {
	const text = "// caf@ \"\n/* @\n@ */" + header + ".file 1 \"C:\\Ren@\\\" // @\n.file 2 \"//@/k.cu\"\n.entry k { ret; }\n"
	for _, letter := range []string{"é", "\xe9", "核"} {
		img := mustParse(t, strings.ReplaceAll(text, "@", letter))
		assert.Equal(t, strings.ReplaceAll(text, "@", strings.Repeat(" ", len(letter)))+"\x00", string(img.Bytes))
		assert.Equal(t, []Kernel{{"k", nil}}, img.Kernels)
	}
}

func TestFaultyPTXIsLeftForTheJIT(t *testing.T) {
	for name, text := range map[string]string{
		"non-ASCII name":     header + ".entry café { ret; }",
		"non-ASCII in code":  header + ".entry k { ret；}",
		"unclosed body":      header + ".entry k { ret;",
		"entry in an entry":  header + ".entry j { ret; .entry k { ret; } }",
		"unclosed comment":   header + ".entry k { ret; } /* end",
		"unclosed string":    header + ".file 1 \"k.cu\n.entry k { ret; }",
		"unknown type":       header + ".entry k(.param .u33 n) { ret; }",
		"missing comma":      header + ".entry k(.param .u32 a .param .u32 b) { ret; }",
		"unknown directive":  header + ".entry k { ret; } .future 1;",
		"size overflows":     header + ".global .u64 g[0x7fffffffffffffff][2];",
		"enormous parameter": header + ".entry k(.param .b8 a[0x7fffffffffff]) { ret; }",
		"two modules":        header + header + ".entry k { ret; }",
		"no version":         ".target sm_80\n.entry k { ret; }",
		"no target":          ".version 8.0\n.entry k { ret; }",
		"a banner first":     "Fatbin ptx code:\n" + header + ".entry k { ret; }",
	} {
		img := mustParse(t, text)
		assert.Equal(t, PTX, img.Kind, name)
		assert.False(t, img.Listed, name)
		assert.Empty(t, img.Kernels, name)
		assert.Equal(t, text+"\n\x00", string(img.Bytes), name)
	}

	img := mustParse(t, header+"oops")
	assert.Equal(t, 85, img.PTXVersion, "what came before the mistake is kept")
	assert.Equal(t, []string{"compute_80"}, img.Targets)
}

// Any of these would outlast the test binary's limit if parsing were quadratic.
func TestRepetitiveText(t *testing.T) {
	for _, unit := range []string{"{", "/*", "\"\n", "#/**/", ".entry k(", ".global .u8 g={", ".pragma ", "\uFEFF", "\r"} {
		img := mustParse(t, "x "+strings.Repeat(unit, 1<<17)+"*/\n"+header)
		assert.False(t, img.Listed)
		img = mustParse(t, header+".entry k "+strings.Repeat(unit, 1<<17))
		assert.False(t, img.Listed)
	}
}
