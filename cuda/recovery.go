package cuda

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

func outOfMemory(err error) *OutOfMemoryError {
	oom, _ := err.(*OutOfMemoryError) //nolint:errorlint // It comes straight from the allocator, and nil must cost nothing.
	return oom
}

// reclaim takes the result of a first try. While that is a lack of memory, it
// reclaims more and tries again. The collector cannot see device memory, so it may not have
// run for a long time. The caller holds the device, and no queue lock.
func (d *device) reclaim(ctx context.Context, err error, want finalizer.Info, attached bool, try func() error) error {
	if outOfMemory(err) == nil {
		return err
	}
	if want.Kind == kindPinned || want.Bytes <= d.totalMemory {
		err = d.reclaimUntil(ctx, err, try)
	}
	if oom := outOfMemory(err); oom != nil {
		d.explain(oom, want, attached)
	}
	return err
}

func (d *device) reclaimUntil(ctx context.Context, err error, try func() error) error {
	limited, cancel := context.WithTimeout(ctx, d.config.RecoveryTime)
	defer cancel()
	collect := func(ctx context.Context) error {
		// Somebody else's blocked finalizer must not use up all the time.
		ctx, cancel := context.WithTimeout(ctx, d.config.RecoveryTime/2)
		defer cancel()
		return finalizer.Collect(ctx)
	}
	steps := []func(context.Context) error{nil, collect, d.trimAll}
	for i := 0; outOfMemory(err) != nil && limited.Err() == nil; i++ {
		// This is read before the retry, so that memory freed in between still gets one.
		expected := d.expectsFrees()
		var failed error
		if i >= len(steps) {
			failed = pause(limited, time.Millisecond)
		} else if steps[i] != nil {
			failed = steps[i](limited)
		}
		if !errors.Is(failed, context.DeadlineExceeded) && !errors.Is(failed, context.Canceled) {
			d.inner.Record(failed)
		}
		_ = d.frees.Flush(limited)                  // The retry shows whether enough got done.
		if d.peers.gate.AwaitOpen(limited) != nil { // The trim is still in the driver.
			break
		}
		if err = try(); i >= len(steps) && !expected {
			break
		}
	}
	if outOfMemory(err) != nil && ctx.Err() != nil {
		return &TimeoutError{For: "memory to be reclaimed", Err: ctx.Err()}
	}
	return err
}

// expectsFrees reports whether unfinished work stands between closed buffers and
// the allocator.
func (d *device) expectsFrees() bool {
	st := d.frees.Stats()
	if st.Held+st.Pending > 0 {
		return true
	}
	if d.freedInOrder.Load() && d.inner.Stats().Unfinished > 0 {
		return true
	}
	return d.freedInOrder.Swap(false)
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

const mostUsages = 5

func (d *device) explain(e *OutOfMemoryError, want finalizer.Info, attached bool) {
	e.Bytes, e.Pinned = want.Bytes, want.Kind == kindPinned
	if !e.Pinned && !d.peers.gate.IsShut() {
		// The error says less if this fails, but it is still the one to return.
		d.inner.Record(d.cu.Bound(func() error {
			free, total, r := d.drv.MemGetInfo()
			if r == driver.Success {
				e.Free, e.Total = free, total
			}
			return d.cu.Check("cuMemGetInfo", r)
		}))
	}
	// Equal descriptions are counted first, since finding a line is slow.
	counts := map[finalizer.Info]int{}
	for _, info := range d.frees.Live() {
		if attached && info == want { // This is the one that is being allocated.
			attached = false
		} else if info.Kind == want.Kind && info.Bytes > 0 {
			counts[info]++
		}
	}
	bySite := map[string]Usage{}
	for info, n := range counts {
		site := info.Site()
		u := bySite[site]
		bySite[site] = Usage{Site: site, Label: max(u.Label, info.Label), Buffers: u.Buffers + n, Bytes: u.Bytes + int64(n)*info.Bytes}
	}
	e.Largest = slices.SortedFunc(maps.Values(bySite), func(a, b Usage) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Site, b.Site))
	})
	e.Largest = slices.Clone(e.Largest[:min(len(e.Largest), mostUsages)])
}
