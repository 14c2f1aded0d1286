package concurrent_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream"
)

const lanesEach, cellsEach = 3, 4

// world is two devices and the history of a program. Its lock is never held across a
// call of the library.
type world struct {
	ctx     context.Context // It ends after the program, or once that has hung.
	devices [2]*device
	calm    bool // Failures are rare, so that good data gets far.
	fatal   bool // A device may fault.
	abrupt  bool // A device may be shut down in mid-flight.

	mu      sync.Mutex
	clock   moment
	history []*op
	owners  []**int // These keep the collector from releasing anything.
	nested  int     // Foreign code may make this many more moves.
	inside  int     // This counts the foreign code that is making them.
	outside *sync.Cond
}

type device struct {
	*world
	api      *stream.Device
	releases *finalizer.Queue
	name     string
	lanes    []*lane
	cells    []*cell

	handler bool
	flaky   bool // Some polls fail once.
	sticky  bool // Its work fails only by killing it.

	dice  *rand.Rand // It needs the world's lock.
	died  moment
	stats stream.Stats // These are its counters when the program has ended.
}

// lane is a stream and its queue.
type lane struct {
	api     *stream.Stream
	name    string
	device  *device
	queue   *queue
	closing moment
}

func (l *lane) String() string { return l.name }

// cell is memory that holds the name of the work that last wrote it.
type cell struct {
	api    *stream.Data
	name   string
	device *device
	writer *op
}

func (c *cell) String() string { return c.name }

func newWorld(ctx context.Context, dice *rand.Rand) (*world, error) {
	w := &world{ctx: ctx, calm: dice.IntN(2) == 0, fatal: dice.IntN(4) == 0, abrupt: dice.IntN(3) == 0, nested: 60}
	w.outside = sync.NewCond(&w.mu)
	for i, name := range []string{"A", "B"} {
		w.devices[i] = &device{world: w, name: name, dice: fork(dice), died: never}
		if err := w.devices[i].open(dice); err != nil {
			return nil, err
		}
	}
	return w, nil
}

func (d *device) open(dice *rand.Rand) (err error) {
	c := stream.Config{Name: d.name, NoBlame: dice.IntN(2) == 0, Fatal: func(err error) bool { return errors.Is(err, errFault) }}
	if d.handler, d.flaky = dice.IntN(2) == 0, dice.IntN(4) == 0; d.handler {
		c.Handler = (&actor{world: d.world, dice: fork(dice)}).handler(d)
	}
	d.sticky = d.dice.IntN(3) == 0
	c.FatalStops, c.Sticky = d.dice.IntN(2) == 0, d.sticky
	if d.api, err = stream.NewDevice(c); err != nil {
		return err
	}
	d.releases = finalizer.NewQueue(d.api, finalizer.QueueOptions{})
	d.api.Manage(d.releases)
	full := dice.IntN(4) > 0
	for i := range lanesEach {
		l := &lane{name: fmt.Sprint("s", d.name, i), device: d, queue: &queue{device: d}, closing: never}
		var backend stream.Backend = l.queue
		if full {
			backend = fullQueue{l.queue}
		}
		if l.api, err = d.api.NewStream(backend, stream.Options{Label: l.name, Exclusive: dice.IntN(4) > 0}); err != nil {
			return err
		}
		d.lanes = append(d.lanes, l)
	}
	for i := range cellsEach {
		name := fmt.Sprint("x", d.name, i)
		d.cells = append(d.cells, &cell{api: d.api.NewData(stream.DataOptions{Label: name, Bytes: 8}), name: name, device: d})
	}
	return nil
}

func fork(dice *rand.Rand) *rand.Rand { return rand.New(rand.NewPCG(dice.Uint64(), dice.Uint64())) }

func (w *world) do(fn func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fn()
}

func (w *world) tickLocked() moment {
	w.clock++
	return w.clock
}

// note writes down that something is happening now, unless it has happened before.
func (w *world) note(at *moment) {
	w.do(func() { *at = min(*at, w.tickLocked()) })
}

// patient is the context of one wait. A call that asks for its channel is waiting.
type patient struct {
	context.Context
	waiting func()
}

func (p patient) Done() <-chan struct{} {
	p.waiting()
	return p.Context.Done()
}
