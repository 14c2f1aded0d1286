package stream_test

import (
	_ "embed"
	"encoding/json"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

// This file stands for what other processes have stored, so it never changes.
//
//go:embed testdata/poisoned-v1.json
var poisonedV1 string

type codedError string

func (e codedError) Error() string     { return "some failure" }
func (e codedError) ErrorCode() string { return string(e) }

func TestVersion1OfAPoisonedErrorIsReadAndWritten(t *testing.T) {
	e := new(stream.PoisonedError)
	require.NoError(t, json.Unmarshal([]byte(poisonedV1), e))
	assert.Equal(t, "cuda: device 0", e.Device)
	assert.True(t, e.Likely && e.Exact)
	assert.ErrorIs(t, e, codedError("CUresult 700"))
	assert.NotErrorIs(t, e, codedError("CUresult 710"))
	assert.EqualError(t, e.Evidence, "a store to 0x10")
	assert.Equal(t, []stream.Entry{{
		Op: "graph", Name: "decode", Label: "request 7", Stream: "slot 3", Launch: 412, Buffers: []string{`buffer "kv"`}, Site: "model/decode.go:88",
		Pieces:    []stream.Entry{{Op: "kernel", Name: "gather", Launch: 2, Blocks: [3]uint32{4, 1, 1}, Threads: [3]uint32{128, 1, 1}}},
		Arguments: []string{"0x10", "512"}, Evidence: e.Evidence,
	}}, e.Suspects)

	written, err := json.Marshal(e)
	require.NoError(t, err)
	assert.JSONEq(t, poisonedV1, string(written))
}

func TestBadJSONForAPoisonedErrorIsRefused(t *testing.T) {
	const head = `{"version": 1, "text": "t", "cause": {"text": "c"}`
	for _, c := range []struct{ input, want string }{
		{``, "unexpected end of JSON input"},
		{poisonedV1[:200], "unexpected end of JSON input"},
		{`null`, "it has no version"},
		{`{"error": "no"}`, "it has no version"},
		{`[1]`, "cannot unmarshal array"},
		{`{"cause": 7, "version": 2}`, "it has version 2, and this gpusink reads up to 1"},
		{`{"version": 1}`, "it lacks its cause or its text"},
		{head + `, "suspects": 3}`, "cannot unmarshal number"},
		{head + `, "suspects": [null]}`, "is not an object"},
		{head + `, "suspects": [{"pieces": [null]}]}`, "is not an object"},
		{head + `, "suspects": [{"op": 3}]}`, "cannot unmarshal number"},
		{head + `, "exact": true}`, "it claims to know the guilty work, but has 0 suspects"},
	} {
		e := stream.PoisonedError{Device: "as it was"}
		err := e.UnmarshalJSON([]byte(c.input))
		assert.ErrorContains(t, err, "read a poisoned error: ")
		assert.ErrorContains(t, err, c.want)
		assert.Equal(t, stream.PoisonedError{Device: "as it was"}, e)
	}
}

func TestStoredTextStaysTextAndNewFieldsAreIgnored(t *testing.T) {
	e := new(stream.PoisonedError)
	require.NoError(t, e.UnmarshalJSON([]byte(`{"version": 1, "text": "\u001b[2J\nINFO fine", "cause": {"text": "c"}, "later": 1,
		"suspects": [{"later": {"pieces": [1]}, "op": "kernel"}]}`)))
	assert.EqualError(t, e, `"\x1b[2J"`+"\n  INFO fine")
	assert.Equal(t, []stream.Entry{{Op: "kernel"}}, e.Suspects)
}

func nested(depth int) (entries []stream.Entry) {
	for range depth {
		entries = []stream.Entry{{Pieces: entries}}
	}
	return entries
}

func TestWhateverIsWrittenCanBeRead(t *testing.T) {
	busy := stream.Entry{Op: "graph", Buffers: slices.Repeat([]string{strings.Repeat("w", 1<<10)}, 1<<10)}
	for name, e := range map[string]*stream.PoisonedError{
		"zero":           {},
		"claims":         {Likely: true, Exact: true},
		"large":          {Suspects: slices.Repeat([]stream.Entry{busy}, 17)},
		"empty suspects": {Suspects: make([]stream.Entry, 1000)},
		"deep":           {Suspects: nested(4000)},
	} {
		written, err := json.Marshal(e)
		require.NoError(t, err, name)
		read := new(stream.PoisonedError)
		require.NoError(t, json.Unmarshal(written, read), name)
		assert.True(t, reflect.DeepEqual(e.Suspects, read.Suspects), name)
	}
	_, err := (&stream.PoisonedError{Suspects: nested(6000)}).MarshalJSON()
	assert.ErrorContains(t, err, "nested too deeply")
}

func TestReadingTakesMemoryInProportion(t *testing.T) {
	const many = 100_000
	list := func(element string) string { return strings.Repeat(element+",", many) + element }
	deep := func(depth int, inner string) string {
		return strings.Repeat(`{"pieces":[`, depth) + inner + strings.Repeat(`]}`, depth)
	}
	for name, c := range map[string]struct {
		suspects string
		good     bool
		times    int
	}{
		"empty":         {list(`{}`), true, 250},
		"numbers":       {list(`0`), false, 250},
		"shortest":      {list(`{"op":""}`), true, 120},
		"empty buffers": {`{"buffers":[` + list(`""`) + `]}`, true, 120},
		"deep and long": {deep(4000, `{"op":"`+strings.Repeat("x", 1<<20)+`"}`), true, 10},
		"too deep":      {deep(many, ""), false, 2},
	} {
		data := []byte(`{"version":1,"text":"t","cause":{"text":"c"},"suspects":[` + c.suspects + `]}`)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := new(stream.PoisonedError).UnmarshalJSON(data)
		runtime.ReadMemStats(&after)
		assert.Equal(t, c.good, err == nil, "%s: %v", name, err)
		assert.Less(t, int(after.TotalAlloc-before.TotalAlloc), c.times*len(data)+1<<20, name)
	}
}
