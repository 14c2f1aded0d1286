package group_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/group"
)

// bare is a backend that runs nothing. Its work ends only once held is cleared.
type bare struct{ held *atomic.Bool }

func (b bare) NewMarker() (stream.Marker, error) { return b, nil }
func (b bare) Place() error                      { return nil }
func (b bare) Reached() (bool, error)            { return !b.held.Load(), nil }
func (b bare) Close() error                      { return nil }

// job is a group whose ranks share a device.
type job struct {
	*group.Group[*stream.Stream]
	b       *testing.B
	dev     *stream.Device
	streams []*stream.Stream
	held    *atomic.Bool
}

// step has every rank launch, and then return what then returns.
func (j *job) step(then func() error) error {
	return j.Step(j.b.Context(), 0, func(_ context.Context, _ int, s *stream.Stream) error {
		s.Submit(&stream.Work{Kind: stream.Kernel}, succeeds)
		return then()
	})
}

// meeting gives a function that returns err once every rank has called it, as a collective does.
func (j *job) meeting(err error) func() error {
	var all sync.WaitGroup
	all.Add(len(j.streams))
	return func() error { all.Done(); all.Wait(); return err }
}

func (j *job) finish(wait func(context.Context) error) error {
	j.held.Store(false)
	return wait(j.b.Context())
}

func succeeds() error { return nil }

var errLost = errors.New("the device is lost")

var jobs = map[string]func(*job){
	"step and sync": func(j *job) { require.NoError(j.b, errors.Join(j.step(j.meeting(nil)), j.finish(j.Sync))) },
	"one fails, and reset": func(j *job) {
		require.NoError(j.b, j.step(succeeds))
		j.streams[0].Fail(errCause)
		require.ErrorIs(j.b, j.Err(), errCause)
		require.NoError(j.b, j.finish(j.Reset))
	},
	"all fail, and reset": func(j *job) {
		require.ErrorIs(j.b, j.step(j.meeting(errCause)), errCause)
		require.NoError(j.b, j.finish(j.Reset))
	},
	"the device faults": func(j *job) {
		require.NoError(j.b, j.step(succeeds))
		j.dev.Record(errLost)
		require.ErrorIs(j.b, j.finish(j.Sync), errLost)
	},
}

// BenchmarkGrowth gives the median time for each rank, which should stay level from one size to the next.
func BenchmarkGrowth(b *testing.B) {
	for _, name := range slices.Sorted(maps.Keys(jobs)) {
		for _, n := range []int{100, 1000, 10000} {
			b.Run(fmt.Sprint("ranks/", name, "/", n), func(b *testing.B) {
				var times []time.Duration
				for range b.N {
					times = append(times, timeJob(b, n, jobs[name]))
				}
				b.ReportMetric(0, "ns/op") // It would include the preparation.
				b.ReportMetric(float64(slices.Sorted(slices.Values(times))[b.N/2])/float64(n), "ns/item")
			})
		}
	}
}

func timeJob(b *testing.B, ranks int, run func(*job)) time.Duration {
	dev, err := stream.NewDevice(stream.Config{FatalStops: true, Fatal: func(err error) bool { return errors.Is(err, errLost) }})
	require.NoError(b, err)
	defer func() { require.ErrorIs(b, dev.Shutdown(b.Context()), dev.Err()) }()
	j := &job{b: b, dev: dev, held: new(atomic.Bool), streams: make([]*stream.Stream, ranks)}
	j.held.Store(true)
	for rank := range j.streams {
		j.streams[rank], err = dev.NewStream(bare{j.held}, stream.Options{Exclusive: true})
		require.NoError(b, err)
	}
	runtime.GC()
	began := time.Now()
	j.Group, err = group.New(j.streams...)
	require.NoError(b, err)
	run(j)
	require.NoError(b, j.Close())
	return time.Since(began)
}
