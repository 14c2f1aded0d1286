package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/gpusink/gpusink/cuda"
)

const mostBodyBytes = 1 << 20

type saxpyRequest struct {
	A float32   `json:"a"`
	X []float32 `json:"x"`
	Y []float32 `json:"y"`
}

// handleSaxpy answers with a*x + y.
func (s *server) handleSaxpy(w http.ResponseWriter, r *http.Request, stream *cuda.Stream) error {
	in, err := readSaxpy(http.MaxBytesReader(w, r.Body, mostBodyBytes))
	if err != nil {
		return fmt.Errorf("%w: %w", errBadRequest, err)
	}

	x, y := cuda.Upload(stream, in.X, cuda.Label("x")), cuda.Upload(stream, in.Y, cuda.Label("y"))
	defer func() {
		s.dev.Record(x.Close())
		s.dev.Record(y.Close())
	}()
	n := len(in.X)
	stream.Launch(s.saxpy, cuda.Grid1D(n, 256), cuda.Value(int32(n)), cuda.Value(in.A), x.In(), y.InOut())
	if err := y.Download(r.Context(), stream, in.Y); err != nil { // the one place to check
		return err
	}

	out, err := json.Marshal(in.Y)
	if err != nil {
		return fmt.Errorf("%w: the result overflows: %w", errBadRequest, err)
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(append(out, '\n')) // the client may have gone
	return nil
}

// readSaxpy reads the body to its end, since only then does net/http notice a client leave.
func readSaxpy(body io.Reader) (in saxpyRequest, err error) {
	data, err := io.ReadAll(body)
	if err == nil {
		err = json.Unmarshal(data, &in)
	}
	if err == nil && (len(in.X) == 0 || len(in.X) != len(in.Y)) {
		err = fmt.Errorf("x has %d elements and y has %d; they need the same number, at least 1", len(in.X), len(in.Y))
	}
	return in, err
}

// handleFault plays a kernel with a bug.
func (s *server) handleFault(_ http.ResponseWriter, r *http.Request, stream *cuda.Stream) error {
	const unmapped = uint64(16)
	stream.Launch(s.store, cuda.Grid1D(1, 1), cuda.Value(unmapped))
	return stream.Sync(r.Context())
}
