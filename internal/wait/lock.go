package wait

import "sync"

// Lock is mu.Lock for a lock that is held for well under a microsecond. A sync.Mutex parks at once if other goroutines
// can run, and a wake-up costs as much as many launches. So this tries for some microseconds first.
func Lock(mu *sync.Mutex) {
	for range 300 {
		if mu.TryLock() {
			return
		}
		pause() //nolint:staticcheck // The time that it takes is its effect.
	}
	mu.Lock()
}

// pause leaves the lock's cache line to its holder for a moment.
//
//go:noinline
func pause() (n int) {
	for i := range 50 {
		n += i * i
	}
	return n
}
