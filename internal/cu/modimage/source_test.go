package modimage

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/samples"
)

func TestPTXOfEachKindOfImage(t *testing.T) {
	want, err := mustParse(t, samples.Fatbin).PTX(80)
	require.NoError(t, err)
	assert.Equal(t, mustParse(t, samples.PTX).Contents, mustParse(t, want).Contents)
	for name, data := range map[string][]byte{"zstd": samples.CompressedFatbin, "LZ4": samples.LZ4Fatbin} {
		for _, arch := range []int{0, 75, 120} {
			got, err := mustParse(t, data).PTX(arch)
			assert.NoError(t, err, name)
			assert.Equal(t, want, got, name)
		}
	}
	got, err := mustParse(t, "\uFEFF"+header+"\x00").PTX(90)
	assert.NoError(t, err)
	assert.Equal(t, header, got)
}

// The bytes are spelled out, since users have stored them.
func TestPTXBehindACubinVersion1(t *testing.T) {
	stored := string(samples.CubinSM90) + header + "\x00" + "\x34\x00\x00\x00\x00\x00\x00\x00" + "gpusink PTX, v1\n"
	img := mustParse(t, stored)
	assert.Equal(t, mustParse(t, samples.CubinSM90).Contents, img.Contents)
	got, err := img.PTX(90)
	assert.NoError(t, err)
	assert.Equal(t, header, got)
}

func TestWhyThereIsNoPTX(t *testing.T) {
	_, packed := splitFatbin(t, samples.CompressedFatbin)
	for _, c := range []struct {
		data []byte
		arch int
		why  string
	}{
		{samples.CubinSM90, 90, "holds no PTX"},
		{samples.ByArchFatbin, 90, "holds no PTX"},
		{samples.Fatbin, 70, "none of the image's PTX runs on sm_70"},
		{samples.Fatbin, 90, "PTX is for compute_75, so it may not be the code that this device gets, which is for sm_90"},
		{fatbinOf(patched(packed, int(le.Uint32(packed[4:])), 0)), 90, "cannot be decompressed"},
		{fatbinOf(patched(packed, 41, 0x10)), 90, "neither zstd nor LZ4"},
	} {
		_, err := mustParse(t, c.data).PTX(c.arch)
		assert.ErrorContains(t, err, c.why)
	}
}
