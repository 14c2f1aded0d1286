package cuda

import (
	"context"
	"sync"
	"time"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/wait"
)

// A user's release may wait for the whole device, as cublasDestroy does, and that ruins any capture
// on the context. This file keeps the two apart. A release that Close has asked for is never put off,
// since its caller may go on to free what the release needs.

// releasePatience bounds a capture's wait for running releases, one of which may be waiting for its caller.
const releasePatience = time.Second

// foreignReleases are users' release functions on one context.
type foreignReleases struct {
	mu      sync.Mutex // mu guards the rest, and each change of peers.captures.
	running int
	ended   wait.Cond
	putOff  []*putOff
}

// putOff is a release that waits for the end of the captures. It is a resource of its own, so that
// neither a queue nor a Sync waits for a capture, and a Shutdown still finds it.
type putOff struct{ resource *finalizer.Resource }

// beginCapture must be matched by a call of endCapture.
func (p *peers) beginCapture(ctx context.Context) {
	f := &p.releases
	ctx, cancel := context.WithTimeout(ctx, releasePatience)
	defer cancel()
	f.mu.Lock()
	defer f.mu.Unlock()
	p.captures.Add(1)
	for f.running > 0 && f.ended.Wait(ctx, &f.mu) == nil {
	}
}

func (p *peers) endCapture() {
	f := &p.releases
	f.mu.Lock()
	defer f.mu.Unlock()
	if p.captures.Add(-1) > 0 {
		return
	}
	for _, later := range f.putOff {
		if r := later.resource; r.Retain() { // The hold leaves the release to the queue's worker.
			_ = r.Close()
			r.Release()
		}
	}
	f.putOff = nil
}

// endForeign runs a user's release now, or once no capture is open.
func (l *releaser) endForeign() error {
	d, f := l.dev, &l.dev.peers.releases
	f.mu.Lock()
	if d.peers.captures.Load() > 0 && !l.closed.Load() && d.inner.Usable() == nil {
		later := new(putOff)
		var refused error
		if later.resource, refused = finalizer.Attach(d.foreign, later, l, (*releaser).endForeign, *l.foreign); refused == nil {
			f.putOff = append(f.putOff, later)
			f.mu.Unlock()
			return nil
		}
	}
	f.running++
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.running--
		f.ended.Broadcast()
	}()
	return l.run()
}
