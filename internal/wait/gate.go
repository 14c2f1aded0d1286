package wait

import (
	"context"
	"sync"
	"sync/atomic"
)

// Gate keeps calls out of a driver while another call stalls it, so that they wait where a
// context can end the wait. The zero value is open, and so is a nil Gate, for good.
type Gate struct {
	// A call counts itself before it reads shut, and Shut sets shut before it reads the count.
	// So either the call stays out, or Shut waits for it.
	shut, inside atomic.Int32

	mu      sync.Mutex
	changed Cond // changed is broadcast when the gate opens, and when the last call leaves a shut gate.
}

// IsShut reports whether a call would have to wait.
func (g *Gate) IsShut() bool { return g != nil && g.shut.Load() > 0 }

// TryEnter reports whether the gate is open. If so, Shut waits until Leave is called.
func (g *Gate) TryEnter() bool {
	if g == nil {
		return true
	}
	g.inside.Add(1)
	if g.IsShut() {
		g.Leave()
		return false
	}
	return true
}

// Enter is TryEnter that waits for the gate to open. It fails only if ctx ends first.
func (g *Gate) Enter(ctx context.Context) error {
	for !g.TryEnter() {
		if err := g.AwaitOpen(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Leave ends one entry.
func (g *Gate) Leave() {
	if g != nil && g.inside.Add(-1) == 0 && g.IsShut() {
		g.broadcast()
	}
}

// AwaitOpen waits until the gate is open, or ctx ends.
func (g *Gate) AwaitOpen(ctx context.Context) error { return g.awaitZero(ctx, &g.shut) }

// Shut calls fn once every call has left, and lets none in until fn has returned.
func (g *Gate) Shut(fn func()) {
	g.shut.Add(1)
	defer g.broadcast()
	defer g.shut.Add(-1)
	_ = g.awaitZero(context.Background(), &g.inside) // That context never ends.
	fn()
}

func (g *Gate) awaitZero(ctx context.Context, count *atomic.Int32) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for count.Load() > 0 {
		if err := g.changed.Wait(ctx, &g.mu); err != nil {
			return err
		}
	}
	return nil
}

func (g *Gate) broadcast() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.changed.Broadcast()
}
