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
	waits := slices.Clone(o.ahead[:o.overtakable])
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

// commandCall is the memory of one enqueue, which the driver is given addresses in.
type commandCall struct {
	args  [9]uintptr
	waits []uintptr
	event uintptr
}

func (b *backend) issue(f *function, waits, args []uintptr) error {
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
		if status, err := commandStatus(event); err != nil || status > complete {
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
