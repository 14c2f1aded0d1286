package stream_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

func TestAFailedSubmitNamesItsLine(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	s := r.lane("decode")
	_, _, line, _ := runtime.Caller(0)
	s.Submit(&stream.Work{Kind: stream.Kernel, Op: "kernel", Name: "gather", Label: "layer 3"}, fails)
	assert.EqualError(t, s.sync(),
		fmt.Sprintf(`kernel "gather" ["layer 3"], launch 1 on stream "decode", from stream/submit_test.go:%d: boom`, line+1))
}

func TestAnIssueFunctionMayPanicExitOrBeNil(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s := r.lane("s")
		for want, issue := range map[string]func() error{
			"panic: boom": panics, "Goexit": func() error { runtime.Goexit(); return nil }, "function is nil": nil,
		} {
			x := r.cell("x")
			var wg sync.WaitGroup
			wg.Go(func() { s.Submit(nil, issue, x.Out()) })
			wg.Wait()
			assert.ErrorContains(t, s.sync(), want)
			assert.ErrorContains(t, x.Access(r.ctx, 0, 8, succeeds), want)
			assert.Zero(t, x.n.Load())
		}
	})
}

func TestMistakenUsesAreRefusedAndMarkTheOutputs(t *testing.T) {
	r, elsewhere := newRig(t, basic, stream.Config{}), newRig(t, basic, stream.Config{Name: "gpu 1"})
	s, closed, good := r.lane("s"), r.cell("closed"), r.cell("good")
	closed.closed.Store(true)
	for want, use := range map[string]stream.Use{
		"the data is nil":           (*stream.Data)(nil).In(),
		"not made by a device":      new(stream.Data).Out(),
		"range is outside":          good.In().Range(4, 5),
		`outside buffer "good"`:     good.In().Range(-1, 1),
		"another device (gpu 1)":    elsewhere.cell("far").InOut(),
		`buffer "closed" is closed`: closed.In(),
		"that it holds is closed":   stream.Hold(&closed.holds),
	} {
		out := r.cell("out")
		s.Submit(nil, func() error { t.Error("issued:", want); return nil }, stream.Use{}, good.In(), out.Out(), use)
		assert.ErrorContains(t, s.sync(), want)
		assert.ErrorContains(t, out.Access(r.ctx, 0, 8, succeeds), want)
		assert.NoError(t, good.Access(r.ctx, 0, 8, succeeds))
		assert.Zero(t, good.n.Load()+out.n.Load())
	}
}

func TestAFullStreamWaitsForRoomOrItsContext(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		patient, hasty, x := r.lane("patient"), r.laneWith(stream.Options{Context: ctx}), r.cell("x")
		open := patient.block()
		hasty.block()
		ran := 0
		flood := func(s lane, kernel func(), uses ...stream.Use) <-chan error {
			return background(func() error {
				for range 300 {
					s.launch("k", kernel, uses...)
				}
				return nil
			})
		}
		first, second := flood(patient, func() { ran++ }), flood(hasty, nothing, x.InOut())
		r.until(func() bool { return r.Stats().Unfinished == 512 }, "both full")
		cancel()
		require.NoError(t, receive(r, second))
		assert.Equal(t, 512, r.Stats().Unfinished)
		open()
		require.NoError(t, receive(r, first))
		require.NoError(t, patient.sync())
		assert.Equal(t, 300, ran)
		r.gates[1]()
		err := hasty.sync()
		assert.ErrorIs(t, err, context.Canceled)
		assert.Len(t, as[*stream.SyncError](t, err).Work, 1, "one cause is reported once")
		assert.ErrorIs(t, x.Access(r.ctx, 0, 8, succeeds), context.Canceled)
	})
}

func TestACallThatUsesItsOwnStreamIsRefused(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		s, other, x := r.lane("s"), r.lane("other"), r.cell("x")
		s.Submit(nil, func() error {
			s.launch("inner", nothing)
			other.launch("dependent", nothing, x.In())
			assert.ErrorContains(t, x.Access(r.ctx, 0, 8, succeeds), "would wait for itself")
			assert.ErrorContains(t, r.Shutdown(r.ctx), "would wait for itself")
			return nil
		}, x.Out())
		assert.ErrorContains(t, s.sync(), "would wait for itself")
		assert.ErrorContains(t, other.sync(), "would wait for itself")
	})
}

func TestCallsThatUseEachOthersStreamsDoNotDeadlock(t *testing.T) {
	r := newRig(t, basic, stream.Config{})
	a, b := r.laneWith(stream.Options{Context: r.ctx}), r.laneWith(stream.Options{Context: r.ctx})
	var inside, done sync.WaitGroup
	inside.Add(2)
	for _, pair := range [][2]lane{{a, b}, {b, a}} {
		done.Go(func() {
			pair[0].Submit(nil, func() error {
				inside.Done()
				inside.Wait()
				pair[1].launch("inner", nothing)
				return nil
			})
		})
	}
	done.Wait()
	require.NoError(t, r.ctx.Err(), "only the streams' context ended the wait")
	assert.ErrorContains(t, r.Sync(r.ctx), "would wait for itself")
}

func TestStreamsThatShareDataTakeTurns(t *testing.T) {
	everyMode(t, func(t *testing.T, r *rig) {
		const streams, each = 4, 40
		x, y := r.cell("x"), r.cell("y")
		var wg sync.WaitGroup
		for range streams {
			s := r.lane("")
			wg.Go(func() {
				for i := range each {
					s.launch("x", func() { x.value++ }, x.InOut())
					s.launch("y", func() { y.value += min(x.value, 1) }, x.In(), y.InOut())
					if i%8 == 0 {
						_, err := s.read(y)
						assert.NoError(t, err)
					}
				}
				assert.NoError(t, s.Close())
			})
		}
		wg.Wait()
		require.NoError(t, r.Sync(r.ctx))
		assert.Equal(t, []int{streams * each, streams * each}, []int{x.value, y.value})
		assert.Zero(t, x.n.Load()+y.n.Load())
	})
}

func TestAdmitRefusesWorkAndFences(t *testing.T) {
	r := newRig(t, mode{full: true}, stream.Config{})
	s := r.lane("s")
	r.on(fails, "Admit")
	s.launch("k", nothing)
	err := as[*stream.SyncError](t, s.sync())
	assert.ErrorIs(t, err.Result, errBoom)
	assert.Len(t, err.Work, 1)
	assert.Zero(t, s.queue.end()+r.count("Place"))
	r.on(nil, "Admit")
	assert.NoError(t, s.sync())
}

func TestAdmitIsAskedBeforeAFree(t *testing.T) {
	r := newRig(t, complete, stream.Config{})
	s, x := r.lane("s"), r.cell("x")
	s.block(x.Out())
	r.on(fails, "Admit")
	called := false
	_ = x.Free(func(stream.Backend) error { called = true; return nil }, nil)
	assert.False(t, called)
}

func TestAdmitIsAskedBeforeANotification(t *testing.T) {
	r := newRig(t, complete, stream.Config{})
	s := r.lane("s")
	open := s.block()
	asked := r.count("Admit")
	r.on(fails, "Admit")
	synced := background(s.sync)
	r.until(func() bool { return r.count("Notify") > 0 || r.count("Admit") > asked }, "a long wait")
	open()
	assert.NotErrorIs(t, receive(r, synced), context.DeadlineExceeded)
	assert.Zero(t, r.count("Notify"))
}

// instant is a backend whose work ends at once.
type instant struct{}

func (instant) NewMarker() (stream.Marker, error) { return instant{}, nil }
func (instant) Place() error                      { return nil }
func (instant) Reached() (bool, error)            { return true, nil }
func (instant) Close() error                      { return nil }

func TestSubmitDoesNotAllocate(t *testing.T) {
	inModes(t, func(m mode) bool { return !m.full }, func(t *testing.T, r *rig) {
		s, err := r.NewStream(instant{}, stream.Options{Exclusive: r.exclusive})
		require.NoError(t, err)
		x, y, issued := r.cell("x"), r.cell("y"), 0
		submit := func() {
			s.Submit(&stream.Work{Kind: stream.Kernel, Name: "k"}, func() error { issued++; return nil }, x.In(), y.InOut())
		}
		for range 2000 { // the journal and the markers grow once
			submit()
		}
		assert.Zero(t, testing.AllocsPerRun(2000, submit))
		assert.Equal(t, 4001, issued)
	})
}

func TestWorkThatReturnsItsOwnTimeoutWasNotSkipped(t *testing.T) {
	everyModeInABubble(t, func(t *testing.T, r *rig) {
		s, other := r.lane("s"), r.lane("other")
		other.block()
		ctx, cancel := context.WithTimeout(r.ctx, time.Millisecond)
		defer cancel()
		s.WithContext(ctx).Submit(&stream.Work{Name: "library call"}, func() error { return other.Sync(ctx) })
		failed := as[*stream.WorkError](t, s.sync())
		assert.False(t, failed.Skipped)
		assert.ErrorContains(t, as[*stream.TimeoutError](t, failed), `stream "other"`)
	})
}

// A library's refusal is Bookkeeping whose issue function fails.
func TestAnUnwrittenInputHidesNoRefusal(t *testing.T) {
	r := newRig(t, complete, stream.Config{})
	s, x, y := r.lane("s"), r.NewData(stream.DataOptions{Bytes: 8, Unwritten: true}), r.cell("y")
	s.Submit(&stream.Work{Kind: stream.Bookkeeping}, fails, x.In(), y.Out())
	assert.ErrorIs(t, s.sync(), errBoom)
	assert.ErrorIs(t, r.mark(y), errBoom)
	s.launch("k", nothing, x.In())
	assert.ErrorContains(t, s.sync(), "nothing has written")
}
