package finalizer

import (
	"context"
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
)

// Collect runs the garbage collector and waits until the finalizers and
// cleanups that it found have run, which [runtime.GC] does not. Unreachable
// resources are then on their queues, and [Queue.Flush] waits for the rest.
// It fails only if ctx ends, as it will if some other package's finalizer blocks.
func Collect(ctx context.Context) error {
	if ctx == nil {
		return report.Errorf("wait for garbage collection: %w", errNilContext)
	}
	defer rt.RunCleanups()
	if _, _, counted := cleanupCounts(); !counted {
		return collectWithSentinels(ctx)
	}
	if err := collect(ctx); err != nil {
		return err
	}
	found, _, _ := cleanupCounts()
	return until(ctx, func(patient bool) bool {
		// A later cleanup can overtake an earlier one, so prefer to see the
		// counters meet. In a program that keeps making garbage they may not.
		queued, run, _ := cleanupCounts()
		return run >= queued || run >= found && !patient
	})
}

// until polls, since the runtime offers nothing to wait on. patient is true for the
// first few milliseconds.
func until(ctx context.Context, done func(patient bool) bool) error {
	const longest, yieldTakes = 5 * time.Millisecond, 250 * time.Nanosecond
	for pause := 20 * time.Microsecond; !done(pause < longest); pause = min(2*pause, longest) {
		// A synctest bubble's clock would race ahead of the runtime's goroutines.
		for n := pause / yieldTakes; n > 0 && rt.InBubble(); n-- {
			runtime.Gosched()
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return report.Errorf("wait for finalizers and cleanups: %w", ctx.Err())
		}
	}
	return nil
}

// collect is runtime.GC with a wait that can be given up.
func collect(ctx context.Context) error {
	done := make(chan struct{})
	go func() {
		runtime.GC()
		close(done)
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return report.Errorf("wait for garbage collection: %w", ctx.Err())
	}
}

// cleanupCounts reports counted as false before Go 1.26.
func cleanupCounts() (queued, run uint64, counted bool) {
	s := []metrics.Sample{
		{Name: "/gc/cleanups/executed:cleanups"}, {Name: "/gc/finalizers/executed:finalizers"},
		{Name: "/gc/cleanups/queued:cleanups"}, {Name: "/gc/finalizers/queued:finalizers"},
	}
	metrics.Read(s)
	for i := range s {
		if s[i].Value.Kind() != metrics.KindUint64 {
			return 0, 0, false
		}
	}
	return s[2].Value.Uint64() + s[3].Value.Uint64(), s[0].Value.Uint64() + s[1].Value.Uint64(), true
}

// collectWithSentinels drops objects of its own and waits for their cleanups.
// These have no order, so it goes on until two rounds in a row saw none of ours.
func collectWithSentinels(ctx context.Context) error {
	const mostRounds = 16
	for round, quiet := 0, 0; quiet < 2 && round < mostRounds; round++ {
		before := collected.Load()
		ran := new(atomic.Int32)
		runtime.AddCleanup(new(*byte), func(ran *atomic.Int32) { ran.Add(1) }, ran)
		runtime.SetFinalizer(new(*byte), func(**byte) { ran.Add(1) })
		if err := collect(ctx); err != nil {
			return err
		}
		if err := until(ctx, func(bool) bool { return ran.Load() == 2 }); err != nil {
			return err
		}
		rt.RunCleanups()
		if quiet++; collected.Load() != before {
			quiet = 0
		}
	}
	return nil
}
