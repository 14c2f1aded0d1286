package main

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"time"
)

// loop does count operations, waits for the GPU, and says what that cost.
type loop func(count int) (time.Duration, error)

// contender is one way to do a case.
type contender struct {
	run   loop
	check func(count int) error // if set, follows each run, off the clock
}

// figure is the median cost of one operation.
type figure struct {
	time   time.Duration
	allocs float64 // by the whole process, background goroutines included
}

func timed(fn func(count int) error) loop {
	return func(count int) (time.Duration, error) {
		start := time.Now()
		err := fn(count)
		return time.Since(start), err
	}
}

// together shares the operations equally among goroutines.
func together(width int, fn func(worker, count int) error) loop {
	return timed(func(count int) error {
		errs := make([]error, width)
		var workers sync.WaitGroup
		for i := range width {
			workers.Go(func() { errs[i] = fn(i, count/width) })
		}
		workers.Wait()
		return cmp.Or(errs...)
	})
}

// race is interleave after a round that warms everything up.
func race(rounds, count int, contenders ...contender) ([]figure, error) {
	if _, err := interleave(1, count, contenders...); err != nil {
		return nil, err
	}
	return interleave(rounds, count, contenders...)
}

// interleave runs every contender once a round, each round starting one further
// on, so that drifting clocks and each other's leftovers fall on all alike.
func interleave(rounds, count int, contenders ...contender) ([]figure, error) {
	times, allocs := make([][]time.Duration, len(contenders)), make([][]float64, len(contenders))
	for round := range rounds {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			f, err := contenders[i].once(count)
			if err != nil {
				return nil, err
			}
			times[i], allocs[i] = append(times[i], f.time), append(allocs[i], f.allocs)
		}
	}
	figures := make([]figure, len(contenders))
	for i := range figures {
		figures[i] = figure{median(times[i]), median(allocs[i])}
	}
	return figures, nil
}

func (c contender) once(count int) (figure, error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	took, err := c.run(count)
	runtime.ReadMemStats(&after)
	if c.check != nil && err == nil {
		err = c.check(count)
	}
	return figure{took / time.Duration(count), float64(after.Mallocs-before.Mallocs) / float64(count)}, err
}

func median[T time.Duration | float64](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// heap is the bytes that Go has allocated and not yet collected.
func heap() int64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// liveHeap collects twice, since a cleanup's data outlives its object by one cycle.
func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	return heap()
}
