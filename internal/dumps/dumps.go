// Package dumps notices that the driver is writing a GPU core dump.
//
// Unless it aborts the process, the driver lets the GPU go on after a dump. The work behind the
// fault then runs and is reported as a success, and the error comes up to 350 ms later. So from
// the start of a dump, no work may count as ended. A word that the stream writes behind some work
// is not written until the dump has begun, so work is good if its word was seen before that.
package dumps

import (
	"sync/atomic"
	"time"
)

// A hold lasts for this many ticks after a dump, which is ten times what the driver takes to report
// its fault. They are counted rather than timed, so that a process that is stopped loses none.
const (
	holdTicks = 350
	tick      = 10 * time.Millisecond
)

// hold keeps work from counting as ended, while it is unknown whose fault a dump is about.
type hold struct{ holders atomic.Int32 }

func (h *hold) active() bool { return h.holders.Load() > 0 }

func (h *hold) begin() { h.holders.Add(1) }

func (h *hold) end() { h.holders.Add(-1) }

func (h *hold) endLater() {
	go func() {
		defer h.end()
		for range holdTicks {
			time.Sleep(tick)
		}
	}()
}
