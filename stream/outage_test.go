package stream_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

func TestAStreamOutlivesBriefOutages(t *testing.T) {
	for name, calls := range map[string][]string{
		"polls": {"Reached", "Idle"}, "markers": {"Reached", "Idle", "Place", "NewMarker"}, "Bind": {"Bind"},
	} {
		for _, length := range []time.Duration{100 * time.Microsecond, 800 * time.Millisecond} {
			t.Run(fmt.Sprint(name, " fail for ", length), func(t *testing.T) {
				eachMode(t, func(m mode) bool { return length < time.Millisecond || fewModes(m) }, func(t *testing.T, m mode) {
					synctest.Test(t, func(t *testing.T) {
						var r *rig
						r = newRig(t, m, stream.Config{Bind: func() (func(), error) { return nil, r.call("Bind") }})
						s, x := r.lane("s"), r.cell("x")
						for range 3 { // Together, the longer ones would be over the limit.
							open := s.block()
							s.launch("add", func() { x.value++ }, x.InOut())
							point := s.Point(nil, nil)
							r.on(fails, calls...)
							waited := background(func() error { return point.Wait(r.ctx) })
							open()
							time.Sleep(length)
							r.on(nil, calls...)

							assert.NoError(t, receive(r, waited))
							reports := as[*stream.SyncError](t, s.sync()).Work
							require.Len(t, reports, 1)
							assert.ErrorContains(t, reports[0], "follow the progress")
						}
						value, err := s.read(x)
						assert.NoError(t, err)
						assert.Equal(t, 3, value)
						assert.Zero(t, x.n.Load())
						assert.Zero(t, r.Stats().Abandoned)
					})
				})
			})
		}
	}
}

func TestAnOutageHidesNoFailure(t *testing.T) {
	eachFate(t, anyMode, func(t *testing.T, r *rig, fate error) {
		s, good, bad := r.lane("s"), r.cell("good"), r.cell("bad")
		r.on(func() error { return errOther }, "Reached")
		s.launch("k", nothing, good.Out())
		s.doomed(fate, nothing, bad.Out())
		time.Sleep(10 * time.Millisecond)
		r.on(nil, "Reached")
		assert.ErrorIs(t, s.sync(), errBoom)
		assert.NoError(t, r.mark(good))
		assert.ErrorIs(t, r.mark(bad), errBoom)
	})
}

func TestASourceOutlivesABriefFailureOfBindAndIsStillAborted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r *rig
		r = newRig(t, complete, stream.Config{Bind: func() (func(), error) { return nil, r.call("Bind") }})
		s, aborted := r.lane("s"), make(chan error, 1)
		_, err := s.Watch(stream.Source{Poll: succeeds, Abort: func(cause error) error { aborted <- cause; return nil }})
		require.NoError(t, err)
		outage := func() {
			r.on(fails, "Bind")
			time.AfterFunc(800*time.Millisecond, func() { r.on(nil, "Bind") })
		}

		outage()
		assert.Len(t, as[*stream.SyncError](t, s.sync()).Work, 1)
		synctest.Wait()
		assert.Empty(t, aborted)

		outage()
		s.Fail(errOther)
		assert.ErrorIs(t, receive(r, aborted), errOther)
	})
}
