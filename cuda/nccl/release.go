package nccl

import (
	"context"
	"runtime"
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
)

// flushTime bounds the wait for a sound communicator's last sends when it is released.
const flushTime = 5 * time.Second

// idleEvery is how often a collected communicator looks whether the device has gone idle.
const idleEvery = 10 * time.Millisecond

// putOff keeps a collected communicator until the device is idle or shuts down. Destroying it frees
// device memory, which would stall every launch until the running kernels had ended.
func (c *comm) putOff() bool {
	busy := func() bool { return c.dev.Err() == nil && c.dev.Stats().Unfinished > 0 }
	if c.closed.Swap(true) || c.loan != nil || c.failure.Err() != nil || !busy() {
		return false
	}
	kept, err := c.dev.Attach(c.release, cuda.Label(c.name))
	if err != nil { // The device is shutting down.
		return false
	}
	go func() {
		for busy() {
			select {
			case <-time.After(idleEvery):
			case <-c.releasing:
				return
			}
		}
		c.closeAside(kept)
	}()
	return true
}

// closeAside is for a goroutine that nobody waits for. A Sync or a Shutdown waits only until the release ends,
// so the release records its own failure. What comes back here after that would be too late for them.
func (c *comm) closeAside(h *cuda.Handle) {
	c.closer.Store(rt.Goroutine())
	if err := h.Close(); c.closer.Swap(0) != 0 {
		c.dev.Record(err)
	}
}

// release runs once no collective is unfinished.
func (c *comm) release() (err error) {
	if c.putOff() {
		return nil
	}
	close(c.releasing)
	defer func() {
		if err != nil && c.closer.CompareAndSwap(rt.Goroutine(), 0) {
			c.dev.Record(err)
		}
	}()
	c.unwatch(func(*lane) bool { return true })
	if c.loan != nil && c.loan.done != nil {
		defer func() {
			if failure := c.callOwner(func() error { c.loan.done(); return nil }); failure != nil {
				err = report.Join(append(report.Split(err), &Error{Op: c.op("end the loan"), Err: failure}))
			}
		}()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	c.issuing <- struct{}{}
	defer func() { <-c.issuing }()
	// Only Destroy lets the last sends reach the peers, but it waits for ever on a
	// communicator that is not sound.
	if c.failure.Err() != nil || c.dev.Err() != nil || c.loan == nil && !c.flush() {
		return c.abortIssuing()
	}
	c.calls.Lock()
	defer c.calls.Unlock()
	handle := c.handle
	if c.handle = 0; handle == 0 || c.loan != nil {
		return nil
	}
	if r := c.lib.destroy(handle); r.failed() {
		return coded(c.lib, c.op("destroy"), r)
	}
	return nil
}

// flush reports no error: this rank's results are all good, whatever became of the peers.
func (c *comm) flush() bool {
	ctx, cancel := context.WithTimeout(context.Background(), min(c.limit, flushTime))
	defer cancel()
	c.calls.Lock()
	if c.handle == 0 {
		c.calls.Unlock()
		return false
	}
	r := c.lib.finalize(c.handle)
	c.calls.Unlock()
	return c.await(ctx, c.op("finalize"), r) == nil
}
