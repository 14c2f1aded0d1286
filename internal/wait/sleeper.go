package wait

import "time"

// Sleeper sleeps for short times on behalf of one goroutine, without holding a
// thread. The zero value is ready; Close it when done.
type Sleeper struct {
	timer *time.Timer
	alarm alarm
}

// Sleep returns after d, or on a receive from wake.
func (s *Sleeper) Sleep(d time.Duration, wake <-chan struct{}) {
	if s.timer == nil {
		s.timer = time.NewTimer(d)
	} else {
		s.timer.Reset(d)
	}
	s.alarm.set(d)
	select {
	case <-s.timer.C:
	case <-wake:
	}
}

// Close releases the timers.
func (s *Sleeper) Close() {
	if s.timer != nil {
		s.timer.Stop()
	}
	s.alarm.close()
}
