package stream_test

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/stream"
)

var errFault = errors.New("the machine caught fire")

// machine is an in-memory device whose queues each run on a goroutine.
type machine struct {
	mu      sync.Mutex
	moved   sync.Cond // broadcast when a queue advances
	faulted bool
	hooks   map[string]func() error
	calls   map[string]int
}

func newMachine() *machine {
	m := &machine{hooks: map[string]func() error{}, calls: map[string]int{}}
	m.moved.L = &m.mu
	return m
}

// on runs hook at the start of each of the named calls, which fail if it does.
func (m *machine) on(hook func() error, calls ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range calls {
		m.hooks[name] = hook
	}
}

func (m *machine) call(name string) error {
	m.mu.Lock()
	m.calls[name]++
	hook, faulted := m.hooks[name], m.faulted
	m.mu.Unlock()
	if faulted {
		return errFault
	}
	if hook != nil {
		return hook()
	}
	return nil
}

func (m *machine) count(name string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.calls[name]
}

// fault makes every later call fail, and the queues run no more work.
func (m *machine) fault() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.faulted = true
}

// queue is the minimal backend.
type queue struct {
	*machine
	waiting      []func()
	pushed, done int
	fate         error // The next marker gives this once it is reached. The queue lock guards it.
	sticky       bool  // So does every later marker.
}

func (q *queue) push(work func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, work)
	if q.pushed++; q.pushed == q.done+1 {
		go q.run()
	}
}

func (q *queue) run() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.done < q.pushed {
		work := q.waiting[0]
		if q.waiting = q.waiting[1:]; !q.faulted {
			q.mu.Unlock()
			work()
			q.mu.Lock()
		}
		q.done++
		q.moved.Broadcast()
	}
}

func (q *queue) end() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.pushed
}

func (q *queue) reached(call string, position int) (bool, error) {
	if err := q.call(call); err != nil {
		return false, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.faulted {
		return false, errFault
	}
	return q.done >= position, nil
}

func (q *queue) await(position int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.done < position {
		q.moved.Wait()
	}
}

func (q *queue) NewMarker() (stream.Marker, error) {
	if err := q.call("NewMarker"); err != nil {
		return nil, err
	}
	return &marker{queue: q}, nil
}

type marker struct {
	queue    *queue
	position int // not atomic, so the race detector sees a marker moved while in use
	fate     error
}

func (m *marker) Place() error {
	err := m.queue.call("Place")
	if err == nil {
		if m.position, m.fate = m.queue.end(), m.queue.fate; !m.queue.sticky {
			m.queue.fate = nil
		}
	}
	return err
}

func (m *marker) Reached() (bool, error) {
	reached, err := m.queue.reached("Reached", m.position)
	if reached && m.fate != nil {
		return false, m.fate
	}
	return reached, err
}

func (m *marker) Close() error { return m.queue.call("CloseMarker") }

// fullQueue has every optional interface.
type fullQueue struct {
	*queue
	word atomic.Uint32
}

func (q *fullQueue) pushing(call string, work func()) error {
	err := q.call(call)
	if err == nil {
		q.push(work)
	}
	return err
}

func (q *fullQueue) After(m stream.Marker) error {
	other := *m.(*marker)
	return q.pushing("After", func() { other.queue.await(other.position) })
}

func (q *fullQueue) Stamped() uint32 {
	_ = q.call("Stamped") // only for the hook
	return q.word.Load()
}

func (q *fullQueue) Stamp(n uint32) error       { return q.pushing("Stamp", func() { q.word.Store(n) }) }
func (q *fullQueue) Notify(signal func()) error { return q.pushing("Notify", signal) }
func (q *fullQueue) Idle() (bool, error)        { return q.reached("Idle", q.end()) }
func (q *fullQueue) Admit() error               { return q.call("Admit") }
func (q *fullQueue) Close() error               { return q.call("Close") }
