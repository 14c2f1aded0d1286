package main

import (
	"context"
	"errors"
	"expvar"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/kernels"
)

const requestTimeout = 30 * time.Second

type server struct {
	log        *slog.Logger
	allowFault bool
	slots      chan struct{} // one for each request that is using memory
	vars       expvar.Map

	dev          *cuda.Device
	device       string // for people
	mod          *cuda.Module
	saxpy, store *cuda.Kernel
}

func newServer(log *slog.Logger, slots int) *server {
	return &server{log: log, slots: make(chan struct{}, slots)}
}

func (s *server) start(ctx context.Context, dev *cuda.Device) (err error) {
	s.dev, s.device = dev, dev.Name()
	s.vars.Set("gpu", expvar.Func(func() any { return dev.Stats() }))
	s.vars.Set("in_progress", expvar.Func(func() any { return len(s.slots) }))
	if s.mod, err = dev.LoadModule(ctx, kernels.PTX); err != nil {
		return err
	}
	if s.saxpy, err = s.mod.Kernel("saxpy"); err != nil {
		return err
	}
	s.store, err = s.mod.Kernel("store")
	return err
}

// unowned gets the failures of cleanups, and whatever finished requests left behind.
func (s *server) unowned(err error) {
	if errors.Is(err, context.Canceled) { // work that was skipped because its client left
		return
	}
	s.vars.Add("unowned_errors", 1)
	s.log.Error("failure with no owner", "error", err)
}

func (s *server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /saxpy", s.onStream(s.handleSaxpy))
	mux.HandleFunc("GET /healthz", s.handleHealth)
	mux.Handle("GET /debug/vars", expvar.Handler())
	if s.allowFault {
		mux.Handle("POST /fault", s.onStream(s.handleFault))
	}
	return mux
}

// handleHealth needs no driver call: the device is watched while it has work, and
// no other code in this process uses it.
func (s *server) handleHealth(w http.ResponseWriter, _ *http.Request) {
	if err := s.dev.Err(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintf(w, "ok: %s\n", s.device) // the client may have gone
}

type streamHandler func(http.ResponseWriter, *http.Request, *cuda.Stream) error

// onStream admits a request or refuses it at once, so that nothing queues up.
func (s *server) onStream(handle streamHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.vars.Add("requests", 1)
		if err := s.dev.Err(); err != nil {
			s.fail(w, err)
			return
		}
		select {
		case s.slots <- struct{}{}:
		default:
			s.vars.Add("refused", 1)
			w.Header().Set("Retry-After", "1")
			http.Error(w, "too many requests in progress", http.StatusTooManyRequests)
			return
		}

		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		stream, err := s.dev.NewStream(cuda.Label(r.URL.Path+" for "+r.RemoteAddr), cuda.Context(ctx))
		if err != nil {
			<-s.slots
			s.fail(w, err)
			return
		}
		defer s.finish(stream)
		if err := handle(w, r.WithContext(ctx), stream); err != nil {
			s.fail(w, err)
		}
	}
}

// finish keeps the slot until the stream's work has ended. A cancelled request's
// work goes on, and holds its memory, so giving the slot back sooner would let
// impatient clients fill the device.
func (s *server) finish(stream *cuda.Stream) {
	if idle, _ := stream.Poll(); idle { // a fault is /healthz's business
		<-s.slots
	} else {
		stream.Callback(func(context.Context, error) error { <-s.slots; return nil })
	}
	s.dev.Record(stream.Close())
}

var errBadRequest = errors.New("bad request")

func (s *server) fail(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(err, errBadRequest):
		status = http.StatusBadRequest
	case errors.As(err, new(*cuda.PoisonedError)), errors.As(err, new(*cuda.OutOfMemoryError)):
		status = http.StatusServiceUnavailable
	case errors.Is(err, context.DeadlineExceeded):
		status = http.StatusGatewayTimeout
	case errors.Is(err, context.Canceled):
		s.vars.Add("cancelled", 1)
		http.Error(w, "cancelled", http.StatusServiceUnavailable)
		return
	}
	if status >= http.StatusInternalServerError {
		s.vars.Add("failed", 1)
		s.log.Error("request failed", "error", err)
	}
	http.Error(w, err.Error(), status)
}
