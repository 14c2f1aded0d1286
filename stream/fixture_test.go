package stream_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gpusink/gpusink/stream"
)

func TestMain(m *testing.M) {
	_ = os.Unsetenv("GPUSINK_BLAME") // the tests choose
	goleak.VerifyTestMain(m)
}

// patience turns a hang into a failure. No passing test waits for it.
const patience = 20 * time.Second

var errBoom, errOther = errors.New("boom"), errors.New("other")

type mode struct{ full, exclusive, blame, sticky bool }

var (
	basic    = mode{exclusive: true, blame: true}
	complete = mode{full: true, exclusive: true, blame: true, sticky: true}
)

// rig is a device over a machine. It is shut down when the test ends.
type rig struct {
	*stream.Device
	*machine
	mode
	t     *testing.T
	ctx   context.Context
	gates []func()
}

func newRig(t *testing.T, m mode, c stream.Config) *rig {
	c.FatalStops = true
	return newRigAsGiven(t, m, c)
}

// newRigAsGiven leaves FatalStops to its caller.
func newRigAsGiven(t *testing.T, m mode, c stream.Config) *rig {
	c.NoBlame, c.Fatal = !m.blame, func(err error) bool { return errors.Is(err, errFault) }
	c.Sticky = m.sticky
	dev, err := stream.NewDevice(c)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	r := &rig{Device: dev, machine: newMachine(), mode: m, t: t, ctx: ctx}
	t.Cleanup(func() {
		cancel()
		for _, open := range r.gates {
			open()
		}
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		require.NotErrorIs(t, dev.Shutdown(ctx), context.DeadlineExceeded)
		st := dev.Stats()
		require.Equal(t, st.Errors.Recorded, st.Errors.Delivered+st.Errors.Dropped, "once or counted")
		require.Equal(t, stream.Stats{Errors: st.Errors, Canceled: st.Canceled, Abandoned: st.Abandoned}, st)
	})
	return r
}

func eachMode(t *testing.T, keep func(mode) bool, test func(*testing.T, mode)) {
	for i := range 16 {
		if m := (mode{i&4 != 0, i&2 != 0, i&1 != 0, i&8 != 0}); keep(m) {
			t.Run(fmt.Sprintf("full=%t,exclusive=%t,blame=%t,sticky=%t", m.full, m.exclusive, m.blame, m.sticky), func(t *testing.T) {
				test(t, m)
			})
		}
	}
}

func anyMode(mode) bool     { return true }
func notSticky(m mode) bool { return !m.sticky }

// fewModes is for a test that waits for seconds, which takes thousands of polls even in a bubble.
func fewModes(m mode) bool { return m == complete || m == basic || m == mode{sticky: true} }

// ordered modes queue dependent work without waiting for what it follows.
func ordered(m mode) bool { return m.full }

// inModes runs test in each mode that keep accepts.
func inModes(t *testing.T, keep func(mode) bool, test func(*testing.T, *rig)) {
	eachMode(t, keep, func(t *testing.T, m mode) { test(t, newRig(t, m, stream.Config{})) })
}

func everyMode(t *testing.T, test func(*testing.T, *rig)) { inModes(t, anyMode, test) }

// inBubbles is inModes under testing/synctest, whose clock makes a long wait cheap and
// whose Wait tells when every goroutine is waiting.
func inBubbles(t *testing.T, keep func(mode) bool, test func(*testing.T, *rig)) {
	eachMode(t, keep, func(t *testing.T, m mode) {
		synctest.Test(t, func(t *testing.T) { test(t, newRig(t, m, stream.Config{})) })
	})
}

// inOneBubble is for a test whose table is long and whose subject no mode changes.
func inOneBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func everyModeInABubble(t *testing.T, test func(*testing.T, *rig)) { inBubbles(t, anyMode, test) }

// gate gives a function that blocks until open is called or the test ends.
func (r *rig) gate() (pass, open func()) {
	opened := make(chan struct{})
	open = sync.OnceFunc(func() { close(opened) })
	r.gates = append(r.gates, open)
	return func() { <-opened }, open
}

func (r *rig) until(condition func() bool, what string) {
	r.t.Helper()
	require.Eventually(r.t, condition, patience, time.Millisecond, what)
}

// lane is a stream and its queue.
type lane struct {
	*stream.Stream
	queue *queue
	rig   *rig
}

func (r *rig) lane(label string) lane { return r.laneWith(stream.Options{Label: label}) }

func (r *rig) laneWith(o stream.Options) lane {
	q := &queue{machine: r.machine, sticky: r.sticky}
	var b stream.Backend = q
	if r.full {
		b = &fullQueue{queue: q}
	}
	o.Exclusive = r.exclusive
	s, err := r.NewStream(b, o)
	require.NoError(r.t, err)
	return lane{s, q, r}
}

func (l lane) launch(name string, kernel func(), uses ...stream.Use) {
	l.Submit(&stream.Work{Kind: stream.Kernel, Op: "kernel", Name: name}, func() error { l.queue.push(kernel); return nil }, uses...)
}

// refused is a launch that fails with errBoom.
func (l lane) refused(uses ...stream.Use) {
	l.Submit(&stream.Work{Kind: stream.Kernel, Op: "kernel", Name: "refused"}, fails, uses...)
}

// doomed is a launch that runs, and whose marker then gives fate.
func (l lane) doomed(fate error, kernel func(), uses ...stream.Use) {
	l.Submit(&stream.Work{Kind: stream.Kernel, Op: "kernel", Name: "doomed"}, func() error {
		l.queue.push(kernel)
		l.queue.fate = fate
		return nil
	}, uses...)
}

func (l lane) copy(to, from *cell) {
	l.launch("copy", func() { to.value = from.value }, from.In(), to.Out())
}

// block launches a kernel that runs until open is called.
func (l lane) block(uses ...stream.Use) (open func()) {
	pass, open := l.rig.gate()
	l.launch("blocked", pass, uses...)
	return open
}

func (l lane) then(fn func(context.Context, error) error, uses ...stream.Use) {
	l.Callback(nil, fn, uses...)
}

// status queues a callback, and gives a function that waits for what it is told.
func (l lane) status(uses ...stream.Use) func() error {
	told := make(chan error, 1)
	l.then(func(_ context.Context, status error) error { told <- status; return nil }, uses...)
	return func() error { return receive(l.rig, told) }
}

func (l lane) sync() error { return l.Sync(l.rig.ctx) }

// read gives the value of a cell.
func (l lane) read(c *cell) (value int, err error) {
	var staged int
	err = l.Read(l.rig.ctx, nil, 8, func(int64, int64) (stream.Piece, error) {
		l.queue.push(func() { staged = c.value })
		return new(holds), nil
	}, func(int64, int64, stream.Piece) { value = staged }, c.In())
	return value, err
}

// cell is memory with no lock, so the race detector checks the order of its uses.
type cell struct {
	*stream.Data
	holds
	value int
}

func (r *rig) cell(label string) *cell {
	c := new(cell)
	c.Data = r.NewData(stream.DataOptions{Label: label, Bytes: 8, Resource: &c.holds})
	return c
}

// holds is a Resource, or a Piece, that counts.
type holds struct {
	n      atomic.Int64
	closed atomic.Bool
}

func (h *holds) Retain() bool {
	if h.closed.Load() {
		return false
	}
	h.n.Add(1)
	return true
}

func (h *holds) Release() { h.n.Add(-1) }

func nothing()        {}
func succeeds() error { return nil }
func fails() error    { return errBoom }
func panics() error   { panic(errBoom) }

// once calls fn the first time only.
func once(fn func() error) func() error {
	var called atomic.Bool
	return func() error {
		if called.Swap(true) {
			return nil
		}
		return fn()
	}
}

func background(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return done
}

func receive[T any](r *rig, ch <-chan T) (v T) {
	r.t.Helper()
	select {
	case v = <-ch:
	case <-r.ctx.Done():
		require.FailNow(r.t, "hung")
	}
	return v
}

// brief is for a wait that cannot end, so its length decides nothing.
func brief(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func as[E error](t *testing.T, err error) (target E) {
	t.Helper()
	require.ErrorAs(t, err, &target)
	return target
}
