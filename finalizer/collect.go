package finalizer

import (
	"context"
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/gpusink/gpusink/internal/report"
)

// Collect runs the garbage collector and waits until the finalizers and
// cleanups that it found have run, which [runtime.GC] does not. Unreachable
// resources are then on their queues, and [Queue.Flush] waits for the rest.
// It fails only if ctx ends, as it will if some other package's finalizer blocks.
func Collect(ctx context.Context) error {
	if ctx == nil {
		return report.Errorf("wait for garbage collection: %w", errNilContext)
	}
	if _, _, counted := cleanupCounts(); !counted {
		return collectWithSentinels(ctx)
	}
	if err := collect(ctx); err != nil {
		return err
	}
	// The runtime offers counters, but nothing to wait on.
	const longest = 5 * time.Millisecond
	found, _, _ := cleanupCounts()
	for pause := 20 * time.Microsecond; ; pause = min(2*pause, longest) {
		// A later cleanup can overtake an earlier one, so prefer to see the
		// counters meet. In a program that keeps making garbage they may not.
		queued, run, _ := cleanupCounts()
		if run >= queued || run >= found && pause == longest {
			return nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return report.Errorf("wait for %d finalizers and cleanups: %w", queued-run, ctx.Err())
		}
	}
}

// collect is runtime.GC with a wait that can be given up.
func collect(ctx context.Context) error {
	done := make(chan struct{})
	go func() {
		runtime.GC()
		close(done)
	}()
	return receive(ctx, done)
}

func receive(ctx context.Context, ch <-chan struct{}) error {
	select {
	case <-ch:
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
		cleaned, finalized := make(chan struct{}), make(chan struct{})
		runtime.AddCleanup(new(*byte), func(ch chan struct{}) { close(ch) }, cleaned)
		runtime.SetFinalizer(new(*byte), func(**byte) { close(finalized) })
		if err := collect(ctx); err != nil {
			return err
		}
		for _, ch := range []chan struct{}{cleaned, finalized} {
			if err := receive(ctx, ch); err != nil {
				return err
			}
		}
		if quiet++; collected.Load() != before {
			quiet = 0
		}
	}
	return nil
}
