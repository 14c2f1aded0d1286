package cuda

import (
	"context"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
)

// flush follows the wait of a synchronization point, and gives back that wait's error. It brings out what kernels
// have printed, and what the sanitizer has found. waited is the stream that was waited for, or nil for all.
func (d *device) flush(ctx context.Context, waited *queue, err error) error {
	prints := d.printStream.Load() != 0
	if !prints && d.sanitizer == nil {
		return err
	}
	if _, gaveUp := err.(*TimeoutError); gaveUp || ctx == nil || !d.root.Retain() { //nolint:errorlint // Only our own wait is meant.
		return err
	}
	defer d.root.Release()
	if d.sanitizer != nil {
		d.sanitizer.flush(ctx, waited)
	}
	if prints {
		d.syncPrintStream()
	}
	return err
}

// flush is the device's, for a stream that may be nil.
func (s *Stream) flush(ctx context.Context, err error) error {
	if !s.valid() {
		return err
	}
	return s.device().flush(ctx, s.own.queue, err)
}

// What kernels print stays in the driver until one of its own synchronizing calls, which our
// waits never make. Any stream will do for that, so a device whose modules may print keeps one
// that is always idle.

// expectPrinting needs the context bound, and the stall lane.
func (d *device) expectPrinting() error {
	if d.printStream.Load() != 0 {
		return nil
	}
	s, r := d.drv.StreamCreate()
	d.printStream.Store(uintptr(s))
	return d.cu.Check("cuStreamCreate", r)
}

func (d *device) syncPrintStream() {
	s := driver.Stream(d.printStream.Load())
	err := d.cu.Relaxed(func() error {
		return d.cu.OnStream(s, "cuStreamSynchronize", func() driver.Result { return d.drv.StreamSynchronize(s) })
	})
	if err != nil {
		d.inner.Record(report.Errorf("flush what kernels printed: %w", err))
	}
}

// endPrinting is part of the device's release.
func (d *device) endPrinting() error {
	s := driver.Stream(d.printStream.Load())
	if s == 0 {
		return nil
	}
	if d.syncPrintStream(); d.inner.Err() != nil {
		return nil //nolint:nilerr // The context of a dead device takes the stream with it.
	}
	return d.cu.InContext("cuStreamDestroy", func() driver.Result { return d.drv.StreamDestroy(s) })
}
