package nccl

import (
	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/report"
)

// use names the communicator in a collective, and has the ranks tell each other whether their shares proved good.
func (c *Comm) use(k collective, what string) cuda.Arg {
	if c.size == 1 {
		return c.attached.Use()
	}
	inner := c.comm // The agreement outlives the call, and must not keep the Comm from being collected.
	return c.attached.Agree(&cuda.Agreement{
		Rank: c.rank,
		// The user's own call may involve only some ranks, and the peers of a borrowed communicator may run other code.
		Wait: k.users || c.loan != nil,
		Exchange: func(s *cuda.Stream, n cuda.Native, word uintptr) error {
			return inner.issue(s, collective{name: what, call: func(comm uintptr, n cuda.Native) int {
				return int(inner.lib.allReduce(comm, n.Stream, word, word, 1, typeUint32, Max))
			}}, n)
		},
		Failed: func(rank int) error {
			return &Error{Op: inner.op(what), Err: report.Errorf("rank %d sent data from work that failed there", rank)}
		},
		Broken: func() { inner.abandon(&Error{Op: inner.op(what), Err: errSkipped}) },
	})
}
