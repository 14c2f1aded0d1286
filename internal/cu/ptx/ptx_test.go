package ptx

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/samples"
)

const header = ".version 8.5\n.target sm_90a, debug\n.address_size 64\n"

const sample = header + `
.file 1 "k.cu", 1700000000, 512
.extern .shared .align 16 .b8 dynamic[];
.global .u64 table[] = {f, generic(other)+8};
.func (.param .b32 r) f(.reg .b64 x) .noreturn;
.alias g, f;
.visible .entry k(.param .u64 .ptr .global .align 1 p) .maxntid 128, 1, 1 {
	.reg .b32 %r<4>, t;
	.loc 2 7 1, function_name $L__s + 4, inlined_at 1 3 5
again :	@!%p1 ld.shared::cta .v2.u32 { %r1, /* ; */ %r2 }, [ %r3 + -8 ];
	{ shape: .callprototype (.param .b32 _) _ (.param .b64 _) .noreturn;
	call (r),
		%rd1, (a, b), shape; }
	list: .branchtargets again, again;
	.pragma "nounroll";;
	ret;
}
`

func statements(m *Module, f *Function) (all []Statement, err error) {
	err = m.Body(f, func(s *Statement) { all = append(all, *s) })
	return all, err
}

func TestDeclarations(t *testing.T) {
	m, err := Parse(sample)
	require.NoError(t, err)
	assert.Equal(t, []int{85, 90, 64}, []int{m.Version, m.Arch(), m.AddressSize})
	assert.Equal(t, map[int]string{1: "k.cu"}, m.Files)
	assert.Equal(t, map[string]string{"g": "f"}, m.Aliases)
	assert.Equal(t, []Variable{
		{Name: "dynamic", Space: ".shared", Type: ".b8", Align: 16, Extern: true},
		{Name: "table", Space: ".global", Type: ".u64", Size: 16, Align: 8, Value: "{f, generic(other)+8}"},
	}, m.Variables)
	assert.Equal(t, []string{"f", "generic", "other"}, slices.Collect(Names(m.Variables[1].Value)))

	require.Len(t, m.Functions, 2)
	f, k := m.Functions[0], m.Functions[1]
	assert.False(t, f.Defined || f.Kernel)
	assert.Equal(t, []string{".param .b32 r", ".reg .b64 x", ".noreturn"}, []string{f.Results[0].Text, f.Params[0].Text, f.Directives})
	assert.True(t, k.Defined && k.Kernel && k.Params[0].Pointer)
	assert.Equal(t, ".maxntid 128, 1, 1", k.Directives)
}

func TestStatements(t *testing.T) {
	m, err := Parse(sample)
	require.NoError(t, err)
	all, err := statements(m, &m.Functions[1])
	require.NoError(t, err)
	var kinds []StatementKind
	for _, s := range all {
		kinds = append(kinds, s.Kind)
	}
	require.Equal(t, []StatementKind{Declaration, Location, Label, Instruction, Open, Prototype, Instruction, Close, Other, Other, Other, Instruction}, kinds)
	assert.Equal(t, []int64{4, 0}, []int64{all[0].Variables[0].Count, all[0].Variables[1].Count})
	assert.Equal(t, []Place{{2, 7, 1}, {1, 3, 5}}, []Place{all[1].Place, all[1].Caller})
	assert.Equal(t, []string{"!%p1", "ld.shared::cta.v2.u32"}, []string{all[3].Predicate, all[3].Op})
	assert.Equal(t, []string{"{%r1,%r2}", "[%r3+-8]"}, all[3].Operands)
	assert.Equal(t, []string{"(.param .b32 _)"}, all[5].Operands)
	assert.Equal(t, []string{"(r)", "%rd1", "(a,b)", "shape"}, all[6].Operands)
	assert.Equal(t, []string{"a", "b"}, Items(all[6].Operands[2]))
	assert.Equal(t, []string{".branchtargets", "again", "again"}, append([]string{all[8].Op}, all[8].Operands...))
}

func TestAddress(t *testing.T) {
	for operand, want := range map[string]int64{"[a]": 0, "[a+0x10]": 16, "[a+-4]": -4, "[a-4]": -4} {
		base, offset, ok := Address(operand)
		assert.True(t, ok && base == "a" && offset == want, operand)
	}
	for _, operand := range []string{"a", "a[1]", "[]", "[a,{b}]", "[a+2*4]"} {
		_, _, ok := Address(operand)
		assert.False(t, ok, operand)
	}
}

func TestBodiesThatCannotBeFollowed(t *testing.T) {
	for _, text := range []string{"ret", "mov a,, b;", "ld a, [b;", "ld a, b];", "@ ;", ".loc 1 x", "+;", ".reg %r;"} {
		m, err := Parse(header + ".entry k {" + text + "}")
		require.NoError(t, err)
		_, err = statements(m, &m.Functions[0])
		var lost *Error
		assert.ErrorAs(t, err, &lost, text)
	}
}

// FuzzParse holds that the statements of a body, written out again, read the same.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{sample, string(samples.PTX), string(samples.TritonPTX), string(samples.PrintPTX)} {
		f.Add(seed)
	}
	read := func(text string) (texts []string, err error) {
		m, err := Parse(text)
		for i := 0; err == nil && i < len(m.Functions); i++ {
			err = m.Body(&m.Functions[i], func(s *Statement) { texts = append(texts, s.Text) })
		}
		return texts, err
	}
	f.Fuzz(func(t *testing.T, text string) {
		if first, err := read(text); err == nil {
			again, err := read(header + ".entry k {" + strings.Join(first, "\n") + "}")
			require.NoError(t, err)
			require.Equal(t, first, again)
		}
	})
}
