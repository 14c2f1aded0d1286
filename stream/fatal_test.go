package stream_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

// metered is a backend whose first so many markers are reached, whatever its other queues do.
type metered struct {
	placed  int
	reached atomic.Int32
}

type meteredMarker struct {
	queue  *metered
	number int
}

func (q *metered) NewMarker() (stream.Marker, error) { return &meteredMarker{queue: q}, nil }
func (*metered) After(stream.Marker) error           { return nil }
func (*meteredMarker) Close() error                  { return nil }
func (m *meteredMarker) Reached() (bool, error)      { return m.number <= int(m.queue.reached.Load()), nil }

func (m *meteredMarker) Place() error {
	m.queue.placed++
	m.number = m.queue.placed
	return nil
}

// A dead device retires the overwrite before the work that it follows, and so forgets that it made x good.
func TestFailOnADeadDeviceSpoilsNoOtherStreamsWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRigAsGiven(t, basic, stream.Config{})
		x, y, qa, qb := r.cell("x"), r.cell("y"), new(metered), new(metered)
		defer qa.reached.Store(1)
		defer qb.reached.Store(2)
		a, err := r.NewStream(qa, stream.Options{Exclusive: true})
		require.NoError(t, err)
		b, err := r.NewStream(qb, stream.Options{Exclusive: true})
		require.NoError(t, err)
		a.Submit(nil, succeeds, x.Out())
		b.Submit(nil, succeeds, x.Out())
		b.Submit(nil, succeeds, x.In(), y.Out())
		qb.reached.Store(1)
		_, err = b.Poll()
		require.NoError(t, err)
		r.Record(errFault)
		require.Equal(t, 2, r.Stats().Unfinished, "only the overwrite is retired")

		a.Fail(errBoom)
		assert.ErrorIs(t, a.Sync(r.ctx), errBoom)
		assert.Equal(t, &stream.SyncError{Result: r.Err()}, b.Sync(r.ctx))
	})
}
