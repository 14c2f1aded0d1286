package main

import (
	"errors"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream"
)

// backend is an in-order command queue. Package stream never lets two calls touch it at once.
type backend struct {
	queue   uintptr
	last    uintptr              // last is the event of the newest command, until a marker takes it.
	awaited map[*backend]awaited // Each command waits for this much of other queues' work.
	placed  uint64               // placed counts the markers that were placed.
	order   *order
	gates   *gates
	call    commandCall
}

func (b *backend) NewMarker() (stream.Marker, error) { return &marker{backend: b}, nil }

func (b *backend) After(other stream.Marker) error {
	m := other.(*marker)
	if err := clFlush.call(m.backend.queue); err != nil { // A queue may wait only for flushed work.
		return err
	}
	if err := b.await(m); err != nil {
		return err
	}
	return b.enqueue(clEnqueueBarrierWithWaitList, m.event)
}

func (b *backend) Close() error {
	err := replace(&b.last, 0)
	for _, a := range b.awaited {
		err = errors.Join(err, clReleaseEvent.call(a.event))
	}
	return errors.Join(err, b.gates.releaseWith(clReleaseCommandQueue)(b.queue, finalizer.Info{Kind: "queue"}))
}

type marker struct {
	backend *backend
	event   uintptr
	number  uint64 // A queue's later markers have higher numbers.
}

// Place takes the newest command's own event. A marker command would cost as much as
// a launch, and would succeed behind a command that had failed already.
func (m *marker) Place() error {
	b := m.backend
	if b.last == 0 {
		if err := b.enqueue(clEnqueueMarkerWithWaitList, 0); err != nil {
			return err
		}
	}
	event := b.last
	b.placed++
	b.last, m.number = 0, b.placed
	return replace(&m.event, event)
}

func (m *marker) Reached() (bool, error) {
	status, err := settledStatus(m.event)
	switch {
	case err != nil:
		return false, err
	case status < complete:
		return false, stream.Failed(&Error{Code: status})
	case status == queued: // One flush here serves many launches.
		return false, clFlush.call(m.backend.queue)
	}
	return status == complete, nil
}

func (m *marker) Close() error { return replace(&m.event, 0) }

// replace stores an event, and releases the one that was there.
func replace(event *uintptr, with uintptr) error {
	old := *event
	if *event = with; old == 0 {
		return nil
	}
	return clReleaseEvent.call(old)
}
