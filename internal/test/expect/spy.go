package expect

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
)

// spy is a test whose failures are kept, not passed on.
type spy struct {
	testing.TB
	mu       sync.Mutex
	failures []string
	cleanups []func()
}

func (s *spy) Cleanup(fn func()) { s.cleanups = append(s.cleanups, fn) }

func (s *spy) Errorf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures = append(s.failures, fmt.Sprintf(format, args...))
}

func (s *spy) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

// Failures runs a test to its end, and returns what it failed for.
func Failures(t *testing.T, test func(testing.TB)) []string {
	s, done := &spy{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		test(s)
	}()
	<-done
	for _, fn := range slices.Backward(s.cleanups) {
		fn()
	}
	return s.failures
}
