package modimage

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/samples"
)

// checkInvariants holds what Parse promises of any input.
func checkInvariants(t *testing.T, data []byte) {
	before := bytes.Clone(data)
	img, err := Parse(data)
	require.True(t, bytes.Equal(before, data), "the input was changed")
	if err != nil {
		var refusal *Error
		require.ErrorAs(t, err, &refusal)
		require.NotZero(t, refusal.Cause)
		require.NotEmpty(t, refusal.Detail)
		return
	}

	require.Zero(t, reflect.ValueOf(img.Bytes).Pointer()%8)
	if img.Kind == PTX {
		require.Equal(t, len(img.Bytes)-1, bytes.IndexByte(img.Bytes, 0))
		require.Equal(t, -1, bytes.IndexByte(img.Bytes, '\r'))
	} else {
		require.True(t, bytes.Equal(data, img.Bytes) || img.Kind == Cubin && bytes.Equal(append(before, 0), img.Bytes))
	}
	if text, err := img.PTX(0); err == nil {
		require.NotContains(t, text, "\x00")
	}
	if img.Listed {
		again, err := Parse(img.Bytes)
		require.NoError(t, err)
		require.Equal(t, img, again)
	} else {
		require.Zero(t, len(img.Kernels)+len(img.Globals))
	}
	for _, kernel := range img.Kernels {
		end := 0
		for _, param := range kernel.Params {
			require.True(t, param.Offset >= end && param.Size > 0, "%+v", kernel)
			end = param.Offset + param.Size
		}
	}
	for _, global := range img.Globals {
		require.GreaterOrEqual(t, global.Size, int64(0))
	}
}

func seeds(kind Kind) (all [][]byte) {
	for _, name := range slices.Sorted(maps.Keys(compiled)) {
		if compiled[name].Kind == kind {
			all = append(all, compiled[name].Bytes)
		}
	}
	if kind == Cubin {
		all = append(all, samples.UnlinkedCubin)
	}
	if kind == Fatbin {
		all = append(all, samples.LZ4Fatbin)
	}
	if kind == PTX {
		all = append(all,
			[]byte(declarations),
			[]byte("\uFEFF// é\r\n"+header+".file 1 \"\xe9\"\r\x00"),
			[]byte("#include <a>\nextern \"C\" void k();"),
			[]byte("/\x00/\x00\n\x00.\x00v\x00"),
		)
	}
	return all
}

func fuzz(f *testing.F, kind Kind) {
	for _, seed := range seeds(kind) {
		f.Add(seed)
	}
	f.Fuzz(checkInvariants)
}

func FuzzPTX(f *testing.F)    { fuzz(f, PTX) }
func FuzzCubin(f *testing.F)  { fuzz(f, Cubin) }
func FuzzFatbin(f *testing.F) { fuzz(f, Fatbin) }

func TestSeededMutations(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, seed := range slices.Concat(seeds(PTX), seeds(Cubin), seeds(Fatbin)) {
		for range 400 {
			data := bytes.Clone(seed)
			for range 1 + random.IntN(3) {
				data = mutate(random, data)
			}
			checkInvariants(t, data)
		}
	}
}

func mutate(random *rand.Rand, data []byte) []byte {
	if len(data) == 0 {
		return data
	}
	at := random.IntN(len(data))
	if random.IntN(4) == 0 {
		at %= 128 // the headers
	}
	end := min(at+1+random.IntN(8), len(data))
	switch random.IntN(6) {
	case 0:
		return slices.Delete(data, at, end)
	case 1:
		copy(data[at:end], data[random.IntN(len(data)):])
	case 2:
		copy(data[at:end], bytes.Repeat([]byte{0xff}, 8))
	case 3:
		const syntax = "{}()[];,.\"/*\r\n\x00"
		data[at] = syntax[random.IntN(len(syntax))]
	default:
		data[at] ^= 1 << random.IntN(8)
	}
	return data
}
