package cuda

import (
	"context"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
)

// sanitizer is what a device keeps under compute-sanitizer, and is nil otherwise. That tool prints a
// kernel's reports when a query or a synchronize finds the kernel's own stream empty. Our waits ask events, which will not do.
type sanitizer struct {
	dev  *device
	lane lane

	mu       sync.Mutex
	borrowed map[*queue]bool // Every open stream is listed.
}

// sanitizerPatience is how long a flush waits behind other work, which may be waiting for our caller.
const sanitizerPatience = time.Second

func newSanitizer(d *device) *sanitizer {
	if os.Getenv("NV_SANITIZER_INJECTION_PORT_BASE") == "" || d.drv.Info().Simulated {
		return nil
	}
	return &sanitizer{dev: d, lane: newLane(), borrowed: map[*queue]bool{}}
}

func (z *sanitizer) add(q *queue, borrowed bool) {
	if z != nil {
		z.mu.Lock()
		defer z.mu.Unlock()
		z.borrowed[q] = borrowed
	}
}

// remove comes before a stream is destroyed or given back, when its work has ended.
func (z *sanitizer) remove(q *queue) {
	if z == nil {
		return
	}
	z.query(q)
	q.frees.Foreign.Lock() // No query is in progress once we have this.
	defer q.frees.Foreign.Unlock()
	z.mu.Lock()
	defer z.mu.Unlock()
	delete(z.borrowed, q)
}

// flush queries the streams, since the work that was waited for may have followed work on any. It leaves
// a borrowed one to its owner, unless that is the one that was waited for, or waited is nil for the whole device.
//
// Under the sanitizer a query can wait for other streams' kernels, so they are made aside.
func (z *sanitizer) flush(ctx context.Context, waited *queue) {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	go func() {
		for tick := time.Tick(sanitizerPatience); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
				if !z.dev.peers.idle() { // Otherwise it is only slow to print.
					giveUp()
				}
			}
		}
	}()
	_ = z.dev.aside(ctx, z.lane, "", func() error { // The wait itself is over, and its result stands.
		z.mu.Lock()
		streams := maps.Clone(z.borrowed)
		z.mu.Unlock()
		for q, borrowed := range streams {
			if !borrowed || waited == nil || q == waited {
				z.query(q)
			}
		}
		return nil
	}, func(error) {})
}

// query passes over a stream that is or may be capturing, since it would ruin the capture.
func (z *sanitizer) query(q *queue) {
	if !q.frees.Foreign.TryRLock() {
		return
	}
	defer q.frees.Foreign.RUnlock()
	z.mu.Lock()
	_, open := z.borrowed[q]
	z.mu.Unlock()
	d := z.dev
	if !open || d.inner.Err() != nil {
		return
	}
	err := d.cu.Bound(func() error {
		if status, r := d.drv.StreamIsCapturing(q.handle); r != driver.Success || status != driver.NotCapturing {
			return nil
		}
		_, err := d.cu.Idle(q.handle)
		return err
	})
	if err != nil {
		d.inner.Record(report.Errorf("flush the sanitizer's reports: %w", err))
	}
}
