package driver

import (
	"slices"
	"sync"
)

const (
	linesPerCaller = 2 // a failed call logs its reason, and then its own name
	mostCallers    = 64
)

// Log keeps the end of the error log for each of the latest callers. It serves
// TakeLog, and its zero value is ready.
type Log struct {
	mu      sync.Mutex
	callers []callerLog // the one that logged last is last
}

type callerLog struct {
	caller uint64
	lines  []string
}

// Add records a line that was logged during a call of caller's.
func (l *Log) Add(caller uint64, line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines := append(l.takeLocked(caller), line)
	if len(l.callers) == mostCallers {
		l.callers = slices.Delete(l.callers, 0, 1)
	}
	l.callers = append(l.callers, callerLog{caller, lines[max(0, len(lines)-linesPerCaller):]})
}

// Take gives caller's lines, oldest first, and forgets them.
func (l *Log) Take(caller uint64) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.takeLocked(caller)
}

func (l *Log) takeLocked(caller uint64) []string {
	i := slices.IndexFunc(l.callers, func(c callerLog) bool { return c.caller == caller })
	if i < 0 {
		return nil
	}
	lines := l.callers[i].lines
	l.callers = slices.Delete(l.callers, i, i+1)
	return lines
}
