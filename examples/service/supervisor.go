package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/gpusink/gpusink/cuda"
)

const (
	healthEvery = 500 * time.Millisecond
	mostWaiting = 1024
	spares      = 2 // One request can kill two workers in a row, and a new one takes over a second to start.
)

// supervisor takes the requests. It never opens the GPU, so no fault can reach it.
type supervisor struct {
	config
	*telemetry
	admitted *semaphore.Weighted // Each request in progress holds one.
	turns    *semaphore.Weighted // Each request at the worker holds one, and a suspect holds all.

	mu       sync.Mutex
	active   *process      // It is nil between workers.
	promoted chan struct{} // It is closed when there is an active worker again.
	strikes  strikes
}

func runSupervisor(ctx context.Context, c config) (err error) {
	s := &supervisor{config: c, admitted: semaphore.NewWeighted(mostWaiting), turns: semaphore.NewWeighted(slots)}
	if s.telemetry, err = newTelemetry(""); err != nil {
		return err
	}
	// The workers outlive ctx, since requests in progress still need them.
	life, stopWorkers := context.WithCancel(context.Background())
	var background sync.WaitGroup
	defer background.Wait()
	defer stopWorkers()
	start := func() (*process, error) {
		p, err := startWorker(life)
		if err == nil {
			s.count(life, "workers_started", 1)
			background.Go(func() { <-p.exited })
		}
		return p, err
	}
	first, err := start()
	if err != nil {
		return err
	}
	s.active = first
	spare := make(chan *process)
	for range spares {
		background.Go(func() { keepSpare(life, start, spare) })
	}
	background.Go(func() { s.keepActive(life, first, spare) })

	routes := http.NewServeMux()
	routes.HandleFunc("POST /decode", s.decode)
	routes.HandleFunc("GET /healthz", s.relay("/healthz"))
	routes.HandleFunc("GET /worker/metrics", s.relay("/metrics"))
	routes.Handle("GET /metrics", s.metrics)
	return serve(ctx, c.listen, first.device, routes, patience)
}

// keepSpare always has one warm worker on offer.
func keepSpare(ctx context.Context, start func() (*process, error), spare chan<- *process) {
	for ctx.Err() == nil {
		p, err := start()
		if err == nil {
			select {
			case spare <- p:
			case <-ctx.Done():
			}
		} else if ctx.Err() == nil {
			slog.Error("no spare worker", "error", err)
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		}
	}
}

// keepActive puts the spare in the place of each worker that is retired.
func (s *supervisor) keepActive(ctx context.Context, first *process, spare <-chan *process) {
	s.watch(ctx, first)
	for {
		var p *process
		select {
		case p = <-spare:
		case <-ctx.Done():
			return
		}
		if err := p.checkHealth(ctx); err != nil { // No request is to be blamed for a spare that died waiting.
			p.stop()
			continue
		}
		s.mu.Lock()
		s.active = p
		close(s.promoted)
		s.mu.Unlock()
		s.watch(ctx, p)
	}
}

// watch returns once the worker is retired, and can cause no fault.
func (s *supervisor) watch(ctx context.Context, p *process) {
	for {
		select {
		case cause := <-p.retired:
			if !errors.As(cause, new(*cuda.PoisonedError)) { // Its kernels may still be running.
				<-p.exited
			}
			return
		case <-ctx.Done():
			return
		case <-time.After(healthEvery):
		}
		go func() { // A check that hangs must not hold up the switch.
			if err := p.checkHealth(ctx); err != nil && ctx.Err() == nil {
				s.retire(ctx, p, err)
			}
		}()
	}
}

// retire blames a worker's death on its suspects, before any request can reach the next worker.
func (s *supervisor) retire(ctx context.Context, p *process, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.active != p {
		return
	}
	slog.Error("switching workers", "cause", cause.Error())
	s.count(ctx, "switches", 1)
	s.strikes.blame(cause, p.running)
	s.active, s.promoted = nil, make(chan struct{})
	p.retired <- cause
	p.stop()
}

var (
	errAgain   = errors.New("try again")
	errCulprit = errors.New("this request is refused, because it has killed a worker")
)

func (s *supervisor) decode(out http.ResponseWriter, r *http.Request) {
	if !s.admitted.TryAcquire(1) {
		http.Error(out, "too many requests are waiting", http.StatusTooManyRequests)
		return
	}
	defer s.admitted.Release(1)
	q, body, ok := readRequest(out, r, s.allowFaults)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	answer, err := s.attempt(ctx, q.id(), r.Header, body)
	for errors.Is(err, errAgain) {
		answer, err = s.attempt(ctx, q.id(), r.Header, body)
	}
	if errors.Is(err, errCulprit) {
		s.count(ctx, "refused", 1)
		http.Error(out, err.Error(), http.StatusUnprocessableEntity)
		return
	}
	pass(out, answer, err)
}

// attempt gives a request to the active worker.
func (s *supervisor) attempt(ctx context.Context, id string, header http.Header, body []byte) (reply, error) {
	s.mu.Lock()
	strikes := s.strikes.count(id)
	s.mu.Unlock()
	turns := int64(1)
	switch strikes {
	case guilty:
		return reply{}, errCulprit
	case suspected: // It runs alone, so that a second death can be nobody else's doing.
		turns = slots
		s.count(ctx, "tried_alone", 1)
	}
	if err := s.turns.Acquire(ctx, turns); err != nil {
		return reply{}, err
	}
	defer s.turns.Release(turns)
	p, err := s.enter(ctx, id, strikes)
	if err != nil {
		return reply{}, err
	}
	if strikes == suspected { // Its trial goes on even if its client leaves.
		ctx = context.WithoutCancel(ctx)
	}
	answer, err := p.decode(ctx, header, body)
	if err != nil {
		s.retire(ctx, p, err)
		s.count(ctx, "retries", 1)
		err = errAgain
	} else {
		err = ctx.Err() // A request that was abandoned has no answer.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.running[id]--; p.running[id] == 0 {
		delete(p.running, id)
	}
	if err == nil && strikes == suspected && s.active == p {
		s.strikes.pass(id)
	}
	return answer, err
}

// enter counts a request as running on the active worker, unless its strikes have changed.
func (s *supervisor) enter(ctx context.Context, id string, strikes int) (*process, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.active == nil && ctx.Err() == nil {
		promoted := s.promoted
		s.mu.Unlock()
		select {
		case <-promoted:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case s.strikes.count(id) != strikes:
		return nil, errAgain
	}
	s.active.running[id]++
	return s.active, nil
}

// relay serves a page of the active worker's.
func (s *supervisor) relay(path string) http.HandlerFunc {
	return func(out http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		p := s.active
		s.mu.Unlock()
		if p == nil {
			pass(out, reply{}, errors.New("no worker is ready"))
			return
		}
		answer, err := p.call(r.Context(), http.MethodGet, path, nil, nil)
		pass(out, answer, err)
	}
}

func pass(out http.ResponseWriter, r reply, err error) {
	if err != nil {
		http.Error(out, err.Error(), http.StatusServiceUnavailable)
		return
	}
	out.Header().Set("Content-Type", r.contentType)
	out.Header().Set("X-Content-Type-Options", "nosniff")
	out.WriteHeader(r.status)
	_, _ = out.Write(r.body) // It fails only if the client has left.
}
