package coredump_test

import (
	"bytes"
	"math"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump"
)

func oneShortLine(t *testing.T, text string) {
	t.Helper()
	require.Less(t, len(text), 3000)
	require.True(t, utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }), "%q", text)
}

func TestTextFromADumpStaysText(t *testing.T) {
	for _, text := range []string{"a\nb\x1b[2J\xff", "_Z5a\nb\x1bcv", strings.Repeat("\x01é", 20_000)} {
		f := coredump.Fault{Function: text, Source: coredump.Source{File: text, Line: 1}, InlinedAt: coredump.Source{File: text, Line: 2}}
		oneShortLine(t, f.Place()+coredump.Name(text))
	}
	assert.Equal(t, "k.cu:3", coredump.Source{File: `C:\model\k.cu`, Line: 3}.String())
}

func TestValuesBySize(t *testing.T) {
	for want, argument := range map[string][]byte{
		"200":                         {200},
		"-2":                          {0xfe, 0xff},
		"16777216":                    le.AppendUint32(nil, 1<<24),
		"0x3fc00000 (1.5 as a float)": le.AppendUint32(nil, math.Float32bits(1.5)),
		"-1":                          le.AppendUint64(nil, math.MaxUint64),
		"0x7f0000000100":              le.AppendUint64(nil, 0x7f0000000100),
		"3 bytes {010203}":            {1, 2, 3},
		"4 KiB {" + strings.Repeat("ab", 32) + "...}": bytes.Repeat([]byte{0xab}, 4096),
	} {
		assert.Equal(t, want, coredump.Value(argument))
	}
}

func TestArguments(t *testing.T) {
	many := coredump.Launch{Params: make([]byte, 100)}
	for i := range many.Params {
		many.Layout = append(many.Layout, coredump.Param{Offset: i, Size: 1})
	}
	for _, c := range []struct {
		launch        coredump.Launch
		values, sizes string
	}{
		{coredump.Launch{}, "not in the dump", "not in the dump"},
		{coredump.Launch{Params: []byte{}}, "none", "none"},
		{coredump.Launch{Params: []byte{1, 2}}, "together, 2 bytes {0102}", "together, 2 bytes"},
		{coredump.Launch{Params: []byte{1, 9, 2, 0}, Layout: []coredump.Param{{Size: 1}, {Offset: 2, Size: 2}}}, "1, 2", "1 byte, 2 bytes"},
		{many, strings.Repeat("0, ", 24) + "and 76 more", strings.Repeat("1 byte, ", 24) + "and 76 more"},
	} {
		assert.Equal(t, c.values, c.launch.Arguments(true))
		assert.Equal(t, c.sizes, c.launch.Arguments(false))
	}
}

func TestExceptionsWithNoNameGiveTheirCode(t *testing.T) {
	for e, want := range map[coredump.Exception]string{2: "exception 2", 99: "exception 99", coredump.Unknown: "unknown exception"} {
		assert.Equal(t, want, e.String())
	}
}
