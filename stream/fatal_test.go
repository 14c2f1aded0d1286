package stream_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/stream"
)

func TestAFatalErrorReleasesOnlyWhatTheDeviceHasFinishedWith(t *testing.T) {
	cases := map[string]struct {
		stops  bool
		then   func(r *rig, open func())
		leaked bool
	}{
		"the device stops":    {stops: true, then: func(*rig, func()) {}},
		"the work ends later": {then: func(_ *rig, open func()) { time.Sleep(time.Second); open() }},
		"the work never ends": {then: func(*rig, func()) {}, leaked: true},
		"its marker dies too": {then: func(r *rig, _ func()) { r.fault() }, leaked: true},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			eachMode(t, fewModes, func(t *testing.T, m mode) {
				synctest.Test(t, func(t *testing.T) {
					r := newRigAsGiven(t, m, stream.Config{FatalStops: c.stops})
					s, x, managed := r.lane("s"), r.cell("x"), new(releaser)
					r.Manage(managed)
					open := s.block(x.Out())
					told := s.status()
					r.Record(errFault)

					assert.ErrorIs(t, s.sync(), errFault, "no waiter waits for the work")
					assert.ErrorIs(t, told(), errFault)
					assert.Equal(t, c.stops, x.n.Load() == 0, "released at once")
					shut := background(func() error { return r.Shutdown(r.ctx) })
					c.then(r, open)
					err := receive(r, shut)
					assert.ErrorIs(t, err, errFault)
					assert.Equal(t, c.leaked, strings.Contains(err.Error(), "leaked"), err)
					assert.Equal(t, c.leaked, x.n.Load() == 1, "still held")
					assert.Equal(t, c.leaked, r.Stats().Abandoned > 0, "counted")
					assert.Equal(t, c.leaked, !slices.Contains(managed.calls, "shutdown"), "what it manages is kept")
				})
			})
		})
	}
}

func TestADeadDeviceThatStillMovesIsWaitedFor(t *testing.T) {
	eachMode(t, func(m mode) bool { return m.blame && fewModes(m) }, func(t *testing.T, m mode) {
		synctest.Test(t, func(t *testing.T) {
			r := newRigAsGiven(t, m, stream.Config{})
			s, x := r.lane("s"), r.cell("x")
			for range 3 {
				s.launch("slow", func() { time.Sleep(time.Second); x.value++ }, x.InOut())
			}
			r.Record(errFault)
			assert.NotContains(t, r.Shutdown(r.ctx).Error(), "leaked")
			assert.Equal(t, 3, x.value)
			assert.Zero(t, x.n.Load())
		})
	})
}
