package stream_test

import (
	_ "embed"
	"encoding/json"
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
		{head + `, "exact": true}`, "it claims to know the guilty work, but has 0 suspects"},
		{head + strings.Repeat(" ", 17<<20) + `}`, "the limit is 16 MiB"},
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
	require.NoError(t, e.UnmarshalJSON([]byte(`{"version": 1, "text": "\u001b[2J\nINFO fine", "cause": {"text": "c"}, "later": 1}`)))
	assert.EqualError(t, e, `"\x1b[2J"`+"\n  INFO fine")
}
