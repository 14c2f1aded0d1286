package main

import (
	"context"
	"errors"

	"github.com/gpusink/gpusink/stream"
)

// Queue is work that runs in order. Work that shares a buffer with another queue's waits
// for it. A Queue is released by Close, or after collection.
type Queue struct {
	backend *backend
	stream  *stream.Stream
}

// NewQueue makes a queue.
func (d *Device) NewQueue(label string) (*Queue, error) {
	b, err := d.newBackend()
	if err != nil {
		return nil, err
	}
	s, err := d.core.NewStream(b, stream.Options{Label: label, Exclusive: true})
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return &Queue{b, s}, nil
}

func (d *Device) newBackend() (*backend, error) {
	b := &backend{order: d.order, gates: d.gates, awaited: map[*backend]awaited{}}
	return b, d.use(func() (err error) {
		b.queue, err = clCreateCommandQueue.create(d.context, d.id, 0)
		return err
	})
}

// Callback runs fn on a goroutine once the work so far has ended. status says whether
// that failed, and what fn returns comes back at the next synchronization point.
func (q *Queue) Callback(fn func(ctx context.Context, status error) error) {
	q.stream.Callback(&stream.Work{CallerSkip: 1}, fn)
}

// Sync waits for the work and callbacks so far, and returns what failed.
func (q *Queue) Sync(ctx context.Context) error { return q.stream.Sync(ctx) }

// Close never waits. Unfinished work goes on, and its failures go to the device.
func (q *Queue) Close() error { return q.stream.Close() }
