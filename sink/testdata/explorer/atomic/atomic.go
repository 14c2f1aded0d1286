// Package atomic stands in for go.uber.org/atomic, with a scheduler around each step.
package atomic

// Before runs ahead of each step, and After behind it with what the step returned.
var (
	Before = func() {}
	After  = func(uint64) {}
)

// Word is an integer whose value the explorer reads, as V, without taking a step.
type Word[T uint32 | uint64] struct{ V T }

type (
	Uint32 = Word[uint32]
	Uint64 = Word[uint64]
)

func (w *Word[T]) Load() T {
	Before()
	After(uint64(w.V))
	return w.V
}

func (w *Word[T]) Store(v T) {
	Before()
	w.V = v
	After(0)
}

func (w *Word[T]) Add(n T) T {
	Before()
	w.V += n
	After(uint64(w.V))
	return w.V
}

func (w *Word[T]) Inc() T { return w.Add(1) }

func (w *Word[T]) CompareAndSwap(old, next T) bool {
	Before()
	if w.V != old {
		After(0)
		return false
	}
	w.V = next
	After(1)
	return true
}
