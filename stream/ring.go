package stream

// ring is a queue that grows on demand and reuses its slots.
type ring[T any] struct {
	slots   []T // Its length is zero or a power of two.
	head, n int
}

func (r *ring[T]) len() int { return r.n }

// at gives the i-th oldest slot. The pointer is good until the next push.
func (r *ring[T]) at(i int) *T { return &r.slots[(r.head+i)&(len(r.slots)-1)] }

// push adds a slot, which holds whatever its last user left in it.
func (r *ring[T]) push() *T {
	if r.n == len(r.slots) {
		r.grow()
	}
	r.n++
	return r.at(r.n - 1)
}

func (r *ring[T]) grow() {
	grown := make([]T, max(4, 2*r.n))
	for i := range r.n {
		grown[i] = *r.at(i)
	}
	r.slots, r.head = grown, 0
}

// pop removes the oldest slot, which the caller has cleared of pointers.
func (r *ring[T]) pop() {
	r.head = (r.head + 1) & (len(r.slots) - 1)
	if r.n--; r.n == 0 {
		r.head = 0 // A queue that is seldom long then stays in a few cache lines.
	}
}

// take removes and returns the oldest value.
func (r *ring[T]) take() T {
	var zero T
	v := *r.at(0)
	*r.at(0) = zero
	r.pop()
	return v
}
