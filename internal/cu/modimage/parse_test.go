package modimage

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/samples"
)

var (
	nvccKernels = []Kernel{
		{"saxpy", []Param{{0, 4, 0, Bits}, {4, 4, 0, Bits}, {8, 8, 0, Bits}, {16, 8, 0, Bits}}},
		{samples.MangledScale, []Param{{0, 4, 0, Bits}, {4, 4, 0, Bits}, {8, 8, 0, Bits}}},
		{"affine", []Param{{0, 16, 0, Bits}, {16, 8, 0, Bits}}},
		{"read_table", []Param{{0, 8, 0, Bits}}},
	}
	nvccGlobals   = []Global{{"table", 16}}
	tritonKernels = []Kernel{{"add", []Param{{0, 8, 0, Bits}, {8, 8, 0, Bits}, {16, 8, 0, Bits}, {24, 4, 0, Bits}, {32, 8, 0, Bits}, {40, 8, 0, Bits}}}}

	nvcc   = Contents{Kernels: nvccKernels, Globals: nvccGlobals, Listed: true}
	triton = Contents{Kernels: tritonKernels, Listed: true}

	// compiled has each sample as Bytes, with what it should parse to.
	compiled = map[string]Image{
		"PTX":               {PTX, samples.PTX, 90, []string{"compute_75"}, nvcc, nil},
		"sm_75 cubin":       {Cubin, samples.CubinSM75, 0, []string{"sm_75"}, nvcc, nil},
		"sm_90 cubin":       {Cubin, samples.CubinSM90, 0, []string{"sm_90"}, nvcc, nil},
		"fatbin":            {Fatbin, samples.Fatbin, 90, []string{"sm_90", "compute_75"}, nvcc, nil},
		"compressed fatbin": {Fatbin, samples.CompressedFatbin, 90, []string{"sm_90", "compute_75"}, Contents{MayPrint: true}, nil},
		"Triton PTX":        {PTX, samples.TritonPTX, 87, []string{"compute_90a"}, Contents{Kernels: tritonKernels, Listed: true, Triton: true}, nil},
		"Triton cubin":      {Cubin, samples.TritonCubin, 0, []string{"sm_90a"}, triton, nil},
	}
)

// untyped drops what only PTX says of parameters.
func untyped(kernels []Kernel) []Kernel {
	kernels = slices.Clone(kernels)
	for i := range kernels {
		kernels[i].Params = slices.Clone(kernels[i].Params)
		for j := range kernels[i].Params {
			kernels[i].Params[j].Type = Bits
		}
	}
	return kernels
}

func mustParse[T string | []byte](t *testing.T, data T) *Image {
	t.Helper()
	img, err := Parse([]byte(data))
	require.NoError(t, err)
	return img
}

func assertRefused[T string | []byte](t *testing.T, data T, cause Cause, detail string) {
	t.Helper()
	img, err := Parse([]byte(data))
	var refusal *Error
	if assert.ErrorAs(t, err, &refusal, "want %q", detail) {
		assert.Nil(t, img)
		assert.Equal(t, cause, refusal.Cause, "%v", err)
		assert.ErrorContains(t, err, detail)
	}
}

func TestCompilersOutput(t *testing.T) {
	for name, want := range compiled {
		t.Run(name, func(t *testing.T) {
			// One byte in, so that the input is not aligned.
			input := append([]byte{0}, want.Bytes...)[1:]
			got := mustParse(t, input)
			assert.Equal(t, want.Bytes, input, "the input was changed")
			clear(input)

			assert.Zero(t, reflect.ValueOf(got.Bytes).Pointer()%8)
			assert.ElementsMatch(t, want.Kernels, untyped(got.Kernels))
			want.Kernels, want.entries = got.Kernels, got.entries
			if want.Kind == PTX {
				want.Bytes = []byte(strings.TrimSpace(string(want.Bytes)) + "\n\x00")
			}
			assert.Equal(t, want, *got)
		})
	}
}

func TestEveryPrefixIsTruncated(t *testing.T) {
	for name, sample := range compiled {
		needed := len(sample.Bytes)
		if sample.Kind == Cubin {
			needed--
		}
		for n := 1; sample.Kind != PTX && n < needed; n++ {
			if _, refusal := parse(sample.Bytes[:n]); refusal == nil || refusal.Cause != Truncated {
				t.Fatalf("the first %d bytes of the %s gave %#v", n, name, refusal)
			}
		}
	}
}

func TestEmpty(t *testing.T) {
	for _, data := range []string{"", " \r\n\t", "\x00\x00\x00", "\uFEFF", "\uFEFF\n\x00", "\xff\xfe", "\xff\xfe\r\x00\n\x00", " \x00 \x00"} {
		assertRefused(t, data, Empty, "empty")
	}
}

func TestTooLarge(t *testing.T) {
	assertRefused(t, make([]byte, MaxSize+1), TooLarge, "1073741825 bytes, over the limit of 1073741824")
}

func TestWideText(t *testing.T) {
	for _, start := range []string{"", "\uFEFF", "// 向量加法的内核\n"} {
		text := []rune(start + string(samples.PTX))
		for suffix, order := range map[string]binary.ByteOrder{"LE": binary.LittleEndian, "BE": binary.BigEndian} {
			data, err := binary.Append(nil, order, utf16.Encode(text))
			require.NoError(t, err)
			assertRefused(t, data, UTF16, "UTF-16")

			data, err = binary.Append(nil, order, text)
			require.NoError(t, err)
			assertRefused(t, data, UTF16, "UTF-32"+suffix)
		}
	}
}

func TestNotAModule(t *testing.T) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := w.Write(samples.PTX)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	const pointer = "version https://git-lfs.github.com/spec/v1\r\noid sha256:4d7a2146\r\nsize 12345\r\n"

	for _, c := range []struct {
		data   string
		cause  Cause
		detail string
	}{
		{"// .version 8.0\nextern \"C\" __global__ void k(float *x) {}", Source, "__global__"},
		{"\uFEFF#include \"kernels.cuh\"\r\nKERNEL(k) { p.version = 1; }", Source, "source"},
		{`__device__ void f() { asm(".version 8.0"); }`, Source, "__device__"},
		{pointer, LFSPointer, "Git LFS"},
		{"\uFEFF" + pointer, LFSPointer, "Git LFS"},
		{zipped.String(), Unrecognized, "gzip"},
		{"PK\x03\x04\x14\x00\x00\x00", Unrecognized, "zip archive"},
		{"\n<!DOCTYPE html>\n<title>Not Found</title>", Unrecognized, "HTML"},
		{"build/kernels.ptx", Unrecognized, `file name "build/kernels.ptx"`},
		{"404: Not Found", Unrecognized, `starts "404: Not Found"`},
		{"// Generated by NVIDIA NVVM Compiler\n", Unrecognized, "nothing but comments"},
		{"\x89PNG\r\n\x1a\n", Unrecognized, "PNG"},
		{string(slices.Concat([]byte{0}, samples.PTX)), Unrecognized, "NUL byte on line 1"},
		{header + "\x00" + header, Unrecognized, "NUL byte on line 4"},
		{header + "// a\x00b\n.entry k { ret; }", Unrecognized, "NUL byte on line 4"},
	} {
		assertRefused(t, c.data, c.cause, c.detail)
	}
}

func TestUnknownFormatsAreLeftForTheDriver(t *testing.T) {
	for data, kind := range map[string]Kind{
		tileMagic + "\x0d\x01\x00\x00" + strings.Repeat("a\x00", 40) + "\x00": TileIR,
		"\x89\x01\x00\x02\r\n \x00":   Other,
		"\x01\x02 threadIdx .version": Other,
		"\xf1\xf2\xf3":                Other,
	} {
		img := mustParse(t, data)
		assert.Equal(t, Image{Kind: kind, Bytes: []byte(data), Contents: Contents{MayPrint: true}}, *img)
		assert.Zero(t, img.Bytes[:len(data)+1][len(data)], "a zero follows it")
	}
	assert.Equal(t, PTX, mustParse(t, "// \x1b[0m\n"+header).Kind)
}

func TestMayPrint(t *testing.T) {
	cubin, _ := splitFatbin(t, samples.Fatbin)
	_, packedPTX := splitFatbin(t, samples.CompressedFatbin)
	for name, data := range map[string][]byte{
		"PTX": samples.PrintPTX, "cubin": samples.PrintCubin, "relocatable cubin": samples.RelocatablePrintCubin,
		"faulty PTX": append([]byte("oops\n"), samples.PrintPTX...), "compressed fatbin": samples.CompressedFatbin,
	} {
		c, _ := mustParse(t, data).For(90)
		assert.True(t, c.MayPrint, name)
	}
	for arch, want := range map[int]bool{90: false, 100: true} {
		c, _ := mustParse(t, fatbinOf(cubin, packedPTX)).For(arch)
		assert.Equal(t, want, c.MayPrint, "only the entry for sm_%d counts", arch)
	}
}
