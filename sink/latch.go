package sink

import "go.uber.org/atomic"

// Latch keeps the first error that it is given, for good. Reading it consumes
// nothing. The zero value is ready, and is safe for concurrent use. A nil Latch is never set.
type Latch struct {
	err  atomic.Pointer[error]
	done atomic.Pointer[chan struct{}] // made by whoever needs it first
}

// Set keeps err unless it is nil or the latch is already set, and reports
// whether it did.
func (l *Latch) Set(err error) bool {
	if l == nil || err == nil || l.err.Load() != nil {
		return false
	}
	kept := err // so that only a call that gets this far allocates
	if !l.err.CompareAndSwap(nil, &kept) {
		return false
	}
	close(l.channel())
	return true
}

// Err returns the kept error, or nil.
func (l *Latch) Err() error {
	if l == nil {
		return nil
	}
	if p := l.err.Load(); p != nil {
		return *p
	}
	return nil
}

// Done returns a channel that is closed once the latch is set.
func (l *Latch) Done() <-chan struct{} {
	if l == nil {
		return nil
	}
	return l.channel()
}

func (l *Latch) channel() chan struct{} {
	if l.done.Load() == nil {
		ch := make(chan struct{})
		l.done.CompareAndSwap(nil, &ch)
	}
	return *l.done.Load()
}
