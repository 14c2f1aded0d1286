package sink_test

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/sink"
)

var errA, errB, errC = errors.New("a"), errors.New("b"), errors.New("c")

type numbered struct{ producer, n int }

func (e numbered) Error() string { return fmt.Sprint(e.producer, "/", e.n) }

func parts(err error) []error {
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		return several.Unwrap()
	}
	if err == nil {
		return nil
	}
	return []error{err}
}

func holding(capacity int, errs ...error) *sink.Sink {
	s := sink.New(capacity)
	for _, err := range errs {
		s.Record(err)
	}
	return s
}

func TestCapacity(t *testing.T) {
	for name, c := range map[string]struct {
		sink  *sink.Sink
		holds int
	}{
		"zero value": {new(sink.Sink), 16},
		"zero":       {sink.New(0), 16},
		"negative":   {sink.New(-3), 16},
		"one":        {sink.New(1), 1},
		"seventeen":  {sink.New(17), 17},
		"too many":   {sink.New(sink.MaxCapacity + 1), sink.MaxCapacity},
	} {
		t.Run(name, func(t *testing.T) {
			for range c.holds - 1 {
				c.sink.Record(errA)
			}
			c.sink.Record(errB)
			c.sink.Record(errC)
			assert.EqualValues(t, 1, c.sink.Stats().Dropped)
			assert.Same(t, errB, c.sink.Pop())
		})
	}
}

func TestNilIsIgnored(t *testing.T) {
	s := holding(1, nil)
	assert.NoError(t, s.Pop())
	assert.NoError(t, s.Drain())
	assert.Zero(t, s.Stats())

	s = nil
	s.Record(errA)
	assert.NoError(t, s.Pop())
	assert.NoError(t, s.Drain())
	assert.Zero(t, s.Stats())
}

func TestPopGivesNewestThenOverflowThenNil(t *testing.T) {
	s := holding(2, errA, errB, errC, errC)
	assert.Same(t, errB, s.Pop())
	assert.Same(t, errA, s.Pop())
	assert.Equal(t, &sink.OverflowError{Dropped: 2}, s.Pop())
	assert.NoError(t, s.Pop())
}

func TestDrainGivesOldestFirstThenOverflow(t *testing.T) {
	s := sink.New(2)
	for range 3 { // the slots are reused, and each overflow counts only its own drops
		s.Record(errA)
		s.Record(errB)
		s.Record(errC)
		assert.Equal(t, []error{errA, errB, &sink.OverflowError{Dropped: 1}}, parts(s.Drain()))
		assert.NoError(t, s.Drain())
	}
	assert.Equal(t, sink.Stats{Recorded: 9, Delivered: 6, Dropped: 3}, s.Stats())
}

func TestDrainGivesALoneErrorAsItIs(t *testing.T) {
	assert.Same(t, errA, holding(4, errA).Drain())

	s := holding(1, errA, errB)
	require.Same(t, errA, s.Pop())
	assert.Equal(t, &sink.OverflowError{Dropped: 1}, s.Drain())
}

func TestDrainFoldsRepeatsOnlyInItsText(t *testing.T) {
	err := holding(4, errA, errB, errors.New("a"), errA, errC, errC).Drain()
	assert.EqualError(t, err, "a (3 times)\nb\n2 more errors were dropped because the sink was full")
	assert.Len(t, parts(err), 5)
	assert.ErrorIs(t, err, errB)
	assert.NotErrorIs(t, err, errC)
	assert.ErrorAs(t, err, new(*sink.OverflowError))
}

func TestNilPointersInsideErrorsDoNotPanic(t *testing.T) {
	err := holding(4, (*sink.OverflowError)(nil), (*fs.PathError)(nil)).Drain()
	assert.EqualError(t, err, "0 more errors were dropped because the sink was full\n<nil>")
}

func TestAnOverflowMovesBetweenSinksAsACount(t *testing.T) {
	wrapped := fmt.Errorf("upstream: %w", &sink.OverflowError{Dropped: 9})
	s := holding(1, &sink.OverflowError{Dropped: 5}, wrapped, errA)
	assert.Equal(t, []error{wrapped, &sink.OverflowError{Dropped: 6}}, parts(s.Drain()))
	assert.Equal(t, sink.Stats{Recorded: 7, Delivered: 1, Dropped: 6}, s.Stats())
}

func TestStatsConsumeNothing(t *testing.T) {
	s := holding(1, errA, errB)
	assert.Equal(t, sink.Stats{Recorded: 2, Dropped: 1}, s.Stats())
	assert.Len(t, parts(s.Drain()), 2)
}

func TestOverflowLogsItsCount(t *testing.T) {
	value := slog.AnyValue(&sink.OverflowError{Dropped: 1}).Resolve()
	assert.Equal(t, "[msg=1 more error was dropped because the sink was full dropped=1]", value.String())
}

func TestHotPathsDoNotAllocate(t *testing.T) {
	empty, full := new(sink.Sink), holding(1, errA)
	for name, fn := range map[string]func(){
		"record and pop": func() { empty.Record(errA); _ = empty.Pop() },
		"empty pop":      func() { _ = empty.Pop() },
		"empty drain":    func() { _ = empty.Drain() },
		"drop":           func() { full.Record(errA) },
	} {
		assert.Zero(t, testing.AllocsPerRun(100, fn), name)
	}
}

func TestDeliveredAndDroppedErrorsAreCollectable(t *testing.T) {
	for name, take := range map[string]func(*sink.Sink) error{"pop": (*sink.Sink).Pop, "drain": (*sink.Sink).Drain} {
		s := sink.New(1)
		record := func() weak.Pointer[fs.PathError] {
			err := &fs.PathError{Err: errA}
			s.Record(err)
			return weak.Make(err)
		}
		kept, dropped := record(), record()
		runtime.GC()
		assert.NotNil(t, kept.Value(), name)
		assert.Nil(t, dropped.Value(), name)
		require.ErrorIs(t, take(s), errA)
		runtime.GC()
		assert.Nil(t, kept.Value(), name)
		runtime.KeepAlive(s)
	}
}

func TestConcurrentErrorsAreDeliveredOnceOrCounted(t *testing.T) {
	const producers, each = 6, 2000
	for _, capacity := range []int{1, 2, 16, producers * each} {
		t.Run(strconv.Itoa(capacity), func(t *testing.T) {
			s := sink.New(capacity)
			var seen [producers][each]atomic.Bool
			var delivered, dropped atomic.Uint64
			take := func(err error) {
				var next [producers]int
				for _, err := range parts(err) {
					var e numbered
					if overflow := new(sink.OverflowError); errors.As(err, &overflow) {
						dropped.Add(overflow.Dropped)
					} else if assert.ErrorAs(t, err, &e) {
						delivered.Add(1)
						assert.False(t, seen[e.producer][e.n].Swap(true), "delivered twice")
						assert.GreaterOrEqual(t, e.n, next[e.producer], "out of order")
						next[e.producer] = e.n
					}
				}
			}
			var recording, taking sync.WaitGroup
			var done atomic.Bool
			for _, get := range []func() error{s.Pop, s.Drain, s.Drain} {
				taking.Go(func() {
					for !done.Load() {
						take(get())
						st := s.Stats()
						assert.GreaterOrEqual(t, st.Recorded, st.Delivered+st.Dropped)
						runtime.Gosched()
					}
				})
			}
			for p := range producers {
				recording.Go(func() {
					for n := range each {
						if s.Record(numbered{p, n}); n%4 == 0 {
							runtime.Gosched()
						}
					}
				})
			}
			recording.Wait()
			done.Store(true)
			taking.Wait()
			take(s.Drain())

			assert.EqualValues(t, producers*each, delivered.Load()+dropped.Load())
			assert.Equal(t, sink.Stats{Recorded: producers * each, Delivered: delivered.Load(), Dropped: dropped.Load()}, s.Stats())
			if capacity == producers*each {
				assert.Zero(t, dropped.Load())
			}
		})
	}
}
