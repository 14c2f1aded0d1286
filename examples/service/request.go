package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
)

// mostBytes bounds a request's headers, and its body.
const mostBytes = 16 << 10

type request struct {
	Prompt   []int32 `json:"prompt"`
	Generate int     `json:"generate"`
	Fault    bool    `json:"fault,omitempty"` // A kernel takes a wild pointer.
	Fatal    bool    `json:"fatal,omitempty"` // So does one that has no guard.
}

type answer struct {
	Tokens []int32 `json:"tokens"`
}

// id labels the request's work on the GPU. It comes from the contents, so that a client's
// own retry is known for the same request.
func (q request) id() string {
	sum := sha256.Sum256(fmt.Append(nil, q))
	return fmt.Sprintf("%x", sum[:12])
}

// readRequest answers a bad request itself. The tokens' values are left for the kernel to check.
func readRequest(w http.ResponseWriter, r *http.Request, allowFaults bool) (q request, ok bool) {
	var body []byte
	var err error
	if r.ContentLength <= mostBytes {
		body, err = io.ReadAll(io.LimitReader(r.Body, mostBytes+1))
	}
	if err == nil {
		q, err = parseRequest(body)
	}
	switch {
	case r.ContentLength > mostBytes || len(body) > mostBytes:
		w.Header().Set("Connection", "close") // The server would otherwise wait for the rest before it replied.
		http.Error(w, fmt.Sprintf("the body is over %d bytes", mostBytes), http.StatusRequestEntityTooLarge)
	case errors.Is(err, os.ErrDeadlineExceeded):
		http.Error(w, fmt.Sprintf("the body did not arrive within %v", grace), http.StatusRequestTimeout)
	case err != nil:
		http.Error(w, "the body is not a request: "+err.Error(), http.StatusBadRequest)
	case len(q.Prompt) == 0:
		http.Error(w, `"prompt" needs a token or more`, http.StatusBadRequest)
	case q.Generate < 1:
		http.Error(w, `"generate" must be 1 or more`, http.StatusBadRequest)
	case q.Generate > mostTokens-len(q.Prompt):
		http.Error(w, fmt.Sprintf(`"prompt" and "generate" come to over %d tokens`, mostTokens), http.StatusRequestEntityTooLarge)
	case (q.Fault || q.Fatal) && !allowFaults:
		http.Error(w, `"fault" and "fatal" need the flag -allow-faults`, http.StatusForbidden)
	default:
		return q, true
	}
	return q, false
}

// parseRequest refuses what json.Unmarshal would let by: an unknown field, a repeated one, and a null token.
func parseRequest(body []byte) (q request, err error) {
	body = bytes.TrimPrefix(body, []byte("\uFEFF")) // Some editors start a file with this mark.
	if err := json.Unmarshal(body, new(map[string]json.RawMessage)); err != nil {
		return q, fmt.Errorf("want one JSON object, in UTF-8: %w", err)
	}
	fields, seen := json.NewDecoder(bytes.NewReader(body)), map[json.Token]bool{}
	for _, _ = fields.Token(); fields.More(); { // The body is known to be an object, so the decoder cannot fail.
		var value json.RawMessage
		name, _ := fields.Token()
		_ = fields.Decode(&value)
		switch {
		case name != "prompt" && name != "generate" && name != "fault" && name != "fatal":
			return q, fmt.Errorf("%q is not a field", name)
		case bytes.Contains(value, []byte("null")):
			return q, fmt.Errorf("%q has a null", name)
		case seen[name]:
			return q, fmt.Errorf("%q is given twice", name)
		}
		seen[name] = true
	}
	err = json.Unmarshal(body, &q)
	return q, err
}
