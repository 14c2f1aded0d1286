// Package ring is a queue that grows on demand and reuses its slots.
package ring

// Ring is first in, first out. The zero value is empty.
type Ring[T any] struct {
	slots   []T // The length of slots is zero or a power of two.
	head, n int
}

// Len counts the slots in use.
func (r *Ring[T]) Len() int { return r.n }

// At gives the i-th oldest slot. The pointer is good until the next Push.
func (r *Ring[T]) At(i int) *T { return &r.slots[(r.head+i)&(len(r.slots)-1)] }

// Push adds a slot, which holds whatever its last user left in it.
func (r *Ring[T]) Push() *T {
	if r.n == len(r.slots) {
		r.grow()
	}
	r.n++
	return r.At(r.n - 1)
}

func (r *Ring[T]) grow() {
	grown := make([]T, max(4, 2*r.n))
	for i := range r.n {
		grown[i] = *r.At(i)
	}
	r.slots, r.head = grown, 0
}

// Pop removes the oldest slot, which the caller has cleared of pointers.
func (r *Ring[T]) Pop() {
	r.head = (r.head + 1) & (len(r.slots) - 1)
	r.n--
	if r.n == 0 {
		r.head = 0 // A queue that is seldom long then stays in a few cache lines.
	}
}

// Take removes and returns the oldest value.
func (r *Ring[T]) Take() T {
	var zero T
	v := *r.At(0)
	*r.At(0) = zero
	r.Pop()
	return v
}
