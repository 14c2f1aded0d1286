package wait

import "time"

// Sleeper sleeps for short times on behalf of one goroutine, without holding a
// thread. The zero value is ready; Close it when done.
type Sleeper struct {
	timer *time.Timer
	// The first alarm is lost if it rings just as the scheduler goes idle, so a second follows it.
	alarm, second alarm
}

const secondAfter = 50 * time.Microsecond

// Sleep returns after d, or on a receive from wake.
func (s *Sleeper) Sleep(d time.Duration, wake <-chan struct{}) {
	if s.timer == nil {
		s.timer = time.NewTimer(d)
	} else {
		s.timer.Reset(d)
	}
	s.alarm.set(d)
	s.second.set(d + secondAfter)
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
	s.second.close()
}
