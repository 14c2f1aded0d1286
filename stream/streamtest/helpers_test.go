package streamtest_test

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/streamtest"
)

// library is the least that a GPU library has, on a fake device that a rig watches.
type library struct {
	testing.TB
	rig   *streamtest.Rig
	fake  streamtest.Fake
	dev   *stream.Device
	frees *finalizer.Queue
}

func newLibrary(t testing.TB, r *streamtest.Rig) *library {
	l := &library{TB: t, rig: r}
	var err error
	l.dev, err = stream.NewDevice(l.fake.Config())
	require.NoError(t, err)
	l.frees = finalizer.NewQueue(l.dev, finalizer.QueueOptions{})
	l.dev.Manage(l.frees)
	r.Watch(l.dev, l.frees)
	return l
}

type queue struct {
	*stream.Stream
	fake *streamtest.FakeQueue
	rig  *streamtest.Rig
}

func (l *library) queue() queue {
	q := l.fake.NewQueue()
	s, err := l.dev.NewStream(l.rig.Wrap(q), stream.Options{Exclusive: true})
	require.NoError(l, err)
	return queue{s, q, l.rig}
}

// launch queues work that ends with this result.
func (q queue) launch(result error, uses ...stream.Use) {
	q.Submit(&stream.Work{CallerSkip: 1}, func() error {
		if err := q.rig.Call("launch"); err != nil {
			return err
		}
		return q.fake.Enqueue(func() error { return result })
	}, uses...)
}

func (q queue) sync() error { return q.Sync(context.Background()) }

type buffer struct {
	*finalizer.Resource
	*stream.Data
}

func (l *library) buffer() *buffer {
	b := new(buffer)
	var err error
	b.Resource, err = finalizer.Attach(l.frees, b, "free", l.rig.Call, finalizer.Options{Kind: "buffer", CallerSkip: 1})
	require.NoError(l, err)
	b.Data = l.dev.NewData(stream.DataOptions{Bytes: 1, Resource: b.Resource})
	return b
}

// line gives the caller's line plus delta, as errors print it.
func line(delta int) string {
	_, file, n, _ := runtime.Caller(1)
	return fmt.Sprintf("streamtest/%s:%d", filepath.Base(file), n+delta)
}
