package testgpu

import (
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// queueDepth is how many launches and transfers a stream holds before the
// driver makes the next one wait.
const queueDepth = 1020

// stream is a queue of work. It has a goroutine only while its head is running:
// a stream that is idle or waits for a mark costs nothing.
type stream struct {
	owned
	head, tail *work
	places     int       // how much of queueDepth is taken
	moved      sync.Cond // broadcast when work leaves the queue
	capture    *capture
	priority   int32 // The priority changes nothing, since streams do not compete here.
}

// command is a kernel or a transfer. It never changes, so a graph can repeat it.
type command struct {
	op     Op
	kernel *function    // nil for a transfer
	names  []driver.Ptr // the memory that it is known to use
	run    func(*Call)
}

// work is an entry in a stream. It has one of after, then, command and callback.
type work struct {
	after    *mark
	then     func() // bookkeeping, run under the lock
	command  *command
	callback func(driver.Result)

	next    *work
	serial  uint64
	places  int
	left    bool // The guard has ended the kernel.
	started bool
	status  driver.Result // what the callback is told
	uses    map[*allocation]struct{}
}

// mark is a point that streams can wait for.
type mark struct {
	reached bool
	at      time.Time
	waiting []*stream
}

func (m *mark) reach() {
	m.reached, m.at = true, time.Now()
	for _, s := range m.waiting {
		// A fault may have thrown the wait away.
		if s.head != nil && s.head.after == m {
			s.start()
		}
	}
	m.waiting = nil
}

func (w *work) use(a *allocation) {
	if _, ok := w.uses[a]; ok {
		return
	}
	if w.uses == nil {
		w.uses = map[*allocation]struct{}{}
	}
	w.uses[a] = struct{}{}
	a.users++
}

func (w *work) stopUsing() {
	for a := range w.uses {
		a.users--
	}
	w.uses = nil
}

func (dev *device) newStream() *stream {
	s := &stream{owned: owned{dev}}
	s.moved.L = &dev.d.mu
	return s
}

func (s *stream) push(w *work) {
	d := s.dev.d
	w.serial = d.nextSerial()
	s.places += w.places
	if w.command != nil {
		for _, p := range w.command.names {
			if a, _ := d.memory.find(p); a != nil {
				w.use(a)
			}
		}
	}
	if s.link(w); s.head == w {
		s.start()
	}
}

func (s *stream) link(w *work) {
	if s.head == nil {
		s.head = w
		s.dev.busy[s] = struct{}{}
	} else {
		s.tail.next = w
	}
	s.tail = w
}

func (s *stream) pop() *work {
	w := s.head
	s.head, w.next = w.next, nil
	s.places -= w.places
	w.stopUsing()
	if s.head == nil {
		s.tail = nil
		if delete(s.dev.busy, s); len(s.dev.busy) == 0 {
			s.dev.d.changed.Broadcast()
		}
	}
	s.moved.Broadcast()
	return w
}

// await waits for the work up to serial, or for a fault's report.
func (s *stream) await(serial uint64) {
	for s.head != nil && s.head.serial <= serial && s.dev.status == driver.Success {
		s.moved.Wait()
	}
}

// start sets a stream going that is neither running nor waiting.
func (s *stream) start() {
	if w := s.advance(); w != nil {
		s.dev.d.workers.Go(func() { s.serve(w) })
	}
}

// advance does all that needs no goroutine. If the head then needs one, it is
// returned, and the caller must see it run.
func (s *stream) advance() *work {
	for s.head != nil && !s.dev.stalled() {
		w := s.head
		switch {
		case w.after != nil && !w.after.reached:
			w.after.waiting = append(w.after.waiting, s)
			return nil
		case w.command != nil, w.callback != nil:
			w.started, w.status = true, s.dev.status
			if w.isTransfer() {
				s.dev.transfers++
			}
			return w
		}
		if s.pop(); w.then != nil {
			w.then()
		}
	}
	return nil
}

func (w *work) isTransfer() bool { return w.command != nil && w.command.kernel == nil }

// serve runs w and what follows it, until the stream is idle or has to wait.
func (s *stream) serve(w *work) {
	d := s.dev.d
	defer func() {
		if w == nil {
			return
		}
		// w panicked or ended this goroutine, so another must carry on.
		cause := recover()
		d.mu.Lock()
		defer d.mu.Unlock()
		s.crashed(w, cause)
		if s.finish(w) {
			s.start()
		}
	}()
	for w != nil {
		if w.callback != nil {
			d.callBack(w)
		} else {
			w.command.run(&Call{stream: s, work: w})
		}
		d.mu.Lock()
		if s.finish(w) {
			w = s.advance()
		} else {
			w = nil
		}
		d.mu.Unlock()
	}
}

// finish retires work that has run. It is false if a fault stopped the stream.
func (s *stream) finish(w *work) bool {
	if w.isTransfer() {
		s.dev.transfers--
	}
	if w.callback == nil && s.dev.fault != driver.Success {
		s.dev.report()
		return false
	}
	s.pop()
	return true
}

func (s *stream) crashed(w *work, cause any) {
	op, what := OpStreamAddCallback, "the callback"
	if w.command != nil {
		op, what = w.command.op, w.command.describe()
	}
	switch {
	case cause == nil && w.left:
		return
	case cause != nil:
		s.dev.d.violate(driver.Success, op, "%s panicked: %v\n%s", what, cause, debug.Stack())
	case w.callback != nil || s.dev.fault == driver.Success: // else it is how a fault ends a kernel
		s.dev.d.violate(driver.Success, op, "%s called runtime.Goexit", what)
	}
	if w.command != nil {
		s.dev.fail(driver.LaunchFailed)
	}
}

func (c *command) describe() string {
	if c.kernel == nil {
		return "the transfer"
	}
	return "kernel " + c.kernel.Name
}

// abort throws away all but the callbacks, and runs those. A kernel that is
// still running is left to end by itself.
func (s *stream) abort() {
	inCallback := s.head.started && s.head.callback != nil
	for last := s.tail; ; {
		w := s.pop()
		if w.callback != nil {
			s.link(w)
		}
		if w == last {
			break
		}
	}
	if !inCallback {
		s.start()
	}
}

// callBack runs a callback on a thread that is marked, so that admit can refuse it.
func (d *Driver) callBack(w *work) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	d.setInCallback(true)
	defer d.setInCallback(false)
	w.callback(w.status)
}

func (d *Driver) setInCallback(in bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.thread()
	t.inCallback = in
	d.saveThread(t)
}

// places is how much of queueDepth the command takes. A real queue holds 121 launches with 32,000 bytes of parameters.
func (c *command) places() int {
	if c.kernel == nil {
		return 1
	}
	return 1 + c.kernel.paramBytes()/4200
}
