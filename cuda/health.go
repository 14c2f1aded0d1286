package cuda

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

// Err returns the device's [*PoisonedError], or nil. It consumes nothing and makes
// no driver call. While work is in flight, a fault shows here within milliseconds
// of the driver reporting it; on an idle device, use [Device.Probe].
func (dev *Device) Err() error {
	if !dev.valid() {
		return isNil("device")
	}
	return dev.d.inner.Err()
}

// Poisoned returns a channel that is closed when the device is poisoned.
func (dev *Device) Poisoned() <-chan struct{} { return dev.known().inner.Poisoned() }

// Record takes a failure with no owner from the caller's own cleanup code. It makes
// a Device a sink.Recorder, for a finalizer.Queue of the caller's.
func (dev *Device) Record(err error) { dev.known().inner.Record(err) }

// Probe has the GPU write a few bytes, on a stream of its own, and checks them. It
// finds a fault that other code caused, or a device that no longer answers, and
// consumes no other failure. It keeps its deadline even if the driver blocks.
func (dev *Device) Probe(ctx context.Context) error {
	c := dev.call("probe the device", settings{})
	if ctx == nil {
		return c.fail(isNil("context"))
	}
	var result error // It is read only if the probe was not abandoned.
	if err := dev.holding(c, func(d *device) error {
		return d.aside(ctx, d.probeLane, "the device to answer", func() error {
			result = dev.probe(ctx, c)
			return nil
		}, func(error) {
			if !errors.Is(result, ctx.Err()) && !errors.As(result, new(*ClosedError)) {
				d.inner.Record(result)
			}
		})
	}); err != nil {
		return err
	}
	return result
}

func (dev *Device) probe(ctx context.Context, c call) error {
	s, err := dev.newStream(c, settings{label: "probe"}, nil)
	if err != nil {
		return err
	}
	defer func() { dev.Record(s.Close()) }()
	word, err := allocPinned[uint32](ctx, dev, c, 1, "probe")
	if err != nil {
		return err
	}
	defer func() { dev.Record(word.Close()) }()

	const pattern = 0x600DF00D
	var refused error // It is returned here, so it must not also go to the sink.
	s.own.inner.Submit(&stream.Work{Kind: stream.Copy, Op: "probe", PC: c.pc}, func() error {
		refused = s.own.queue.memset(word.region.ptr(), pattern, raw.Size[uint32](), 1)
		return nil
	}, word.region.use(overwrites))
	if refused != nil {
		return c.fail(dev.d.inner.Check(refused))
	}
	return c.fail(word.Access(ctx, func(got []uint32) error {
		if got[0] != pattern {
			return report.Errorf("the device wrote %#x, not %#x", got[0], pattern)
		}
		return nil
	}))
}

// Stats is a snapshot of a device's counters.
type Stats struct {
	// Every failure that had no caller is Recorded, and later Delivered, unless its
	// sink was full and it was Dropped.
	Recorded, Delivered, Dropped uint64
	// Canceled counts the Recorded failures that were only work skipped after a context ended.
	Canceled uint64
	// TraceDropped counts the events that the [Trace] was too slow for.
	TraceDropped uint64

	Live            int // Live counts the resources that are not yet released.
	Leaked          int // Leaked counts those whose release failed or was impossible.
	PendingReleases int // PendingReleases counts the live ones that are closed or collected.
	Unfinished      int // Unfinished counts the pieces of work not yet seen to end.
	Callbacks       int // Callbacks counts the callbacks that are queued or running.

	// Oldest describes the work that has been first in its stream for longest, and OldestAge says
	// for how long. One slow kernel can stall other streams while Probe finds nothing wrong. With
	// blame off, Oldest names only the stream. Its
	// age is then that of up to 32 launches together. An idle device has neither.
	Oldest    string
	OldestAge time.Duration

	DeviceBytes     int64 // Live buffers hold this much.
	PeakDeviceBytes int64 // PeakDeviceBytes is the most that DeviceBytes has been.
	PinnedBytes     int64 // Live pinned memory and staging hold this much.
	CachedBytes     int64 // So much pinned memory is kept for reuse.
}

// Stats reads the counters. It consumes nothing and makes no driver call.
func (dev *Device) Stats() Stats {
	if !dev.valid() {
		return Stats{}
	}
	d := dev.d
	inner := d.inner.Stats()
	st := Stats{
		Recorded: inner.Errors.Recorded, Delivered: inner.Errors.Delivered, Dropped: inner.Errors.Dropped,
		Leaked: int(d.cu.Leaked.Load()) + inner.Abandoned, Unfinished: inner.Unfinished, Callbacks: inner.Callbacks,
		Canceled: inner.Canceled, TraceDropped: inner.TraceDropped, Oldest: inner.Oldest, OldestAge: inner.OldestAge,
		DeviceBytes: d.caches.Device.Live(), PeakDeviceBytes: d.caches.Device.Peak(),
	}
	st.PinnedBytes, st.CachedBytes = d.caches.Pinned.Usage()
	for _, q := range []*finalizer.Queue{d.frees, d.foreign, d.graphs} {
		qs := q.Stats()
		st.Live += qs.Live
		st.Leaked += qs.Leaked
		st.PendingReleases += qs.Held + qs.Pending
	}
	// A borrowed stream's loan is closed from the start, and held for as long as the stream is open.
	st.PendingReleases = max(0, st.PendingReleases-int(d.openLoans.Load()))
	return st
}

// Live describes the resources that are not yet released, for finding a leak.
func (dev *Device) Live() []finalizer.Info {
	if !dev.valid() {
		return nil
	}
	return slices.Concat(dev.d.frees.Live(), dev.d.foreign.Live(), dev.d.graphs.Live())
}
