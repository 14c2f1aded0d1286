package main

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

const mostBodyBytes = 16 << 10

type request struct {
	Prompt   []int32 `json:"prompt"`
	Generate int     `json:"generate"`
	Fault    bool    `json:"fault,omitempty"`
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
func readRequest(w http.ResponseWriter, r *http.Request, allowFaults bool) (q request, body []byte, ok bool) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, mostBodyBytes))
	if err == nil {
		err = json.Unmarshal(body, &q)
	}
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		http.Error(w, fmt.Sprintf("the body is over %d bytes", mostBodyBytes), http.StatusRequestEntityTooLarge)
	case err != nil:
		http.Error(w, "the body is not a request: "+err.Error(), http.StatusBadRequest)
	case len(q.Prompt) == 0 || q.Generate < 1:
		http.Error(w, `a request needs a "prompt", and a "generate" of 1 or more`, http.StatusBadRequest)
	case q.Generate > mostTokens-len(q.Prompt):
		http.Error(w, fmt.Sprintf("the prompt and the answer are over %d tokens", mostTokens), http.StatusRequestEntityTooLarge)
	case q.Fault && !allowFaults:
		http.Error(w, `"fault" needs the flag -allow-faults`, http.StatusForbidden)
	default:
		return q, body, true
	}
	return q, nil, false
}

func writeJSON[T any](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // It fails only if the client has left.
}
