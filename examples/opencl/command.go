package main

import (
	"errors"
	"slices"
	"sync"
	"unsafe"
)

// enqueue makes a call that takes this queue, args, a wait list and the address of an
// event. The command waits for the event after, unless that is 0.
//
//go:uintptrescapes
func (b *backend) enqueue(f *function, after uintptr, args ...uintptr) error {
	o := b.order
	o.mu.RLock()
	if after == 0 && o.overtakable == 0 {
		defer o.mu.RUnlock()
		return b.issue(f, nil, args)
	}
	o.mu.RUnlock()

	o.mu.Lock()
	defer o.mu.Unlock()
	if err := o.forgetEndedLocked(); err != nil {
		return err
	}
	var waits []uintptr
	for _, event := range o.ahead[:o.overtakable] {
		if status, err := settledStatus(event); err != nil {
			return err
		} else if status > complete { // One that has failed could fail this command too.
			waits = append(waits, event)
		}
	}
	if after != 0 {
		waits = append(waits, after)
	}
	if len(waits) > 0 {
		if err := errors.Join(b.issue(clEnqueueMarkerWithWaitList, nil, nil), clFlush.call(b.queue)); err != nil {
			return err
		}
		o.ahead, b.last = append(o.ahead, b.last), 0
	}
	return b.issue(f, waits, args)
}

// awaited is the newest event of another queue that a queue must follow.
type awaited struct {
	event  uintptr
	number uint64
}

// await has every later command name m's event until that has ended. A barrier alone would
// not do: it fails with a command ahead of it, and then holds nothing back.
func (b *backend) await(m *marker) error {
	a := b.awaited[m.backend]
	if a.number >= m.number {
		return nil
	}
	if err := clRetainEvent.call(m.event); err != nil {
		return err
	}
	b.awaited[m.backend] = awaited{m.event, m.number}
	return replace(&a.event, 0)
}

// withAwaited adds the events that have yet to end to a wait list, and forgets the others.
func (b *backend) withAwaited(waits []uintptr) ([]uintptr, error) {
	for other, a := range b.awaited {
		status, err := settledStatus(a.event)
		if err == nil && status <= complete {
			delete(b.awaited, other)
			err = clReleaseEvent.call(a.event)
		} else if !slices.Contains(waits, a.event) {
			waits = append(waits, a.event)
		}
		if err != nil {
			return nil, err
		}
	}
	return waits, nil
}

// commandCall is the memory of one enqueue, which the driver is given addresses in.
type commandCall struct {
	args  [9]uintptr
	waits []uintptr
	event uintptr
}

func (b *backend) issue(f *function, waits, args []uintptr) error {
	waits, err := b.withAwaited(waits)
	if err != nil {
		return err
	}
	c := &b.call
	list, event := uintptr(0), uintptr(unsafe.Pointer(&c.event))
	if c.waits = waits; len(waits) > 0 {
		list = uintptr(unsafe.Pointer(&waits[0]))
	}
	all := append(append(c.args[:0], b.queue), args...)
	if err := f.call(append(all, uintptr(len(waits)), list, event)...); err != nil {
		return err
	}
	return replace(&b.last, c.event)
}

// order keeps a context's queues in order across a failed gate. PoCL fails the commands
// that wait for it at once, and then lets new commands overtake the work ahead of those.
type order struct {
	mu          sync.RWMutex
	ahead       []uintptr // Each event is just ahead of a command with a wait list.
	overtakable int       // So many of them were there at the last failure. New commands wait for those.
}

// fail runs fn, which fails commands, while nothing is being enqueued.
func (o *order) fail(fn func() error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.overtakable = len(o.ahead)
	return fn()
}

func (o *order) forgetEndedLocked() error {
	for len(o.ahead) > 0 {
		event := o.ahead[0]
		if status, err := settledStatus(event); err != nil || status > complete {
			return err
		}
		o.ahead, o.overtakable = o.ahead[1:], max(o.overtakable-1, 0)
		if err := clReleaseEvent.call(event); err != nil {
			return err
		}
	}
	return nil
}

func (o *order) release() (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, event := range o.ahead {
		err = errors.Join(err, clReleaseEvent.call(event))
	}
	o.ahead, o.overtakable = nil, 0
	return err
}
