package stream_test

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

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/stream"
)

// bare is a backend that runs nothing, so a benchmark measures only this package.
type bare struct{ held *atomic.Bool }

func (b bare) NewMarker() (stream.Marker, error) { return b, nil }
func (b bare) After(stream.Marker) error         { return nil }
func (b bare) Place() error                      { return nil }
func (b bare) Reached() (bool, error)            { return !b.held.Load(), nil }
func (b bare) Close() error                      { return nil }

// job is a device on which something is done to n things. Its work ends only once held is cleared.
type job struct {
	*stream.Device
	b    *testing.B
	n    int
	held *atomic.Bool
	made []*stream.Stream
}

func (j *job) streams(n int) []*stream.Stream {
	for range n {
		s, err := j.NewStream(bare{j.held}, stream.Options{Exclusive: true})
		require.NoError(j.b, err)
		j.made = append(j.made, s)
	}
	return j.made[len(j.made)-n:]
}

func (j *job) stream() *stream.Stream { return j.streams(1)[0] }

// busy makes n streams, each with a launch that has these uses.
func (j *job) busy(uses ...stream.Use) []*stream.Stream {
	streams := j.streams(j.n)
	for _, s := range streams {
		launch(s, uses...)
	}
	return streams
}

// chain makes n streams, each of which copies what the one before it wrote.
func (j *job) chain() []*stream.Stream {
	streams, x := j.streams(j.n), j.data()
	for _, s := range streams {
		y := j.data()
		launch(s, x.In(), y.Out())
		x = y
	}
	return streams
}

func (j *job) data() *stream.Data { return j.NewData(stream.DataOptions{Bytes: int64(j.n)}) }

func (j *job) split() *stream.Data {
	x := j.data()
	for i := range j.n {
		x.SplitAt(int64(i))
	}
	return x
}

func (j *job) outputs() (uses []stream.Use) {
	for range j.n {
		uses = append(uses, j.data().Out())
	}
	return uses
}

func (j *job) watch(s *stream.Stream, abort func(error) error) (stop func()) {
	stop, err := s.Watch(stream.Source{Poll: succeeds, Abort: abort})
	require.NoError(j.b, err)
	return stop
}

// finish lets the work end, and checks what the wait returns.
func (j *job) finish(wait func(context.Context) error, want error) {
	j.held.Store(false)
	if err := wait(j.b.Context()); !errors.Is(err, want) {
		j.b.Fatalf("got %v, want %v", err, want)
	}
}

// together calls fn for each stream on a goroutine of its own, and returns once all have started.
func together(streams []*stream.Stream, fn func(*stream.Stream)) (wait func()) {
	var started, ended sync.WaitGroup
	started.Add(len(streams))
	for _, s := range streams {
		ended.Go(func() { started.Done(); fn(s) })
	}
	started.Wait()
	return ended.Wait
}

// meeting gives a function that returns once it has been called n times.
func meeting(n int) func() {
	var all sync.WaitGroup
	all.Add(n)
	return func() { all.Done(); all.Wait() }
}

func launch(s *stream.Stream, uses ...stream.Use) {
	s.Submit(&stream.Work{Kind: stream.Kernel}, succeeds, uses...)
}

func ignore(context.Context, error) error { return nil }

// jobs each prepare, and give the part that is timed.
var jobs = map[string]func(j *job) func(){
	"streams/make and close": func(j *job) func() {
		return func() {
			for _, s := range j.streams(j.n) {
				require.NoError(j.b, s.Close())
			}
		}
	},
	"streams/read a buffer, which is then split": func(j *job) func() {
		x := j.data()
		j.busy(x.In())
		j.finish(j.Sync, nil)
		return func() {
			for i := range j.n {
				x.SplitAt(int64(i))
			}
		}
	},
	"streams/still read a buffer as it is split": func(j *job) func() {
		x := j.data()
		j.busy(x.In())
		return func() {
			for i := range j.n {
				x.SplitAt(int64(i))
			}
			launch(j.stream(), x.Out())
		}
	},
	"streams/each fails an input of one launch": func(j *job) func() {
		streams, inputs := j.streams(j.n), []stream.Use{}
		for _, s := range streams {
			x := j.data()
			launch(s, x.Out())
			inputs = append(inputs, x.In())
		}
		launch(j.stream(), inputs...)
		return func() {
			for _, s := range streams {
				s.Fail(errBoom)
			}
			j.finish(j.Sync, errBoom)
		}
	},
	"parts/split from the end": func(j *job) func() {
		x := j.data()
		return func() {
			for i := range j.n {
				x.SplitAt(int64(j.n - i))
			}
		}
	},
	"callbacks/each fails": func(j *job) func() {
		s, queued := j.stream(), make(chan struct{})
		return func() {
			s.Callback(nil, func(context.Context, error) error { // The bound does not apply to a callback's own.
				defer close(queued)
				for range j.n {
					s.Callback(nil, func(context.Context, error) error { return errBoom })
				}
				return nil
			})
			<-queued
			j.finish(j.Shutdown, errBoom)
		}
	},
	"streams/launch and sync each": func(j *job) func() {
		streams := j.streams(j.n)
		return func() {
			for _, s := range streams {
				launch(s)
				j.finish(s.Sync, nil)
			}
		}
	},
	"streams/call back and sync each": func(j *job) func() {
		streams := j.streams(j.n)
		return func() {
			for _, s := range streams {
				s.Callback(nil, ignore)
				j.finish(s.Sync, nil)
			}
		}
	},
	"streams/sync all at once": func(j *job) func() {
		streams := j.busy()
		return func() {
			defer together(streams, func(s *stream.Stream) { assert.NoError(j.b, s.Sync(j.b.Context())) })()
			j.held.Store(false)
		}
	},
	"streams/read all at once": func(j *job) func() {
		streams, x := j.streams(j.n), j.data()
		issue := func(int64, int64) (stream.Piece, error) { return new(holds), nil }
		return func() {
			defer together(streams, func(s *stream.Stream) {
				assert.NoError(j.b, s.Read(j.b.Context(), nil, 1, issue, func(int64, int64, stream.Piece) {}, x.In()))
			})()
			j.held.Store(false)
		}
	},
	"streams/sync the device": func(j *job) func() { j.busy(); return func() { j.finish(j.Sync, nil) } },
	"streams/shut down":       func(j *job) func() { j.busy(); return func() { j.finish(j.Shutdown, nil) } },
	"streams/poison":          func(j *job) func() { j.busy(); return func() { j.Record(errFault); j.finish(j.Sync, errFault) } },
	"streams/write after readers": func(j *job) func() {
		x := j.data()
		return func() { j.busy(x.In()); launch(j.stream(), x.Out()); j.finish(j.Sync, nil) }
	},
	"streams/fail before readers": func(j *job) func() {
		s, x := j.stream(), j.data()
		launch(s, x.Out())
		j.busy(x.In())
		return func() { s.Fail(errBoom); j.finish(j.Sync, errBoom) }
	},
	"streams/sync a chain": func(j *job) func() { return func() { j.finish(j.chain()[j.n-1].Sync, nil) } },
	"streams/fail a chain": func(j *job) func() {
		streams := j.chain()
		return func() { streams[0].Fail(errBoom); j.finish(j.Sync, errBoom) }
	},
	"streams/launch before callbacks": func(j *job) func() {
		writer, x := j.stream(), j.data()
		launch(writer, x.Out())
		for _, s := range j.streams(j.n) {
			s.Callback(nil, ignore, x.In())
		}
		return func() {
			for range j.n / 50 { // More would fill the stream.
				launch(writer)
			}
			j.finish(j.Sync, nil)
		}
	},
	"parts/split": func(j *job) func() { return func() { j.split() } },
	"parts/write each": func(j *job) func() {
		s, x := j.stream(), j.split()
		j.held.Store(false)
		return func() {
			for i := range j.n {
				launch(s, x.Out().Range(int64(i), 1))
			}
			j.finish(s.Sync, nil)
		}
	},
	"parts/fail and clear the whole": func(j *job) func() {
		a, b, x := j.stream(), j.stream(), j.split()
		return func() {
			launch(a, x.Out())
			launch(b, x.InOut())
			a.Fail(errBoom)
			j.finish(j.Sync, errBoom)
			require.NoError(j.b, x.ClearMark(0, int64(j.n)))
		}
	},
	"uses/launch and fail": func(j *job) func() {
		a, b, uses := j.stream(), j.stream(), j.outputs()
		return func() { launch(a, uses...); launch(b, uses...); a.Fail(errBoom); j.finish(j.Sync, errBoom) }
	},
	"uses/call back": func(j *job) func() {
		a, b, uses := j.stream(), j.stream(), j.outputs()
		launch(a, uses...)
		return func() { b.Callback(nil, ignore, uses...); j.finish(b.Sync, nil) }
	},
	"sources/watch, sync and stop": func(j *job) func() {
		s, stops := j.stream(), make([]func(), j.n)
		return func() {
			for i := range stops {
				stops[i] = j.watch(s, nil)
			}
			j.finish(s.Sync, nil)
			for _, stop := range stops {
				stop()
			}
		}
	},
	"sources/one on each stream": func(j *job) func() {
		for _, s := range j.busy() {
			j.watch(s, nil)
		}
		return func() { j.finish(j.Sync, nil) }
	},
	"sources/one on each of a chain": func(j *job) func() {
		for _, s := range j.chain() {
			j.watch(s, nil)
		}
		return func() { j.finish(j.Sync, nil) }
	},
	"sources/abort all at once": func(j *job) func() {
		s, meet := j.stream(), meeting(j.n)
		for range j.n {
			j.watch(s, func(error) error { meet(); return nil })
		}
		return func() { s.Fail(errBoom); j.finish(j.Shutdown, errBoom) }
	},
}

// BenchmarkGrowth gives the median time for each item, which should stay level from one size to the next.
func BenchmarkGrowth(b *testing.B) {
	for _, name := range slices.Sorted(maps.Keys(jobs)) {
		for _, n := range []int{100, 1000, 10000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				var times []time.Duration
				for range b.N {
					dev, err := stream.NewDevice(stream.Config{FatalStops: true, Fatal: func(err error) bool { return errors.Is(err, errFault) }})
					require.NoError(b, err)
					j := &job{Device: dev, b: b, n: n, held: new(atomic.Bool)}
					j.held.Store(true)
					timed := jobs[name](j)
					runtime.GC()
					began := time.Now()
					timed()
					times = append(times, time.Since(began))
					j.held.Store(false)
					require.ErrorIs(b, dev.Shutdown(b.Context()), dev.Err())
					runtime.KeepAlive(j)
				}
				b.ReportMetric(0, "ns/op") // It would include the preparation.
				b.ReportMetric(float64(slices.Sorted(slices.Values(times))[b.N/2])/float64(n), "ns/item")
			})
		}
	}
}
