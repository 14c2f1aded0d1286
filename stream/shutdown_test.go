package stream_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream"
)

func TestShutdownEndsWhileOthersGoOnCalling(t *testing.T) {
	calls := map[string]func(lane, *cell){
		"Submit":      func(s lane, x *cell) { s.launch("k", nothing, x.InOut()) },
		"Callback":    func(s lane, _ *cell) { s.then(func(context.Context, error) error { return errBoom }) },
		"Sync":        func(s lane, _ *cell) { _ = s.sync() },
		"device Sync": func(s lane, _ *cell) { _ = s.rig.Sync(s.rig.ctx) },
		"Read":        func(s lane, x *cell) { _, _ = s.read(x) },
		"Poll":        func(s lane, _ *cell) { _, _ = s.Poll() },
		"Point":       func(s lane, x *cell) { _ = s.Point(nil, nil, x.In()).Wait(s.rig.ctx) },
		"Access":      func(s lane, x *cell) { _ = x.Access(s.rig.ctx, 0, 8, succeeds) },
		"Record":      func(s lane, _ *cell) { s.rig.Record(errBoom) },
		"Fail": func(s lane, _ *cell) {
			_, _ = s.Watch(stream.Source{Poll: succeeds, Abort: func(error) error { return nil }})
			s.Fail(errBoom)
		},
	}
	for name, call := range calls {
		for kind, m := range map[string]mode{"exclusive": complete, "shared": {}} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				r := newRig(t, m, stream.Config{Handler: func(error) {}, Probe: succeeds})
				s, x := r.lane("s"), r.cell("x")
				var stop atomic.Bool
				var started, ended sync.WaitGroup
				for range 3 {
					started.Add(1)
					ended.Go(func() {
						call(s, x)
						for started.Done(); !stop.Load(); runtime.Gosched() {
							call(s, x)
						}
					})
				}
				started.Wait()
				assert.NotErrorIs(t, r.Shutdown(r.ctx), context.DeadlineExceeded)
				stop.Store(true)
				ended.Wait()
				assert.Zero(t, x.n.Load())
			})
		}
	}
}

func TestShutdownReturnsOnlyAfterEveryCallback(t *testing.T) {
	// Each has queue called, before the shutdown or during it.
	cases := map[string]func(h *host, queue func()){
		"behind work": func(h *host, queue func()) { h.s.launch("slow", func() { time.Sleep(time.Millisecond) }); queue() },
		"behind failed work": func(h *host, queue func()) {
			h.s.launch("slow", func() { time.Sleep(time.Millisecond) })
			queue()
			h.s.Fail(errBoom)
		},
		"then closed":        func(h *host, queue func()) { queue(); assert.NoError(h.t, h.s.Close()) },
		"on a closed stream": func(h *host, queue func()) { assert.NoError(h.t, h.s.Close()); queue() },
		"on a dead device":   func(h *host, queue func()) { h.Record(errFault); queue() },
		"by the last release": func(h *host, queue func()) {
			_, err := finalizer.Attach(h.frees, h, 0, func(int) error { queue(); return nil }, finalizer.Options{})
			require.NoError(h.t, err)
		},
	}
	for place := range places {
		cases["by a "+place] = func(h *host, queue func()) {
			h.run(place, once(func() error { time.Sleep(time.Millisecond); queue(); return nil }))
		}
	}
	for name, arrange := range cases {
		inOneBubble(t, name, func(t *testing.T) {
			h := newHost(t, name == "by a handler")
			var ran atomic.Int32
			arrange(h, func() {
				h.s.then(func(context.Context, error) error {
					time.Sleep(time.Second)
					h.s.then(func(context.Context, error) error { time.Sleep(time.Second); ran.Add(1); return nil })
					return nil
				})
			})
			assert.NotErrorIs(t, h.Shutdown(h.ctx), context.DeadlineExceeded)
			assert.EqualValues(t, 1, ran.Load())
		})
	}
}

func TestShutdownGivesUpOnAnEndlessChainOfCallbacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, complete, stream.Config{})
		s := r.lane("s")
		var stop atomic.Bool
		var again func(context.Context, error) error
		again = func(context.Context, error) error {
			if time.Sleep(time.Microsecond); !stop.Load() {
				s.then(again)
			}
			return nil
		}
		s.then(again)
		err := r.Shutdown(r.ctx)
		stop.Store(true)
		assert.ErrorContains(t, err, "its callbacks go on queuing callbacks")
	})
}

func TestShutdownWaitsForTheTraceOfItsLastCallbacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard error
		r := newRig(t, complete, stream.Config{Trace: stream.Trace{Failed: func(_ context.Context, e stream.TraceEvent) {
			time.Sleep(time.Second) // The hook is slow, on the bubble's clock.
			heard = e.Err
		}}})
		s, frees, owner := r.lane("s"), finalizer.NewQueue(r.Device, finalizer.QueueOptions{}), new([64]byte)
		r.Manage(frees)
		_, err := finalizer.Attach(frees, owner, s, func(s lane) error {
			s.then(func(context.Context, error) error { time.Sleep(time.Second); return errBoom })
			return nil
		}, finalizer.Options{})
		require.NoError(t, err)
		assert.ErrorIs(t, r.Shutdown(r.ctx), errBoom)
		assert.ErrorIs(t, heard, errBoom)
		runtime.KeepAlive(owner)
	})
}

// A closed stream is forgotten until it gets a callback, so it is in no list when the shutdown begins.
func TestShutdownWaitsForAClosedStreamsCallbackThatCallsBackIntoItsCaller(t *testing.T) {
	for name, call := range map[string]func(context.Context, *rig) error{
		"itself": func(_ context.Context, a *rig) error { return a.Shutdown(a.ctx) },
		"through its context": func(ctx context.Context, a *rig) error {
			return receive(a, background(func() error { return a.Shutdown(ctx) }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b, shut := newRig(t, complete, stream.Config{}), make(chan error, 1)
			a := newRig(t, complete, stream.Config{Handler: func(error) { shut <- b.Shutdown(b.ctx) }})
			s, frees, owner := b.lane("s"), finalizer.NewQueue(b.Device, finalizer.QueueOptions{}), new(cell)
			require.NoError(t, errors.Join(s.Close(), b.Sync(b.ctx)))
			b.Manage(frees)
			inner := make(chan error, 1)
			_, err := finalizer.Attach(frees, owner, 0, func(int) error {
				done := make(chan struct{})
				s.then(func(ctx context.Context, _ error) error { defer close(done); inner <- call(ctx, a); return nil })
				<-done
				return nil
			}, finalizer.Options{})
			require.NoError(t, err)

			a.Record(errBoom)
			assert.ErrorAs(t, receive(a, inner), new(*stream.MisuseError))
			assert.NotErrorIs(t, receive(a, shut), context.DeadlineExceeded)
			runtime.KeepAlive(owner)
		})
	}
}

// Its barriers do not wait on a dead device, so only the teardown does.
func TestShutdownNamesTheWorkThatADeadDeviceStillRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, q := newRigAsGiven(t, basic, stream.Config{}), new(metered)
		r.lane("idle")
		s, err := r.NewStream(q, stream.Options{Label: "busy", Exclusive: true})
		require.NoError(t, err)
		s.Submit(&stream.Work{Name: "slow"}, succeeds)
		r.Record(errFault)

		err = r.Shutdown(brief(t))
		assert.ErrorIs(t, err, errFault)
		timeout := as[*stream.TimeoutError](t, err)
		assert.Equal(t, `stream "busy"`, timeout.For)
		assert.Equal(t, "slow", timeout.Running.Name)

		q.reached.Store(1)
		assert.Equal(t, r.Err(), as[*stream.SyncError](t, r.Shutdown(r.ctx)).Result)
		assert.Zero(t, r.Stats().Abandoned)
	})
}
