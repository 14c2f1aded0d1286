package nccl

import (
	"context"
	"runtime"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/stream"
)

// capture puts a collective in a graph, and reports false if the stream is not being captured.
func (c *Comm) capture(s *cuda.Stream, k collective, uses []cuda.Arg) bool {
	c.mu.Lock()
	_, known := c.graphs[s.Progress()]
	c.mu.Unlock()
	if !known { // One hook serves all of this communicator's collectives in the graph.
		h := &hook{comm: c.comm}
		closeGraph := s.OnReplay(h.replay)
		if closeGraph == nil {
			return false
		}
		h.what = k.what() + " in a graph" // A collective that is not captured has no use for this.
		c.mu.Lock()
		c.graphs[s.Progress()] = closeGraph
		c.mu.Unlock()
		c.captured.Store(true)
		runtime.AddCleanup(h, c.forgetGraph, s.Progress())
	}
	s.With(cuda.CallerSkip(1)).Run(k.name, func(n cuda.Native) error {
		if mistake := k.mistake(); mistake != nil { // No peer is waiting, since nothing runs yet.
			return &Error{Op: c.op(k.what()), Err: mistake}
		}
		return c.record(k, n)
	}, append(uses[:len(uses):len(uses)], c.use(k, k.name+" in a graph"))...)
	return true
}

// hook is a communicator's part in one graph. Only that graph refers to it, so they are collected together.
type hook struct {
	comm *comm
	what string
}

func (h *hook) replay(s *cuda.Stream, launching bool) error {
	return h.comm.replay(s, h.what, launching)
}

func (c *comm) forgetGraph(key stream.Progress) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.graphs, key)
}

// record is issue for a capture. It leaves an abort to another goroutine, since NCCL makes an
// abort wait until the graph that is being captured has been destroyed.
func (c *comm) record(k collective, n cuda.Native) error {
	if err := c.reentry(k.what()); err != nil {
		return err
	}
	op := c.op(k.what())
	ctx, cancel := context.WithTimeoutCause(context.Background(), c.limit, stalled(c.limit))
	defer cancel()
	if err := c.until(ctx, op, c.tryIssuing); err != nil {
		return err
	}
	defer func() {
		if <-c.issuing; c.failure.Err() != nil {
			go c.abortAside()
		}
	}()
	if err := c.callCaptured(op, k, n); err != nil {
		return err
	}
	if err := c.await(ctx, op, inProgress); err != nil {
		return c.fail(err)
	}
	return nil
}

func (c *comm) tryIssuing() (bool, error) {
	select {
	case c.issuing <- struct{}{}:
		return true, nil
	default:
		return false, nil
	}
}

func (c *comm) callCaptured(op string, k collective, n cuda.Native) error {
	c.calls.Lock()
	defer c.calls.Unlock()
	if c.handle == 0 {
		return &Error{Op: op, Err: &cuda.ClosedError{What: c.name}}
	}
	c.callCollective(op, k, n)
	return c.failure.Err()
}

// replay has a replay watched as one collective is.
func (c *comm) replay(s *cuda.Stream, what string, launching bool) error {
	op := c.op(what)
	if !launching {
		if !c.closed.Load() {
			c.abandon(&Error{Op: op, Err: errSkipped})
		}
		return nil
	}
	if err := c.reentry(what); err != nil {
		return err
	}
	// An abort holds issuing and calls until the graph is gone, so this must not wait for either.
	if err := c.until(context.Background(), op, c.tryIssuing); err != nil {
		return err
	}
	defer func() { <-c.issuing }()
	c.prune()
	if err := c.until(context.Background(), op, func() (bool, error) { return c.calls.TryLock(), nil }); err != nil {
		return err
	}
	defer c.calls.Unlock()
	l, err := c.watch(s, true)
	if err != nil {
		return &Error{Op: op, Err: err}
	}
	l.add(what)
	return c.failure.Err()
}

// closeGraphs comes before an abort, which NCCL makes wait for every graph that uses the communicator.
func (c *comm) closeGraphs() {
	c.mu.Lock()
	graphs := c.graphs
	c.graphs = map[stream.Progress]func(){}
	c.mu.Unlock()
	for _, closeGraph := range graphs {
		closeGraph()
	}
}
