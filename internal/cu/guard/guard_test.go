package guard

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/ptx"
	"github.com/gpusink/gpusink/internal/test/samples"
)

const header = ".version 8.0\n.target sm_90a\n.address_size 64\n"

// kernel has two pointers, %a and %b, and a number of 64 bits, %n.
func kernel(body string) string {
	return `.visible .entry k(.param .u64 a, .param .u64 b, .param .u64 n) {
	.reg .b64 %a, %b, %n, %x<5>; .reg .b32 %r<8>; .reg .pred %p;
	ld.param.u64 %x0, [a]; cvta.to.global.u64 %a, %x0; ld.param.u64 %x1, [b]; cvta.to.global.u64 %b, %x1; ld.param.u64 %n, [n];
	mov.u32 %r0, %tid.x; setp.eq.u32 %p, %r0, 0;
` + body + "\n}\n"
}

func rewrite(t testing.TB, text string, level Level) *Program {
	t.Helper()
	p, err := Rewrite(text, level)
	require.NoError(t, err)
	return p
}

// origins has code that leaves an address in %x2, and what that is checked against.
var origins = map[string]struct {
	code string
	kind originKind
	root int
}{
	"a number is added":       {"add.s64 %x2, %n, %b;", fromRoot, 1},
	"a number is taken away":  {"sub.s64 %x2, %a, %n;", fromRoot, 0},
	"an index is scaled":      {"mad.wide.u32 %x2, %r0, 4, %b;", fromRoot, 1},
	"an index is loaded":      {"ld.global.u64 %x3, [%a]; add.s64 %x2, %x3, %b;", fromRoot, 1},
	"it is rounded":           {"and.b64 %x2, %b, -16;", fromRoot, 1},
	"its low bits are used":   {"and.b64 %x3, %a, 15; add.s64 %x2, %b, %x3;", fromRoot, 1},
	"a length is measured":    {"add.s64 %x4, %a, %n; sub.s64 %x3, %x4, %a; add.s64 %x2, %b, %x3;", fromRoot, 1},
	"one of two is chosen":    {"selp.b64 %x2, %a, %b, %p;", anyRoot, 0},
	"a register is reused":    {"mov.u64 %x2, %a; mov.u64 %x2, %b;", anyRoot, 0},
	"a scope hides a name":    {"mov.u64 %x2, %b; { .reg .b64 %x2; mov.u64 %x2, %a; }", fromRoot, 1},
	"it is loaded":            {"ld.global.u64 %x2, [%a];", anywhere, 0},
	"a distance is added":     {"sub.s64 %x3, %b, %a; add.s64 %x2, %a, %x3;", mixed, 0},
	"a distance is scaled":    {"sub.s64 %x3, %b, %a; cvt.u32.u64 %r1, %x3; shr.s32 %r2, %r1, 2; mad.wide.s32 %x2, %r2, 4, %a;", mixed, 0},
	"a distance is by xor":    {"xor.b64 %x3, %a, %b; xor.b64 %x2, %a, %x3;", mixed, 0},
	"a distance is by negate": {"neg.s64 %x3, %a; add.s64 %x3, %x3, %b; add.s64 %x2, %a, %x3;", mixed, 0},
}

func TestWhatAnAddressIsCheckedAgainst(t *testing.T) {
	for name, c := range origins {
		sites := rewrite(t, header+kernel(c.code+" st.global.u32 [%x2], 1;"), Full).sites
		last := sites[len(sites)-1]
		assert.Equal(t, []int{int(c.kind), c.root}, []int{int(last.origin), last.root}, name)
	}
}

// unusual has instructions that the samples lack, and what is said of each at On.
var unusual = map[string]string{
	"ld.global.nc.v2.u64 {%x2, %x3}, [%a+-16]; ld.u8 %r1, [%x3]; ret;":                                  "",
	"@!%p ld.global.u64 %a, [%a]; @%p atom.global.add.u32 %r1, [%b], %r1; red.add.u32 [%b], 1; exit;":   "",
	"prefetch.global.L2 [%a]; .shared .b32 s; st.shared.u32 [s], 1; .local .b32 l; st.u32 [l], 1; ret;": "",
	"cp.async.ca.shared.global [%r1], [%a], 4, %p; cp.async.ca.shared.global [%r1], [%a], 8, %r0;":      "",
	"cp.async.bulk.global.shared::cta.bulk_group [%a], [%r1], %r0;":                                     "",
	"stmatrix.sync.aligned.m8n8.x2.shared.b16 [%r0], {%r1, %r2}; st.global.u32 [%a], 1;":                "",
	"l: add.s64 %a, %a, 4; ld.global.u32 %r1, [%a]; setp.ge.u64 %p, %a, %b; @%p bra out; bra l; out:":   "",
	"l: st.global.u8 [%a], 1; to: .branchtargets l, out; brx.idx %r0, to; out: ret;":                    "",
	"@%p wmma.load.c.sync.aligned.col.m8n8k32.s32 {%r1, %r2}, [%a+32];":                                 "",
	"tex.1d.v4.s32.s32 {%r1, %r2, %r3, %r4}, [%n, {%r0}]; st.global.u32 [%a], %r1;":                     "tex is not checked",
	"cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%n, {%r0}], [%r1];":                         "copies through a tensor map are not checked",
	"mul.lo.u64 %x2, %n, 8; st.global.u32 [%x2], 1;":                                                    "it has addresses whose buffer cannot be told",
}

func TestItSaysWhatItDoesNotCheck(t *testing.T) {
	for body, want := range unusual {
		assert.Equal(t, want, strings.Join(rewrite(t, header+kernel(body), On).Kernels[0].Unchecked, "; "), body)
	}
	text := header + ".extern .func far(); .func near() { frobnicate.b32 1; call far; } .func middle() { call near; }" +
		kernel("call middle; st.global.u32 [%a], 1;") + ".entry bare() { frobnicate; } .entry empty() { ret; }"
	all := rewrite(t, text, On).Kernels
	assert.Equal(t, []string{"the instruction frobnicate is not known", "it calls far, which the module does not define"}, all[0].Unchecked)
	assert.Equal(t, []Coverage{Partly, Unguarded, Wholly}, []Coverage{all[0].Coverage(), all[1].Coverage(), all[2].Coverage()})
}

func TestWhatCannotBeRewrittenAtAll(t *testing.T) {
	for text, why := range map[string]string{
		header + "\n.future 1;":                    `cannot be followed at ".future", on line 5`,
		header + kernel("mov ,;"):                  "on line 8",
		strings.Replace(header, "64", "32", 1):     "64-bit",
		rewrite(t, string(samples.PTX), On).Text(): "as guarded PTX does",
		header + kernel(".reg .b32 $$site; ret;"):  "as guarded PTX does",
		header + ".extern .func far(); .global .u64 p = far;" + kernel("shape: .callprototype _ (); call %n, shape;"): "may call far through a pointer",
	} {
		_, err := Rewrite(text, Full)
		assert.ErrorContains(t, err, why)
	}
}

func TestTheShapeOfAMatrix(t *testing.T) {
	for op, want := range map[string]matrix{
		"load.a.sync.aligned.row.m32n8k16.global.f16": {32, 16, 16, "16"}, "load.a.sync.aligned.col.m32n8k16.bf16": {16, 32, 16, "32"},
		"load.b.sync.aligned.row.m32n8k16.shared.u8": {16, 8, 8, "8"}, "load.b.sync.aligned.col.m8n8k128.b1": {8, 128, 1, "128"},
		"load.a.sync.aligned.row.m16n16k8.tf32": {16, 8, 32, "8"}, "store.d.sync.aligned.col.m8n32k16.f32": {32, 8, 32, "8"},
	} {
		in := &instruction{Statement: ptx.Statement{Op: "wmma." + op}, op: (&Program{opcodes: map[string]*opcode{}}).opcode("wmma." + op)}
		assert.Equal(t, &want, matrixOf(in), op)
	}
}

// The thread that has failed waits at the barrier for those in the loop, which may have no end.
func TestAFailureIsToldBeforeABarrierThatOthersMayNeverReach(t *testing.T) {
	const loop = "l: %s add.s32 %%r2, %%r2, %%r1; setp.ne.u32 %%p, %%r2, 0; @%%p bra l;"
	tells := func(barrier, inLoop string) bool {
		body := rewrite(t, header+kernel("ld.global.u32 %r1, [%a]; "+barrier+fmt.Sprintf(loop, inLoop)), On).twins[0].body
		before, _, _ := strings.Cut(string(body), barrier)
		return strings.Contains(before, "call $$report")
	}
	assert.True(t, tells("barrier.cluster.arrive;", ""))
	assert.False(t, tells("barrier.cluster.arrive;", "bar.sync 0;"))
}

func TestACountedLoopIsWatchedOnlyIfItsCountWasLoaded(t *testing.T) {
	for count, watched := range map[string]bool{
		"ld.param.u32 %r1, [n];": false, "cvt.u32.u64 %r1, %n;": false, "ld.global.u32 %r3, [%a]; and.b32 %r1, %r3, -4;": true,
		"ld.global.u64 %x2, [%a]; cvt.u32.u64 %r1, %x2;": true, "ld.shared.u32 %r3, [%r0]; add.s32 %r1, %r0, %r3;": true,
	} {
		p := rewrite(t, header+kernel(count+" mov.u32 %r2, 0; l: add.s32 %r2, %r2, 1; setp.lt.u32 %p, %r2, %r1; @%p bra l; st.global.u32 [%a], %r2;"), On)
		assert.Equal(t, watched, strings.Contains(p.Text(), "%globaltimer"), count)
	}
}

func crowded(bytes int) string {
	return fmt.Sprintf(".version 7.0\n.target sm_80\n.address_size 64\n"+
		".visible .entry k(.param .align 8 .b8 s[%d]) .maxntid 256 { .reg .b64 %%a; ld.param.u64 %%a, [s+8]; st.u8 [%%a], 1; }", bytes)
}

func TestRoomForParameters(t *testing.T) {
	assert.Contains(t, rewrite(t, crowded(64), On).Text(), ".version 7.0\n")
	assert.Contains(t, rewrite(t, crowded(4096), On).Text(), ".version 8.1\n")
	assert.Equal(t, Unguarded, rewrite(t, crowded(32760), On).Kernels[0].Coverage())
}

func TestRecursionIsNoticed(t *testing.T) {
	assert.True(t, rewrite(t, header+".func g(); .func f() { call g; } .func g() { call f; }", On).Recursive)
	assert.False(t, rewrite(t, header+".func g() {} .func f() { call g; call g; }", On).Recursive)
}

func TestTheModulesOwnCodeIsKept(t *testing.T) {
	text := string(samples.GuardedPTX)
	assert.True(t, strings.HasPrefix(rewrite(t, text, Full).Text(), text))
}

func TestTooManyRangesLetMoreThrough(t *testing.T) {
	k := Simulate("k", nil, Full)
	var l Launch
	for i := range uint64(200) {
		l.Named = append(l.Named, Range{Start: (200 - i) * (200 - i) << 16, End: (200-i)*(200-i)<<16 + 100, Writable: i%2 == 0})
	}
	table := make(Table, k.TableBytes)
	require.Zero(t, testing.AllocsPerRun(1, func() { k.Fill(table, &l) }))
	for _, r := range l.Named {
		got, _ := table.Reach(-1, r.Start)
		assert.True(t, got.Start <= r.Start && got.End >= r.End && (got.Writable || !r.Writable))
	}
	got, _ := table.Reach(-1, 1<<40)
	assert.Zero(t, got)
}

var Fixtures = fixtures()

func fixtures() map[string]string {
	all := map[string]string{
		"guarded": string(samples.GuardedPTX), "nvcc": string(samples.PTX), "Triton": string(samples.TritonPTX), "print": string(samples.PrintPTX),
		"aligned": string(samples.AlignedPTX), "together": string(samples.TogetherPTX), "crowded": crowded(4096),
		"sm_52": ".version 6.0\n.target sm_52\n.address_size 64\n" + kernel("ld.global.u64 %x2, [%a]; st.u32 [%x2], 1;"),
	}
	var text strings.Builder
	add := func(body string) {
		text.WriteString(strings.Replace(kernel(body), " k(", fmt.Sprintf(" k%d(", text.Len()), 1))
	}
	for body := range unusual {
		add(body)
	}
	for _, c := range origins {
		add(c.code + " st.global.u32 [%x2], 1;")
	}
	all["small"] = header + text.String()
	return all
}

func TestEveryFixtureAssembles(t *testing.T) {
	ptxas := os.Getenv("GPUSINK_PTXAS")
	if ptxas == "" {
		require.Empty(t, os.Getenv("CI"), "GPUSINK_PTXAS is not set")
		t.Skip("GPUSINK_PTXAS does not name a ptxas")
	}
	for name, text := range Fixtures {
		for _, level := range []Level{On, Full} {
			p, file := rewrite(t, text, level), filepath.Join(t.TempDir(), "guarded.ptx")
			if level == Full {
				p.Kernels[0].MostRegisters = 32
			}
			require.NoError(t, os.WriteFile(file, []byte(p.Text()), 0o600))
			out, err := exec.CommandContext(t.Context(), ptxas, "-arch=sm_90a", "-o", os.DevNull, file).CombinedOutput()
			assert.NoError(t, err, "%s at %v:\n%s", name, level, out)
		}
	}
}

func seeds() (all []string) {
	for body := range unusual {
		all = append(all, header+kernel(body))
	}
	for _, c := range origins {
		all = append(all, header+kernel(c.code+" st.global.u32 [%x2], 1;"))
	}
	for _, text := range strings.Split(string(samples.GuardedPTX), "\n.visible .entry ")[1:] {
		all = append(all, header+".entry "+text)
	}
	return append(all, header+".func (.param .b64 r) f(.param .b64 p) { .reg .b64 x; ld.param.b64 x, [p]; st.u8 [x], 1; }"+
		kernel("{ .param .b64 p, r; st.param.b64 [p], %a; call (r), f, (p); s: .callprototype (.param .b64 _) _ (.param .b64 _); call (r), %n, (p), s; }"))
}

func FuzzRewrite(f *testing.F) {
	for _, seed := range seeds() {
		f.Add(seed)
	}
	f.Fuzz(checkInvariants)
}

// checkInvariants holds that what is rewritten can be read again, and that its tables can be filled.
func checkInvariants(t *testing.T, text string) {
	for _, level := range []Level{On, Full} {
		p, err := Rewrite(text, level)
		if err != nil {
			return
		}
		_, err = ptx.Parse(p.Text())
		require.NoError(t, err)
		for _, k := range p.Kernels {
			k.Fill(make([]byte, k.TableBytes), &Launch{Roots: make([]Binding, len(k.Roots))})
		}
	}
}

// Changing whole words reaches much that changing bytes does not.
func TestSeededMutations(t *testing.T) {
	random, word := rand.New(rand.NewPCG(1, 2)), regexp.MustCompile(`[@!%$\w.:+-]+|\S`)
	for _, seed := range seeds() {
		words := word.FindAllString(strings.TrimPrefix(regexp.MustCompile(`//.*`).ReplaceAllString(seed, ""), header), -1)
		for range *mutations {
			changed := slices.Clone(words)
			for range 1 + random.IntN(3) {
				at := random.IntN(len(words) - 1)
				if changed[at] = words[random.IntN(len(words))]; random.IntN(4) == 0 {
					changed[at], changed[at+1] = "", ""
				}
			}
			checkInvariants(t, header+strings.Join(changed, " "))
		}
	}
}

var mutations = flag.Int("mutations", 20, "how often TestSeededMutations changes each seed")

// repeat numbers the copies of a text at each @@, and their successors at each ++.
func repeat(text string, n int) string {
	var out strings.Builder
	for i := range n {
		out.WriteString(strings.NewReplacer("@@", fmt.Sprint(i), "++", fmt.Sprint(i+1)).Replace(text))
	}
	return out.String()
}

// Any of these would outlast the test binary's limit if rewriting were quadratic.
func TestRepetitiveCode(t *testing.T) {
	const n = 1 << 15
	registers := fmt.Sprintf(".reg .b64 %%y<%d>;", n+1)
	for _, text := range []string{
		kernel(registers + repeat("mov.u64 %y@@, %y++;", n) + fmt.Sprintf("selp.b64 %%y%d, %%a, %%b, %%p; st.u8 [%%y0], 1;", n)),
		kernel(repeat("add.s64 %a, %a, %n; st.u8 [%a], 1;", n)),
		kernel(repeat("st.u8 [%a+@@], 1;", n)),
		kernel(repeat("l@@: st.u8 [%a], 1;", n) + repeat("@%p bra l@@;", n)),
		kernel(repeat("{ .reg .b64 %a; st.u8 [%a], 1;", n) + strings.Repeat("}", n)),
		kernel(registers + "mov.b64 {" + repeat("%y@@,", n) + "%a}, {" + repeat("%y++,", n) + "%b};"),
		repeat(".func f@@() { unknown@@; call f++; }", n) + kernel("call f0;"),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		rewrite(t, header+text, Full).Text()
		runtime.ReadMemStats(&after)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1000*len(text)), text[:400])
	}
}

func BenchmarkRewriteTenMegabytes(b *testing.B) {
	start, kernels, _ := strings.Cut(string(samples.GuardedPTX), "\n.visible .entry ")
	kernels = regexp.MustCompile(`\.entry (\w+)`).ReplaceAllString("\n.visible .entry "+kernels[:strings.Index(kernels, "\t.file")], ".entry ${1}_@@")
	text := start + repeat(kernels, 10_000_000/len(kernels)+1)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		rewrite(b, text, Full).Text()
	}
}
