package cuda

// Buffer is device memory that holds elements of type T. T is any type of fixed
// size with no Go pointers in it, laid out as the kernel expects; see [Float16].
//
// A buffer is released by Close or after collection, and in either case only after
// the work that uses it.
type Buffer[T any] struct{ region region }

// Memory is a *[Buffer] or a *[Pinned].
type Memory[T any] interface {
	// Len is the number of elements.
	Len() int
	span([]T) *region
}

func (b *Buffer[T]) span([]T) *region {
	if b == nil {
		return nil
	}
	return &b.region
}

// Len is the number of elements.
func (b *Buffer[T]) Len() int { return lengthOf[T](b.span(nil)) }

// Addr is the buffer's CUdeviceptr, for foreign work and for tables of pointers. It
// is 0 if the buffer is empty or was never allocated, and stale after Close. It keeps
// nothing alive: name the buffer in the work that uses the address. From then on
// the buffer counts as written, unless the caller is the function of a [Stream.Run] that names it.
func (b *Buffer[T]) Addr() uintptr { return b.span(nil).addr() }

// In passes the buffer to work that only reads it. If it is marked, the work is skipped.
func (b *Buffer[T]) In() Arg { return argOf[T](b.span(nil), reads) }

// Out passes the buffer to work that overwrites all of it without reading it. If
// that covers the whole allocation, or a whole part of a split one, success clears
// its mark.
func (b *Buffer[T]) Out() Arg { return argOf[T](b.span(nil), overwrites) }

// InOut passes the buffer to work that reads and writes it, or writes only some of it.
func (b *Buffer[T]) InOut() Arg { return argOf[T](b.span(nil), updates) }

// Shared passes a buffer that many streams use at once, each in places of its own, such as a pool
// of pages. The work keeps it alive, waits for its allocation and is skipped if it is marked, but neither orders nor marks it.
// So the work does not wait for an upload on another stream, a download on another stream does not
// wait for the work, and what failed work left there reads clean.
func (b *Buffer[T]) Shared() Arg { return argOf[T](b.span(nil), shares) }

// Slice gives elements lo up to hi as a buffer of their own. It shares the
// allocation, and its mark, and keeps it from being collected. Closing it does not
// release the allocation; closing the allocation closes it.
func (b *Buffer[T]) Slice(lo, hi int) (*Buffer[T], error) {
	r, sub := b.span(nil), new(Buffer[T])
	if err := narrow[T](r, &sub.region, lo, hi); err != nil {
		return nil, r.device().call("slice a buffer", settings{}).fail(err)
	}
	return sub, nil
}

// Split cuts the buffer, from its start, into parts of the given lengths. They are
// like slices, except that each has its own mark, and work on different parts does
// not conflict. Any rest is a part of its own, and is not returned. The cuts are for
// good; the whole can still be used, and is marked if any part is.
func (b *Buffer[T]) Split(lengths ...int) ([]*Buffer[T], error) {
	r, parts := b.span(nil), make([]*Buffer[T], len(lengths))
	if err := split[T](r, lengths, func(i int) *region { parts[i] = new(Buffer[T]); return &parts[i].region }); err != nil {
		return nil, r.device().call("split a buffer", settings{}).fail(err)
	}
	return parts, nil
}

// ClearMark declares that the buffer's contents are good enough, whatever has failed or
// becomes of the work that is queued so far. It clears the mark that it shares. The mark of a failed allocation stays, and is
// returned.
func (b *Buffer[T]) ClearMark() error {
	r := b.span(nil)
	return r.device().call("clear a mark", settings{}).fail(r.clearMark())
}

// Close releases the buffer without waiting for the GPU. It returns what fails at
// once; if the release has to follow unfinished work, its failure goes to the
// device. Later calls return nil.
func (b *Buffer[T]) Close() error { return b.span(nil).close() }
