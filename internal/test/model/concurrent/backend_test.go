package concurrent_test

import (
	"errors"

	"github.com/gpusink/gpusink/stream"
)

var (
	errFault = errors.New("the device faulted")
	errBusy  = errors.New("the driver is busy")
)

// queue is a backend whose work moves on only when its device is polled. So work stays
// unfinished for as long as the program wants, with no clock and no goroutine.
type queue struct {
	device   *device
	commands []command
	next     int
	word     uint32
}

// command is work, a wait for another queue, a stamp, or else a marker.
type command struct {
	work  *op
	after *queue
	upTo  int
	stamp uint32
}

// advanceLocked lets most of the queues run as far as they can, so that several pieces
// of work often end between two polls.
func (d *device) advanceLocked() {
	for _, l := range d.lanes {
		for q, runs := l.queue, d.dice.IntN(4) > 0; runs && d.died == never && q.next < len(q.commands); {
			if runs = q.runLocked(q.commands[q.next]); runs {
				q.next++
			}
		}
	}
}

func (q *queue) runLocked(c command) (ended bool) {
	switch o := c.work; {
	case c.after != nil:
		return c.after.next >= c.upTo
	case c.stamp != 0:
		q.word = c.stamp
	case o == nil:
	case o.polls > 0:
		o.polls--
		return false
	case o.fate == faults:
		q.device.died = q.device.tickLocked()
		return false
	default:
		o.ran = q.device.tickLocked()
		o.readCellsLocked()
		for _, c := range o.writes {
			c.writer = o
		}
	}
	return true
}

func (o *op) readCellsLocked() {
	for _, c := range o.reads {
		o.from = append(o.from, c.writer)
	}
}

func (q *queue) push(c command) error {
	q.device.do(func() { q.commands = append(q.commands, c) })
	return nil
}

func (q *queue) NewMarker() (stream.Marker, error) { return &marker{queue: q}, nil }

// marker shows the failure of only the work just before it, as an OpenCL event does.
type marker struct {
	queue  *queue
	upTo   int
	behind *op
	busy   bool // Its next poll fails.
}

func (m *marker) Place() error {
	q := m.queue
	q.device.do(func() {
		last := len(q.commands) - 1
		if last > 0 && q.commands[last].stamp != 0 {
			last--
		}
		if m.behind = nil; last >= 0 {
			m.behind = q.commands[last].work
		}
		q.commands = append(q.commands, command{})
		m.upTo, m.busy = len(q.commands), q.device.flaky && q.device.dice.IntN(20) == 0
	})
	return nil
}

func (m *marker) Reached() (reached bool, err error) {
	d := m.queue.device
	d.do(func() {
		switch d.advanceLocked(); {
		case d.died != never:
			err = errFault
		case m.busy:
			m.busy, err = false, errBusy
		case m.queue.next < m.upTo:
		case m.behind != nil && m.behind.fate == failsLate:
			err = stream.Failed(m.behind.failure)
		default:
			reached = true
		}
	})
	return reached, err
}

func (m *marker) Close() error { return nil }

// fullQueue also has the optional methods that change how work is ordered and seen to end.
type fullQueue struct{ *queue }

func (q fullQueue) After(other stream.Marker) error {
	var c command
	q.device.do(func() { c.after, c.upTo = other.(*marker).queue, other.(*marker).upTo })
	return q.push(c)
}

func (q fullQueue) Idle() (idle bool, err error) {
	q.device.do(func() {
		if q.device.advanceLocked(); q.device.died != never {
			err = errFault
		}
		idle = q.next == len(q.commands)
	})
	return idle, err
}

func (q fullQueue) Stamp(n uint32) error { return q.push(command{stamp: n}) }

func (q fullQueue) Stamped() (n uint32) {
	q.device.do(func() { n = q.word })
	return n
}

type piece struct{}

func (piece) Release() {}
