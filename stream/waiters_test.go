package stream_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

func TestEveryWaiterLearnsOfALateFailure(t *testing.T) {
	// Each queues work that writes x, and gives what makes it fail. Only the last lets the work end.
	causes := map[string]func(lane, *cell) (fail func()){
		"Fail": func(s lane, x *cell) func() {
			s.block(x.Out())
			return func() { s.Fail(errBoom) }
		},
		"a source": func(s lane, x *cell) func() {
			s.block(x.Out())
			_, err := s.Watch(stream.Source{Name: "link", Poll: func() error { return s.rig.call("link") }})
			require.NoError(s.rig.t, err)
			return func() { s.rig.on(fails, "link") }
		},
		"the backend": func(s lane, x *cell) func() {
			pass, open := s.rig.gate()
			s.doomed(stream.Failed(errBoom), pass, x.Out())
			return open
		},
	}
	for name, cause := range causes {
		t.Run(name, func(t *testing.T) {
			inBubbles(t, func(m mode) bool { return name != "the backend" || !m.sticky }, func(t *testing.T, r *rig) {
				s, x := r.lane("s"), r.cell("x")
				fail := cause(s, x)
				point := s.Point(nil, nil)
				waits := map[string]func() error{
					"Sync":        s.sync,
					"device Sync": func() error { return r.Sync(r.ctx) },
					"Read":        func() error { _, err := s.read(x); return err },
					"Wait":        func() error { return point.Wait(r.ctx) },
					"Access":      func() error { return x.Access(r.ctx, 0, 8, succeeds) },
				}
				if r.full {
					other, y := r.lane("other"), r.cell("y")
					other.copy(y, x)
					waits["Sync downstream"] = other.sync
					waits["Read downstream"] = func() error { _, err := other.read(y); return err }
				}
				results := map[string][]<-chan error{}
				for name, wait := range waits {
					results[name] = append(results[name], background(wait), background(wait))
				}
				synctest.Wait()
				fail()

				for name, both := range results {
					for _, result := range both {
						err := receive(r, result)
						assert.ErrorIs(t, err, errBoom, name)
						assert.False(t, stream.ResultOK(err), name)
					}
				}
				assert.LessOrEqual(t, r.Stats().Errors.Recorded, uint64(2), "once for each stream")
			})
		})
	}
}

func TestAWaiterIsNotToldOfWorkQueuedAfterIt(t *testing.T) {
	inBubbles(t, notSticky, func(t *testing.T, r *rig) {
		s := r.lane("s")
		open := s.block()
		point := s.Point(nil, nil)
		result := background(func() error { return point.Wait(r.ctx) })
		synctest.Wait()
		s.doomed(stream.Failed(errBoom), nothing)
		open()
		assert.NoError(t, receive(r, result))
		assert.ErrorIs(t, s.sync(), errBoom)
	})
}

func TestASyncAfterTheFailureWasDrainedStillWaitsForTheWork(t *testing.T) {
	everyModeInABubble(t, func(t *testing.T, r *rig) {
		s, x := r.lane("s"), r.cell("x")
		open := s.block(x.Out())
		first := background(s.sync)
		synctest.Wait()
		s.Fail(errBoom)
		require.ErrorIs(t, receive(r, first), errBoom)
		assert.ErrorIs(t, s.Sync(brief(t)), context.DeadlineExceeded)
		assert.EqualValues(t, 1, x.n.Load(), "the work still holds it")
		open()
		assert.NoError(t, s.sync())
	})
}

func TestEverySyncThatWaitsForAFailedCallbackLearnsOfIt(t *testing.T) {
	everyModeInABubble(t, func(t *testing.T, r *rig) {
		s := r.lane("s")
		pass, open := r.gate()
		s.then(func(context.Context, error) error { pass(); return errBoom })
		waits := []<-chan error{background(s.sync), background(s.sync), background(func() error { return r.Sync(r.ctx) })}
		time.Sleep(time.Second) // In a bubble this lets each get as far as the callback.
		open()
		for _, waited := range waits {
			assert.ErrorIs(t, receive(r, waited), errBoom)
		}
		assert.NoError(t, s.sync())
		assert.EqualValues(t, 1, r.Stats().Errors.Delivered)
	})
}

func TestAFailedCallbackHidesNoFailedWorkFromAWaiter(t *testing.T) {
	everyModeInABubble(t, func(t *testing.T, r *rig) {
		s := r.lane("s")
		pass, open := r.gate()
		s.then(func(context.Context, error) error { pass(); return errOther })
		s.block()
		waits := []<-chan error{background(s.sync), background(s.sync)}
		synctest.Wait()
		open()
		r.until(func() bool { return r.Stats().Callbacks == 0 }, "the callback has failed")
		s.Fail(errBoom)
		for _, waited := range waits {
			assert.ErrorIs(t, receive(r, waited), errBoom)
		}
	})
}

func TestACallbacksFailureThatOverflowsIsOnlyCounted(t *testing.T) {
	everyModeInABubble(t, func(t *testing.T, r *rig) {
		s := r.lane("s")
		for range 16 {
			s.refused()
		}
		pass, open := r.gate()
		s.then(func(context.Context, error) error { pass(); return errOther })
		waited := background(s.sync)
		time.Sleep(time.Second)
		open()
		assert.NotErrorIs(t, receive(r, waited), errOther)
		assert.EqualValues(t, 1, r.Stats().Errors.Dropped)
	})
}

func TestEveryDeviceSyncLearnsOfAClosedStreamsFailedCallback(t *testing.T) {
	everyModeInABubble(t, func(t *testing.T, r *rig) {
		s := r.lane("s")
		pass, open := r.gate()
		s.then(func(context.Context, error) error { pass(); return errBoom })
		require.NoError(t, s.Close())
		sync := func() error { return r.Sync(r.ctx) }
		waits := []<-chan error{background(sync), background(sync)}
		time.Sleep(time.Second)
		open()
		for _, waited := range waits {
			assert.ErrorIs(t, receive(r, waited), errBoom)
		}
	})
}

// What a stream's Sync has as Deferred is only news, so it cannot stand for the failure of the Sync's own work.
func TestAClosedStreamsEchoHidesNoFailedWorkFromAWaiter(t *testing.T) {
	inBubbles(t, notSticky, func(t *testing.T, r *rig) {
		s, other, x := r.lane("s"), r.lane("other"), r.cell("x")
		pass, open := r.gate()
		s.doomed(stream.Failed(errBoom), pass, x.Out())
		s.then(func(ctx context.Context, _ error) error {
			assert.ErrorIs(t, s.Sync(ctx), errBoom)
			other.launch("skipped", nothing, x.In())
			return other.Close()
		})
		waiting := background(s.sync)
		synctest.Wait()
		open()

		err := as[*stream.SyncError](t, receive(r, waiting))
		assert.Len(t, err.Deferred, 1)
		assert.ErrorIs(t, err.Result, errBoom)
	})
}
