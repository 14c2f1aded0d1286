package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/stream"
)

// statusBroken asks for the worker to be replaced. Its body is a cuda.PoisonedError as JSON, or else text.
const statusBroken = http.StatusServiceUnavailable

// worker is the process that has the GPU.
type worker struct {
	config
	dev    *cuda.Device
	model  *model
	tokens metric.Int64Counter
}

// runWorker serves until the supervisor closes its standard input, or dies. Even a poisoned worker
// stays until then, so that the supervisor is sure to hear who the suspects are.
func runWorker(c config, open func(...cuda.DeviceOption) (*cuda.Device, error)) (err error) {
	signal.Ignore(os.Interrupt, syscall.SIGTERM) // The supervisor gets these too, and lets requests finish.
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // An error means the same as the end.
		stop()
	}()
	flush, err := startTelemetry(ctx, "decoder-worker", c.spans)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, within(linger, flush)) }()

	w := &worker{config: c, tokens: newCounter(ctx, "service.tokens", "Tokens generated.")}
	failures := newCounter(ctx, "service.failed_work", "Work that failed on the GPU.")
	var guard cuda.DeviceOption
	if os.Getenv("GPUSINK_GUARD") == "" { // The option would override the variable.
		guard = cuda.Guard(cuda.GuardOn)
	}
	w.dev, err = open(guard,
		// The context is the request's, so the count gets its trace as an exemplar.
		cuda.Trace(stream.Trace{Failed: func(ctx context.Context, _ stream.TraceEvent) { failures.Add(ctx, 1) }}),
		cuda.Handler(func(err error) { slog.Error("a failure with no owner", "error", err) }),
	)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, within(linger, w.dev.Shutdown)) }()
	w.model, err = loadModel(context.WithoutCancel(ctx), w.dev, c)
	if err = errors.Join(err, observe(w.dev)); err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("POST /decode", otelhttp.NewHandler(http.HandlerFunc(w.decode), "decode"))
	routes.HandleFunc("GET /healthz", w.health)
	routes.Handle("GET /metrics", metricsPage)
	return serve(ctx, "127.0.0.1:0", w.dev.Name(), routes)
}

func (w *worker) decode(out http.ResponseWriter, r *http.Request) {
	q, ok := readRequest(out, r, w.allowFaults)
	if !ok {
		return
	}
	if w.dev.Err() == nil {
		out.WriteHeader(http.StatusProcessing) // Only after this may the request be blamed for the worker's death.
	}
	tokens, err := w.model.decode(r.Context(), q)
	if err != nil {
		trace.SpanFromContext(r.Context()).RecordError(err)
		fail(out, http.StatusInternalServerError, err)
		return
	}
	w.tokens.Add(r.Context(), int64(len(tokens)))
	writeJSON(out, http.StatusOK, answer{tokens})
}

// health needs both tests, since a probe can pass while one slow kernel stalls other streams.
func (w *worker) health(out http.ResponseWriter, r *http.Request) {
	if stats := w.dev.Stats(); stats.OldestAge > w.stall {
		fail(out, statusBroken, fmt.Errorf("stalled for %v: %s", stats.OldestAge, stats.Oldest))
	} else if err := w.dev.Probe(r.Context()); err != nil {
		fail(out, statusBroken, err)
	}
}

func fail(out http.ResponseWriter, status int, err error) {
	var fault *cuda.PoisonedError
	var check *cuda.CheckError
	switch {
	case errors.As(err, &fault):
		writeJSON(out, statusBroken, fault)
	case errors.As(err, &check):
		http.Error(out, check.Message, http.StatusBadRequest)
	default:
		http.Error(out, err.Error(), status)
	}
}

func writeJSON[T any](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // It fails only if the client has left.
}
