package nccl

import (
	"cmp"
	"runtime"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
)

// NCCL keeps state on the calling thread, and Go hands that thread to other goroutines.
// One that is left inside a group accepts collectives and never launches them.

var errOpenGroup = misuse("an NCCL group was left open on its thread: match each ncclGroupStart with ncclGroupEnd")

// reentry refuses a use of the communicator from the function that was given to its Run.
func (c *comm) reentry(what string) error {
	if c.caller.Load() != rt.Goroutine() {
		return nil
	}
	return &Error{Op: c.op(what), Err: misuse("it would wait for itself: the caller is a function that was given to this communicator's Run")}
}

// endGroups ends the thread's groups and counts them. NCCL cannot be asked how many
// there are, but an inner one always ends with success. If the outermost does too, the
// count costs one call too many, which NCCL refuses with a warning.
func endGroups(lib library) (count int, outermost result) {
	for ; ; count++ {
		switch r := lib.groupEnd(); r {
		case success:
		case invalidUsage:
			return count, success
		default:
			return count + 1, r
		}
	}
}

// callCollective makes k's call, and fails the communicator if that goes wrong, even
// by Goexit. It needs calls.
func (c *comm) callCollective(op string, k collective, n cuda.Native) {
	// A group of our own that ends with inProgress shows, with no warning, that no other
	// is open. A borrowed communicator gets none: if it blocks, its owner may count on
	// the kernel being in the stream when a call returns.
	ours := 0
	if c.loan == nil && c.size > 1 && c.lib.version() >= launchesInBackground && c.lib.groupStart() == success {
		ours = 1
	}
	if k.users {
		c.caller.Store(rt.Goroutine())
		defer c.caller.Store(0)
	}
	var r result
	report.Guard(func() error {
		r = result(k.call(c.handle, n))
		return nil
	}, func(err error, _ bool) {
		if err != nil {
			c.failure.Set(&Error{Op: op, Err: err})
		} else if r.failed() {
			c.failure.Set(coded(c.lib, op, r))
		}
		if ours == 0 && !k.users {
			return
		}
		switch count, outermost := endGroups(c.lib); {
		case count > ours:
			c.failure.Set(&Error{Op: op, Err: errOpenGroup})
		case count < ours:
			c.failure.Set(coded(c.lib, op, invalidUsage))
		case outermost.failed():
			c.failure.Set(coded(c.lib, op, outermost))
		}
	})
}

// callOwner runs a function that came with a loan.
func (c *comm) callOwner(fn func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	report.Guard(fn, func(failure error, _ bool) {
		if count, _ := endGroups(c.lib); count > 0 {
			failure = cmp.Or(failure, errOpenGroup)
		}
		err = failure
	})
	return err
}

// tidyThread follows a call that has ended well, and needs calls. Old releases leave
// the call's record on its thread, where another communicator would crash on it. From
// 2.19 the next use of the communicator clears it, and before that the next group.
func (c *comm) tidyThread() result {
	if c.lib.version() >= tidiesThreads {
		return success
	}
	_, _, _, r := c.lib.shape(c.handle)
	if r == success {
		r = c.lib.groupStart()
	}
	if r == success {
		r = c.lib.groupEnd()
	}
	return r
}
