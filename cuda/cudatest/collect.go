package cudatest

import (
	"context"
	"errors"
	"runtime"
	"slices"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/testkit"
)

// Collect runs the garbage collector and waits until what it found has been released.
// Those resources are then no leak. It drains nothing: the failure of a release comes
// from the next synchronization point.
//
// A resource that unfinished work is using is waited for, unless a stream is held. Then
// it stays live, and needs another Collect after the hold. A closed handle that a graph names
// is waited for too, so close the graph first.
func (r *Rig) Collect() {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := r.collect(ctx); err != nil {
		r.t.Fatalf("cudatest: collect: %v", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.dropped)
}

// collect goes round until nothing more goes, since a release can let go of a resource.
func (r *Rig) collect(ctx context.Context) error {
	for {
		before := r.countLive()
		if err := finalizer.Collect(ctx); err != nil {
			return err
		}
		for _, dev := range r.Devices {
			if err := r.awaitReleases(ctx, dev); err != nil {
				return err
			}
		}
		if after := r.countLive(); after == 0 || after >= before {
			return nil
		}
	}
}

func (r *Rig) countLive() (n int) {
	for _, dev := range r.Devices {
		n += dev.Stats().Live
	}
	return n
}

const sentinelLabel = "cudatest sentinel"

func (r *Rig) awaitReleases(ctx context.Context, dev *cuda.Device) error {
	settled := func() bool { return dev.Stats().PendingReleases == 0 }
	if settled() || !r.gates.anyShut() {
		return testkit.Until(ctx, settled)
	}
	// Some releases may be behind the hold. The others run in the order of their queue,
	// so they are over once a sentinel that was collected after them has gone.
	dropSentinels(ctx, dev)
	if err := finalizer.Collect(ctx); err != nil {
		return err
	}
	return testkit.Until(ctx, func() bool {
		return !slices.ContainsFunc(dev.Live(), func(i finalizer.Info) bool { return i.Label == sentinelLabel })
	})
}

// dropSentinels makes one for each of the device's release queues.
func dropSentinels(ctx context.Context, dev *cuda.Device) {
	buffer, failed := cuda.Alloc[byte](ctx, dev, 0, cuda.Label(sentinelLabel))
	handle, err := dev.Attach(func() error { return nil }, cuda.Label(sentinelLabel))
	if err = errors.Join(failed, err); !errors.As(err, new(*cuda.ClosedError)) {
		dev.Record(err)
	}
	runtime.KeepAlive(buffer)
	runtime.KeepAlive(handle)
}
