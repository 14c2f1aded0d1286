package libcuda

import (
	"sync"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/rt"
)

// longestLine is twice what the driver keeps of a line in its own buffer.
const longestLine = 512

var (
	errorLog      driver.Log
	logTrampoline = sync.OnceValues(func() (uintptr, error) { return dl.NewCallback(logged) })
)

// startLog has the driver send its log here for good. The log only adds to errors,
// so a failure just turns the feature off.
func (l *library) startLog() {
	if l.lacks[driver.ErrorLog] {
		return
	}
	entry, err := logTrampoline()
	l.lacks[driver.ErrorLog] = err != nil || call(l.logsRegisterCallback, entry, 0, 0) != driver.Success
}

// logged is the one CUlogsCallback. On the thread of a call from Go, it runs on the
// caller's goroutine. NVIDIA does not promise that thread: from another, nobody
// takes the line.
func logged(_, level, text, length uintptr) uintptr {
	if int32(level) == logLevelError {
		errorLog.Add(rt.Goroutine(), dl.StringIn(dl.Bytes(text, int(min(length, longestLine)))))
	}
	return 0
}

func (l *library) TakeLog() []string { return errorLog.Take(rt.Goroutine()) }
