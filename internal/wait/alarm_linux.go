package wait

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// alarm makes a short Go timer fire on time. An idle Go process on Linux waits
// in epoll, which counts in whole milliseconds. A timerfd that the runtime's
// poller watches ends that wait early, and the scheduler then finds the timer
// due. Nobody reads the descriptor: setting it again clears it.
type alarm struct {
	file   *os.File
	fd     int
	broken bool // sleeps are then merely coarser
}

func (a *alarm) set(d time.Duration) {
	if a.file == nil && !a.broken {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if a.broken = err != nil; err == nil {
			a.file, a.fd = os.NewFile(uintptr(fd), "timerfd"), fd
		}
	}
	if !a.broken {
		a.broken = unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil) != nil
	}
}

func (a *alarm) close() {
	if a.file != nil {
		_ = a.file.Close() // nothing was written
	}
	*a = alarm{}
}
