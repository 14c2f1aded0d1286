package modimage

import (
	"bytes"
	"debug/elf"
	"encoding/hex"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/samples"
)

func patched(data []byte, offset int, with ...byte) []byte {
	data = bytes.Clone(data)
	copy(data[offset:], with)
	return data
}

// locate returns where a section's header and contents are in the sm_90 sample.
func locate(t *testing.T, name string) (header, contents int) {
	t.Helper()
	f, err := elf.NewFile(bytes.NewReader(samples.CubinSM90))
	require.NoError(t, err)
	i := slices.Index(f.Sections, f.Section(name))
	require.Positive(t, i)
	return int(le.Uint64(samples.CubinSM90[40:])) + i*sectionHeaderSize, int(f.Sections[i].Offset)
}

func TestCubinThatPointsOutsideItself(t *testing.T) {
	good := samples.CubinSM90
	text, _ := locate(t, ".text.saxpy")
	symtab, symbols := locate(t, ".symtab")
	segments := int(le.Uint64(good[32:]))
	huge := bytes.Repeat([]byte{0xff}, 8)
	for _, c := range []struct {
		detail string
		data   []byte
	}{
		{"section table", patched(good, 40, huge...)},
		{"segment table", patched(good, 32, huge...)},
		{"entries of 8 bytes", patched(good, 58, 8)},
		{"names in section 200", patched(good, 62, 200)},
		{"from byte 18446744073709551615", patched(good, text+24, huge...)},
		{"takes 18446744073709551615", patched(good, text+32, huge...)},
		{"segment 0", patched(good, segments+32, huge...)},
		{"links to section 200", patched(good, symtab+40, 200)},
		{"within a symbol", patched(good, symtab+32, 1)},
		{"string table", patched(good, text, huge[:4]...)},
		{"string table", patched(good, symbols+elf.Sym64Size, huge[:4]...)},
		{"a symbol is in section 200", patched(good, symbols+elf.Sym64Size+6, 200)},
	} {
		assertRefused(t, c.data, Truncated, c.detail)
	}
}

func TestMemoryWithNoBytesInTheFile(t *testing.T) {
	header, _ := locate(t, ".nv.global.init")
	for _, kind := range []elf.SectionType{elf.SHT_NOBITS, sectionGlobal} {
		data := patched(samples.CubinSM90, header+4, le.AppendUint32(nil, uint32(kind))...)
		le.PutUint64(data[header+32:], 1<<32)
		assert.Equal(t, nvccGlobals, mustParse(t, data).Globals)
	}
}

func TestOtherELF(t *testing.T) {
	host := patched(samples.CubinSM90, 18, byte(elf.EM_X86_64))
	assertRefused(t, host, Unrecognized, "a host program or library (ELF for X86_64)")
	assertRefused(t, patched(host, 16, byte(elf.ET_REL)), Unrecognized, "a host object file")
	assertRefused(t, patched(host, 18, byte(elf.EM_AMDGPU)), Unrecognized, "AMD GPU")
	assertRefused(t, patched(samples.CubinSM90, elf.EI_CLASS, byte(elf.ELFCLASS32)), Unrecognized, "not 64-bit")
}

func TestExactArchitecture(t *testing.T) {
	_, compat := locate(t, ".nv.compat")
	assert.Equal(t, []string{"sm_90a"}, mustParse(t, patched(samples.CubinSM90, compat+2, 1)).Targets, "CUDA 13")
	assert.Equal(t, []string{"sm_100a"}, mustParse(t, patched(samples.CubinSM90, 48, 0x0a, 100)).Targets, "CUDA 12.9")
	assert.Equal(t, []string{"sm_90"}, mustParse(t, patched(samples.TritonCubin, 49, 0x05)).Targets)

	const flags = fatbinHeaderSize + 40
	assert.Equal(t, "sm_90a", mustParse(t, patched(samples.Fatbin, flags+2, 0x10)).Targets[0])
	assert.Equal(t, "sm_90f", mustParse(t, patched(samples.Fatbin, flags+2, 0x20)).Targets[0])
}

func TestLargeParameters(t *testing.T) {
	// What ptxas 13.0 writes for a byte, 20,000 bytes aligned to 8, and a byte.
	info, err := hex.DecodeString("04450c00000000000200284e01000000" + "04450c000000000001000800204e0000" + "04450c00000000000000000001000000")
	require.NoError(t, err)
	params, ok := ReadParams(info)
	assert.True(t, ok)
	assert.Equal(t, []Param{{0, 1, 0, Bits}, {8, 20000, 0, Bits}, {20008, 1, 0, Bits}}, params)

	_, ok = ReadParams(info[:32])
	assert.False(t, ok, "the first parameter is missing")
}

func TestUnreadableParametersAreNotListed(t *testing.T) {
	_, info := locate(t, ".nv.info.saxpy")
	img := mustParse(t, patched(samples.CubinSM90, info+2, 0xff, 0xff))
	assert.False(t, img.Listed)
	assert.Empty(t, img.Kernels)
}

func TestManySymbolsWithOneLongName(t *testing.T) {
	strtab, _ := locate(t, ".strtab")
	symtab, _ := locate(t, ".symtab")
	data := bytes.Clone(samples.CubinSM90)
	replace := func(header int, contents []byte) {
		le.PutUint64(data[header+24:], uint64(len(data)))
		le.PutUint64(data[header+32:], uint64(len(contents)))
		data = append(data, contents...)
	}
	replace(strtab, append(bytes.Repeat([]byte("x"), 1<<20), 0))
	replace(symtab, make([]byte, elf.Sym64Size<<16))
	assertRefused(t, data, Unrecognized, "overlap")
}

func fatbinOf(entries ...[]byte) []byte {
	body := slices.Concat(entries...)
	return append(le.AppendUint64(bytes.Clone(samples.Fatbin[:8]), uint64(len(body))), body...)
}

func splitFatbin(t *testing.T, data []byte) (cubin, ptx []byte) {
	t.Helper()
	_, ptx, ok := cutEntry(data[fatbinHeaderSize:])
	require.True(t, ok)
	return data[fatbinHeaderSize : len(data)-len(ptx)], ptx
}

func TestFatbinListing(t *testing.T) {
	cubin, ptx := splitFatbin(t, samples.Fatbin)
	packedCubin, packedPTX := splitFatbin(t, samples.CompressedFatbin)
	for _, data := range [][]byte{fatbinOf(cubin, packedPTX), fatbinOf(packedCubin, ptx), fatbinOf(cubin, cubin, ptx)} {
		img := mustParse(t, data)
		assert.True(t, img.Listed)
		assert.ElementsMatch(t, nvccKernels, untyped(img.Kernels))
		assert.Equal(t, []string{"sm_90", "compute_75"}, img.Targets)
	}

	renamed := bytes.ReplaceAll(ptx, []byte("saxpy"), []byte("daxpy"))
	assert.Len(t, mustParse(t, fatbinOf(cubin, renamed)).Kernels, len(nvccKernels)+1)

	for from, to := range map[string]string{".f32 saxpy_param_1": ".f64 saxpy_param_1", "table[16]": "table[32]"} {
		disagreeing := bytes.Replace(ptx, []byte(from), []byte(to), 1)
		assert.False(t, mustParse(t, fatbinOf(cubin, disagreeing)).Listed, to)
	}
}

func TestDamagedFatbin(t *testing.T) {
	cubin, ptx := splitFatbin(t, samples.Fatbin)
	packed, _ := splitFatbin(t, samples.CompressedFatbin)
	const payload = 64
	assertRefused(t, fatbinOf(), Empty, "no entries")
	assertRefused(t, patched(samples.Fatbin, 6, 8), Truncated, "only 8 bytes")
	assertRefused(t, fatbinOf(cubin, ptx[:20]), Truncated, "entry 2")
	assertRefused(t, fatbinOf(cubin, ptx[:len(ptx)-1]), Truncated, "entry 2")
	assertRefused(t, fatbinOf(make([]byte, 64)), Truncated, "entry 1")
	assertRefused(t, fatbinOf(patched(packed, 18, 1)), Truncated, "entry 1")
	assertRefused(t, fatbinOf(patched(cubin, 35, 1)), Truncated, "entry 1")
	assertRefused(t, fatbinOf(patched(cubin, payload+42, 1)), Truncated, "entry 1 of the fatbin: the cubin ends")
	assertRefused(t, fatbinOf(patched(cubin, payload, 0)), Unrecognized, "marked as a cubin")
}

func TestCubinThatLacksItsLastZero(t *testing.T) {
	// The last of these ends with its section table, and the others with their segments.
	for _, whole := range [][]byte{samples.CubinSM75, samples.CubinSM90, samples.TritonCubin, samples.RelocatablePrintCubin} {
		assert.Equal(t, mustParse(t, whole), mustParse(t, whole[:len(whole)-1]))
		assertRefused(t, whole[:len(whole)-2], Truncated, "the cubin ends")
	}
}

func TestUnlinkedKernels(t *testing.T) {
	assert.Equal(t, map[string]string{"say": "vprintf"}, mustParse(t, samples.RelocatablePrintCubin).Unlinked)
	assert.Equal(t, map[string]string{"indirect": "_Z9elsewherei"}, mustParse(t, samples.UnlinkedCubin).Unlinked)
	assert.Empty(t, mustParse(t, samples.PrintCubin).Unlinked)
}

func TestEachDeviceGetsItsOwnEntry(t *testing.T) {
	img := mustParse(t, samples.ByArchFatbin)
	older := []Kernel{{"only_old", []Param{{0, 8, 0, Bits}}}, {"put_word", []Param{{0, 8, 0, Bits}, {8, 4, 0, Bits}}}}
	newer := []Kernel{{"only_new", []Param{{0, 8, 0, Bits}}}, {"put_word", []Param{{0, 8, 0, Bits}, {8, 8, 0, Bits}}}}
	for arch, want := range map[int][]Kernel{75: nil, 80: older, 89: older, 90: newer, 100: nil} {
		c, exact := img.For(arch)
		assert.ElementsMatch(t, want, c.Kernels, arch)
		assert.Equal(t, want != nil, exact, arch)
	}

	cubin, _ := splitFatbin(t, samples.Fatbin)
	_, packedPTX := splitFatbin(t, samples.CompressedFatbin)
	c, exact := mustParse(t, fatbinOf(cubin, packedPTX)).For(100)
	assert.False(t, exact, "its own entry is compressed")
	assert.ElementsMatch(t, nvccKernels, c.Kernels)

	c, exact = mustParse(t, fatbinOf(cubin, patched(packedPTX, 0, 0x80))).For(90)
	assert.False(t, exact, "an entry is of an unknown kind")
	assert.True(t, c.MayPrint)
}

func TestOrderOfPreference(t *testing.T) {
	best := []string{"sm_103a", "sm_103f", "sm_103", "sm_100f", "sm_100", "compute_103", "compute_100f", "compute_75"}
	for i := range best[1:] {
		assert.Greater(t, preference(best[i], 103), preference(best[i+1], 103), best[i])
		assert.True(t, Runs(best[i+1], 103), best[i+1])
	}
	for _, target := range []string{"sm_90", "sm_100a", "sm_107", "compute_90a", "compute_120"} {
		assert.False(t, Runs(target, 103), target)
	}
}

func TestAWidelyAlignedParameterMovesWithTheArchitecture(t *testing.T) {
	assert.Equal(t, Param{64, 64, 64, Bits}, mustParse(t, samples.AlignedPTX).Kernels[0].Params[1])
	for arch, offset := range map[int]int{80: 32, 90: 48} {
		c, _ := mustParse(t, samples.AlignedFatbin).For(arch)
		assert.Equal(t, Param{offset, 64, 0, Bits}, c.Kernels[0].Params[1])
	}
}
