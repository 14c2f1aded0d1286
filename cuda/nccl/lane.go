package nccl

import (
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/stream"
)

const (
	// mostUnfinished keeps a stream's collectives, each several driver calls, inside
	// the driver's queue. Beyond it NCCL's launch blocks, and meanwhile NCCL answers
	// "in progress" instead of telling of a dead peer.
	mostUnfinished = 64
	// mostLanes is how many streams are watched before the idle ones are first let go.
	mostLanes = 16
)

// lane is a communicator's work on one stream. The communicator's mu guards it.
type lane struct {
	comm       *comm
	progress   stream.Progress
	stop       func()
	unfinished []queued // oldest first
}

type queued struct {
	number uint64 // among the stream's work
	what   string
}

// watch gives the stream's lane. With renew, it also replaces the lane's source,
// which a Fail may have removed with its abort still to come. That needs calls, so
// that no abort ends a kernel between the two sources.
func (c *comm) watch(s *cuda.Stream, renew bool) (*lane, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	progress := s.Progress()
	l := c.lanes[progress]
	if l == nil {
		l = &lane{comm: c, progress: progress, stop: func() {}}
	} else if !renew {
		return l, nil
	}
	stop, err := s.Watch(stream.Source{Name: c.name, Poll: l.poll, Abort: l.abort})
	if err != nil {
		return nil, err
	}
	l.stop()
	l.stop, c.lanes[progress] = stop, l
	return l, nil
}

func (c *comm) unwatch(match func(*lane) bool) (left int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for progress, l := range c.lanes {
		if match(l) {
			l.stop()
			delete(c.lanes, progress)
		}
	}
	return len(c.lanes)
}

// prune needs issuing, since a lane looks idle until its collective is in the stream.
// The lanes double between two passes, so a collective pays for only a few.
func (c *comm) prune() {
	c.mu.Lock()
	crowded := len(c.lanes) > max(mostLanes, 2*c.busyLanes)
	c.mu.Unlock()
	if crowded {
		c.busyLanes = c.unwatch(func(l *lane) bool {
			l.advance()
			return len(l.unfinished) == 0
		})
	}
}

// advance forgets what has ended, and gives how long the oldest has been running.
func (l *lane) advance() time.Duration {
	_, ended, since := l.progress.Read()
	for len(l.unfinished) > 0 && l.unfinished[0].number <= ended {
		l.unfinished = l.unfinished[1:]
	}
	if len(l.unfinished) == 0 || l.unfinished[0].number > ended+1 {
		return 0
	}
	return time.Since(since)
}

// oldest describes the unfinished collectives.
func (l *lane) oldest() (what string, running time.Duration, count int) {
	l.comm.mu.Lock()
	defer l.comm.mu.Unlock()
	if running = l.advance(); len(l.unfinished) == 0 {
		return "", 0, 0
	}
	return l.unfinished[0].what, running, len(l.unfinished)
}

// add is for the work that is being issued.
func (l *lane) add(what string) {
	number, _, _ := l.progress.Read()
	l.comm.mu.Lock()
	defer l.comm.mu.Unlock()
	l.unfinished = append(l.unfinished, queued{number, what})
}

// poll fails only a stream that has a collective unfinished: other work on it does
// not depend on the communicator.
func (l *lane) poll() error {
	c := l.comm
	what, running, count := l.oldest()
	if count == 0 {
		return nil
	}
	if c.failure.Err() == nil && c.calls.TryLock() {
		defer c.calls.Unlock()
		if c.handle != 0 {
			if r := c.lib.asyncError(c.handle); r.failed() {
				return c.fail(coded(c.lib, c.op(what), r))
			}
		}
	}
	if running > c.limit {
		return c.fail(&Error{Op: c.op(what), Err: stalled(c.limit)})
	}
	return c.failure.Err()
}

func (l *lane) abort(cause error) error {
	c := l.comm
	_ = c.fail(&Error{Op: c.op("communicate"), Err: cause}) // the stream has the cause
	return c.abort()
}
