package sink_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gpusink/gpusink/sink"
)

const benchCapacity = 16

// mutexSink is the plain way to keep the same promises.
type mutexSink struct {
	mu      sync.Mutex
	errs    []error
	dropped uint64
}

func (s *mutexSink) Record(err error) {
	s.mu.Lock()
	if len(s.errs) < benchCapacity {
		s.errs = append(s.errs, err)
	} else {
		s.dropped++
	}
	s.mu.Unlock()
}

func (s *mutexSink) Pop() (err error) {
	s.mu.Lock()
	if n := len(s.errs) - 1; n >= 0 {
		err, s.errs[n], s.errs = s.errs[n], nil, s.errs[:n]
	}
	s.mu.Unlock()
	return err
}

func (s *mutexSink) Drain() error {
	s.mu.Lock()
	if len(s.errs) == 0 && s.dropped == 0 {
		s.mu.Unlock()
		return nil
	}
	errs := s.errs
	if s.dropped > 0 {
		errs = append(errs, &sink.OverflowError{Dropped: s.dropped})
	}
	s.errs, s.dropped = nil, 0
	s.mu.Unlock()
	return errors.Join(errs...)
}

type channelSink struct {
	errs    chan error
	dropped atomic.Uint64
}

func (s *channelSink) Record(err error) {
	select {
	case s.errs <- err:
	default:
		s.dropped.Add(1)
	}
}

func (s *channelSink) Pop() error {
	select {
	case err := <-s.errs:
		return err
	default:
	}
	if s.dropped.Load() == 0 {
		return nil
	}
	return &sink.OverflowError{Dropped: s.dropped.Swap(0)}
}

func (s *channelSink) Drain() (all error) {
	for err := s.Pop(); err != nil; err = s.Pop() {
		all = errors.Join(all, err)
	}
	return all
}

type contender interface {
	Record(error)
	Pop() error
	Drain() error
}

// compare calls all three through one interface, so that none is inlined.
func compare(b *testing.B, run func(*testing.B, contender)) {
	b.Run("sink", func(b *testing.B) { run(b, sink.New(benchCapacity)) })
	b.Run("mutex", func(b *testing.B) { run(b, new(mutexSink)) })
	b.Run("channel", func(b *testing.B) { run(b, &channelSink{errs: make(chan error, benchCapacity)}) })
}

func BenchmarkEmptyDrain(b *testing.B) {
	compare(b, func(b *testing.B, s contender) {
		for b.Loop() {
			if err := s.Drain(); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkRecordPop(b *testing.B) {
	compare(b, func(b *testing.B, s contender) {
		b.ReportAllocs()
		for b.Loop() {
			if s.Record(errA); s.Pop() == nil {
				b.Fatal("the error was lost")
			}
		}
	})
}

func BenchmarkRecordFull(b *testing.B) {
	for _, goroutines := range []int{8, 16} {
		b.Run(fmt.Sprint("goroutines=", goroutines), func(b *testing.B) {
			compare(b, func(b *testing.B, s contender) {
				for range benchCapacity {
					s.Record(errA)
				}
				b.ResetTimer()
				var wg sync.WaitGroup
				for g := range goroutines {
					wg.Go(func() {
						for range (b.N + g) / goroutines {
							s.Record(errA)
						}
					})
				}
				wg.Wait()
			})
		})
	}
}
