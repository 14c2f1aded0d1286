package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/gpusink/gpusink/cuda"
)

// statusPoisoned has a cuda.PoisonedError as its body. Only the supervisor sees it.
const statusPoisoned = http.StatusBadGateway

// worker is the process that has the GPU.
type worker struct {
	config
	*telemetry
	dev   *cuda.Device
	model *model

	mu      sync.Mutex
	running map[string]running // It has the requests in progress, by the supervisor's ticket.
}

type running struct {
	cancel context.CancelFunc // With it the supervisor can end a request without hanging up.
	span   trace.Span
}

var errCutOff = errors.New("the worker was stopped with requests still running")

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

	w := &worker{config: c, running: map[string]running{}}
	if w.telemetry, err = newTelemetry(c.spans); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, within(grace, w.shutdown)) }()
	w.dev, err = open(w.traceFailures(), cuda.Handler(func(err error) { slog.Error("a failure with no owner", "error", err) }))
	if err != nil {
		return err
	}
	defer func() {
		if !errors.Is(err, errCutOff) { // Only the end of the process stops a stalled kernel.
			err = errors.Join(err, within(grace/3, w.dev.Shutdown))
		}
	}()
	if w.model, err = loadModel(ctx, w.dev, c.eager); cuda.ContextEnded(ctx, err) {
		return nil // It was stopped before it was ready.
	} else if err != nil {
		return err
	}
	if err := w.observe(w.dev); err != nil {
		return err
	}
	slog.Info("a worker is ready", "pid", os.Getpid())
	routes := http.NewServeMux()
	routes.HandleFunc("POST /decode", w.decode)
	routes.HandleFunc("POST /abandon", w.abandon)
	routes.HandleFunc("GET /healthz", w.health)
	routes.Handle("GET /metrics", w.metrics)
	if err = serve(ctx, "127.0.0.1:0", w.dev.Name(), routes, grace/3); errors.Is(err, context.DeadlineExceeded) {
		return w.cutOff()
	}
	return err
}

// cutOff ends the spans of the requests that are stuck, so that they are saved before the process ends.
func (w *worker) cutOff() error {
	err := fmt.Errorf("%w; the oldest work is %s", errCutOff, cmp.Or(w.dev.Stats().Oldest, "unknown"))
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range w.running {
		recordFailure(r.span, err)
		r.span.End()
	}
	return err
}

func (w *worker) abandon(_ http.ResponseWriter, r *http.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if found, ok := w.running[r.URL.Query().Get("ticket")]; ok {
		found.cancel()
	}
}

// begin gives a request its span and its context.
func (w *worker) begin(r *http.Request, q request) (ctx context.Context, span trace.Span, end func()) {
	ctx = propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header))
	ctx, span = w.tracer.Start(ctx, "decode", trace.WithSpanKind(trace.SpanKindServer), trace.WithAttributes(attribute.String("request.id", q.id())))
	ctx, cancel := context.WithCancel(ctx)
	ticket := r.URL.Query().Get("ticket")
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running[ticket] = running{cancel, span}
	return ctx, span, func() {
		cancel()
		span.End()
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.running, ticket)
	}
}

func (w *worker) decode(out http.ResponseWriter, r *http.Request) {
	q, _, ok := readRequest(out, r, w.allowFaults)
	if !ok {
		return
	}
	ctx, span, end := w.begin(r, q)
	defer end()

	tokens, err := w.model.decode(ctx, q)
	switch {
	case err == nil:
		w.count(ctx, "tokens", len(tokens))
		writeJSON(out, http.StatusOK, answer{tokens})
	case cuda.ContextEnded(ctx, err): // Its client has left, and nothing is wrong.
		w.count(ctx, "abandoned", 1)
	default:
		recordFailure(span, err)
		fail(out, err)
	}
}

// health needs both tests, since a probe can pass while one slow kernel stalls other streams.
func (w *worker) health(out http.ResponseWriter, _ *http.Request) {
	err := within(grace, w.dev.Probe)
	if stats := w.dev.Stats(); err == nil && stats.OldestAge > w.stall {
		err = fmt.Errorf("stalled for %v: %s", stats.OldestAge, stats.Oldest)
	}
	if err != nil {
		fail(out, err)
	}
}

func fail(out http.ResponseWriter, err error) {
	var fault *cuda.PoisonedError
	var check *cuda.CheckError
	switch {
	case errors.As(err, &fault):
		writeJSON(out, statusPoisoned, fault)
	case errors.As(err, &check):
		http.Error(out, check.Message, http.StatusBadRequest)
	default:
		http.Error(out, err.Error(), http.StatusInternalServerError)
	}
}
