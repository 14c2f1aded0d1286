package main

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/textproto"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/semaphore"

	"github.com/gpusink/gpusink/cuda"
)

const (
	mostAdmitted = 1024
	spares       = 2 // One request can kill two workers in a row, and a new one takes over a second to start.
)

var (
	errAgain    = errors.New("try again")
	errCulprit  = errors.New("this request is refused, because it has killed a worker")
	errFull     = errors.New("too many requests are in progress")
	errStopping = errors.New("the service is stopping")
	errNoWorker = errors.New("no worker was free in time")
)

// supervisor takes the requests. It never opens the GPU, so no fault can reach it.
type supervisor struct {
	config
	verdicts
	admitted *semaphore.Weighted // Each request holds one, from the end of its body to the start of its reply.
	stopping context.Context     // The end of stopping turns new requests away.
	life     context.Context     // The end of life stops the workers.
	lead     *semaphore.Weighted // The active worker holds the lead, and the spares wait for it.
	active   chan *process       // Receiving gives the active worker, once there is one.

	switches, retries, triedAlone metric.Int64Counter
}

func runSupervisor(ctx context.Context, c config) (err error) {
	flush, err := startTelemetry(ctx, "decoder", c.spans)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, within(linger, flush)) }()
	life, stop := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	s := &supervisor{
		config: c, verdicts: newVerdicts(), stopping: ctx, life: life,
		admitted: semaphore.NewWeighted(mostAdmitted), lead: semaphore.NewWeighted(1), active: make(chan *process),
		switches:   newCounter(life, "service.switches", "Active workers lost."),
		retries:    newCounter(life, "service.retries", "Requests whose worker was lost."),
		triedAlone: newCounter(life, "service.tried_alone", "Runs of a suspect by itself."),
	}
	context.AfterFunc(ctx, func() {
		// Requests that were admitted may finish. Those that take too long are refused.
		_ = within(grace, func(ctx context.Context) error { return s.admitted.Acquire(ctx, mostAdmitted) })
		stop()
	})
	first, err := startWorker(life)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	workers.Go(func() { s.employ(first); s.keepWorker() })
	for range spares {
		workers.Go(s.keepWorker)
	}
	routes := http.NewServeMux()
	// With no name for the server, each Host header that a client sent would add series to the metrics.
	routes.Handle("POST /decode", otelhttp.NewHandler(http.HandlerFunc(s.decode), "decode", otelhttp.WithServerName(c.listen)))
	routes.HandleFunc("GET /healthz", s.workerPage)
	routes.Handle("GET /worker/metrics", http.StripPrefix("/worker", http.HandlerFunc(s.workerPage)))
	routes.Handle("GET /metrics", metricsPage)
	return serve(life, c.listen, first.device, routes)
}

// keepWorker starts a worker each time that its last one has exited.
func (s *supervisor) keepWorker() {
	for s.life.Err() == nil {
		p, err := startWorker(s.life)
		if err == nil {
			s.employ(p)
		} else if s.life.Err() == nil {
			slog.Error("no spare worker", "error", err)
			time.Sleep(time.Second)
		}
	}
}

// employ keeps a worker as a spare, then as the active one, and returns once it has exited.
func (s *supervisor) employ(p *process) {
	defer func() { <-p.exited }()
	if s.lead.Acquire(p.life, 1) != nil {
		return
	}
	defer s.lead.Release(1)
	for p.life.Err() == nil {
		select {
		case s.active <- p:
		case <-p.life.Done():
		}
	}
	s.switches.Add(s.life, 1)
	if !errors.As(context.Cause(p.life), new(*cuda.PoisonedError)) { // Its kernels may still be running.
		<-p.exited
	}
	// Each of its requests is judged before the next worker gets any.
	if p.turns.Acquire(s.life, slots) == nil {
		p.turns.Release(slots)
	}
}

func (s *supervisor) awaitWorker(ctx context.Context) (*process, error) {
	select {
	case p := <-s.active:
		return p, nil
	case <-s.life.Done():
		return nil, errStopping
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// workerPage serves a page of the active worker's.
func (s *supervisor) workerPage(out http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeoutCause(r.Context(), grace, errNoWorker)
	defer cancel()
	p, err := s.awaitWorker(ctx)
	if err != nil {
		refuse(out, r, err)
		return
	}
	rewrite := func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: p.address}) }
	proxy := httputil.ReverseProxy{Rewrite: rewrite, Transport: p.transport, ErrorHandler: refuse}
	proxy.ServeHTTP(out, r.WithContext(ctx))
}

func (s *supervisor) decode(out http.ResponseWriter, r *http.Request) {
	if q, ok := readRequest(out, r, s.allowFaults); ok {
		r.Header.Del("Upgrade") // The proxy would report a malformed one as our own failure.
		proxy := httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: failover{s, q}, ErrorHandler: refuse}
		proxy.ServeHTTP(out, r)
	}
}

// failover sends one request to each worker in turn, until one replies. It sends only what was parsed,
// so nothing else that a client writes can make a sound worker look dead.
type failover struct {
	*supervisor
	request request
}

func (f failover) RoundTrip(r *http.Request) (*http.Response, error) {
	if f.stopping.Err() != nil {
		return nil, errStopping
	}
	if !f.admitted.TryAcquire(1) {
		return nil, errFull
	}
	defer f.admitted.Release(1)
	ctx, cancel := context.WithTimeoutCause(r.Context(), patience, errNoWorker)
	defer cancel()
	for {
		resp, err := f.attempt(ctx, f.request)
		if !errors.Is(err, errAgain) {
			return resp, err
		}
	}
}

// attempt gives a request to the active worker.
func (s *supervisor) attempt(ctx context.Context, q request) (*http.Response, error) {
	p, err := s.awaitWorker(ctx)
	if err != nil {
		return nil, err
	}
	id, turns := q.id(), int64(1)
	if _, guilty := s.culprits.Peek(id); guilty {
		return nil, errCulprit
	}
	_, alone := s.suspects.Peek(id)
	if alone { // A second death can then be no other request's doing.
		turns = slots
	}
	if p.turns.Acquire(ctx, turns) != nil {
		return nil, context.Cause(ctx)
	}
	defer p.turns.Release(turns)
	if p.life.Err() != nil {
		return nil, errAgain
	}
	if alone {
		s.triedAlone.Add(ctx, 1)
	}
	// The call outlasts a client that leaves, since its kernels can still kill or stall the worker.
	var begun atomic.Bool
	ctx = trace.ContextWithSpan(context.Background(), trace.SpanFromContext(ctx))
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: func(int, textproto.MIMEHeader) error {
		begun.Store(true)
		return nil
	}})
	body, _ := json.Marshal(q) // Numbers always marshal.
	resp, err := p.call(ctx, http.MethodPost, "/decode", body)
	if err == nil {
		return resp, nil
	}
	p.retire(err)
	if begun.Load() {
		s.blame(id, alone, err)
	}
	s.retries.Add(ctx, 1)
	return nil, errAgain
}

func refuse(out http.ResponseWriter, _ *http.Request, err error) {
	status := http.StatusServiceUnavailable
	switch {
	case errors.Is(err, errCulprit):
		status = http.StatusUnprocessableEntity
	case errors.Is(err, errFull):
		status = http.StatusTooManyRequests
	case errors.Is(err, context.Canceled):
		status = 499 // By custom, the client has left. That is no error of the server's.
	}
	http.Error(out, err.Error(), status)
}
