package cuda_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/stream"
)

// diary keeps a line for each event of a request.
type diary struct {
	mu    sync.Mutex
	lines []string
	last  stream.TraceEvent
}

func (d *diary) trace() cuda.DeviceOption {
	note := func(what string) func(context.Context, stream.TraceEvent) {
		return func(ctx context.Context, e stream.TraceEvent) {
			d.mu.Lock()
			defer d.mu.Unlock()
			if name := ctx.Value(requestKey{}); name != nil {
				d.lines, d.last = append(d.lines, fmt.Sprintf("%s: %s %s %s", name, what, e.Work.Op, e.Work.Name)), e
			}
		}
	}
	return cuda.Trace(stream.Trace{Queued: note("queued"), Ended: note("ended"), Failed: note("failed"), Poisoned: note("poisoned")})
}

// take waits for n lines, and forgets them.
func (d *diary) take(r *rig, n int) (lines []string, last stream.TraceEvent) {
	r.until("the trace has caught up", func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		if lines, last = d.lines, d.last; len(lines) >= n {
			d.lines = nil
		}
		return len(lines) >= n
	})
	return lines, last
}

func TestATraceHearsOfWorkWithItsContext(t *testing.T) {
	var d diary
	everywhere(t, func(r *rig) {
		ofStream, _ := request(r, "stream")
		ofHandle, cancel := request(r, "handle")
		e, s, before := r.embedder(), r.stream(cuda.Context(ofStream), cuda.Label("traced")), time.Now()
		s.Launch(r.kernel("noop"), one)
		site := line(-1)
		r.sync(s)
		lines, last := d.take(r, 2)
		assert.Equal(r, []string{"stream: queued kernel noop", "stream: ended kernel noop"}, lines)
		assert.Equal(r, `kernel "noop", launch 1 on stream "traced", from `+site, last.Work.String())
		assert.WithinRange(r, last.Time.Add(-last.Elapsed), before, last.Time)

		handle := s.WithContext(ofHandle)
		e.embed(handle, e.plain, e.ids(r.s, -1, 0), outputs(r.s).Out())
		is[*cuda.CheckError](r, s.Sync(r.ctx))
		handle.Callback(func(context.Context, error) error { return errors.New("no") })
		require.Error(r, s.Sync(r.ctx))
		cancel()
		handle.Launch(r.kernel("noop"), one)
		err := s.Sync(r.ctx)
		lines, last = d.take(r, 5)
		assert.Equal(r, []string{
			"handle: queued kernel embed", "handle: failed kernel embed", "handle: ended kernel embed",
			"handle: failed callback ", "handle: failed kernel noop",
		}, lines)
		assert.ErrorIs(r, err, last.Err)
	}, d.trace())
}

func TestATraceHearsOfAFaultWithTheSuspectsContext(t *testing.T) {
	var d diary
	everywhereFatal(t, func(r *rig) {
		ctx, _ := request(r, "guilty")
		r.fault(r.s.WithContext(ctx))
		is[*cuda.PoisonedError](r, r.s.Sync(r.ctx))
		lines, _ := d.take(r, 3)
		assert.Equal(r, []string{"guilty: queued kernel store", "guilty: poisoned kernel store", "guilty: ended kernel store"}, lines)
	}, d.trace())
}

func TestASlowTraceLosesCountedEventsAndDelaysNothing(t *testing.T) {
	everywhere(t, func(r *rig) {
		const launches = 4000
		var queued, failed int
		unblock := make(chan struct{})
		dev := r.device(0, cuda.Trace(stream.Trace{
			Queued: func(context.Context, stream.TraceEvent) { <-unblock; queued++ },
			Failed: func(context.Context, stream.TraceEvent) { failed++ },
		}))
		s := must(dev.NewStream())(r)
		for range launches {
			s.Run("nothing", func(cuda.Native) error { return nil })
		}
		s.Fail(errors.New("it failed"))
		require.Error(r, s.Sync(r.ctx))
		is[*cuda.TimeoutError](r, dev.Shutdown(soon(r)))
		close(unblock)
		require.NoError(r, dev.Shutdown(r.ctx))
		assert.Equal(r, []int{3072, 1}, []int{queued, failed})
		assert.EqualValues(r, launches-queued, dev.Stats().TraceDropped)
	})
}

func TestATraceMayPanicExitOrCallBackIn(t *testing.T) {
	everywhere(t, func(r *rig) {
		var dev *cuda.Device
		synced := make(chan error, 1)
		dev = r.device(0, cuda.Trace(stream.Trace{Queued: func(_ context.Context, e stream.TraceEvent) {
			switch e.Work.Name {
			case "panic":
				panic("in a hook")
			case "exit":
				runtime.Goexit()
			}
			synced <- dev.Shutdown(r.ctx)
		}}))
		s := must(dev.NewStream())(r)
		for _, name := range []string{"panic", "exit", "shut down"} {
			s.Run(name, func(cuda.Native) error { return nil })
		}
		err := <-synced
		assert.ErrorContains(r, err, "deferred: trace: panic: in a hook")
		assert.ErrorContains(r, err, "runtime.Goexit")
	})
}
