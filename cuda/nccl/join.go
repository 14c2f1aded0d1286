package nccl

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/report"
)

// Join makes this rank's end of a communicator, and waits for the other ranks: until
// ctx's deadline, or else for the [Timeout]. Ranks in one process must join from
// different goroutines. If Join gives up, the attempt is aborted in the background.
//
// Join refuses NCCL's blocking mode, wherever that was set. With NCCL before 2.23, ranks
// may share a process only if NCCL_P2P_DIRECT_DISABLE=1.
func Join(ctx context.Context, dev *cuda.Device, id ID, rank, size int, options ...Option) (*Comm, error) {
	op := fmt.Sprintf("join as rank %d of %d", rank, size)
	limit, err := limitOf(options)
	switch {
	case err != nil:
	case ctx == nil:
		err = misuse("the context is nil")
	case rank < 0 || rank >= size || size > math.MaxInt32:
		err = misuse("a rank is from 0 to one less than the size")
	case id == ID{}:
		err = misuse("the ID is empty: get it from NewID")
	default:
		err = ctx.Err()
	}
	if err != nil {
		return nil, &Error{Op: op, Err: err}
	}
	lib, err := load()
	if err != nil {
		return nil, err
	}
	if where := turnedOn(lib.version(), "NCCL_COMM_BLOCKING"); where != "" {
		return nil, &Error{Op: op, Err: misuse("NCCL_COMM_BLOCKING=1 in %s makes NCCL's calls block, "+
			"so no deadline could be kept: set it to 0 in the environment", where)}
	}
	if _, has := ctx.Deadline(); !has {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, stalled(limit))
		defer cancel()
	}
	c := newComm(lib, dev, rank, size, limit)
	joined, err := c.keepApart(id)
	if err != nil {
		return nil, &Error{Op: op, Err: err}
	}
	defer joined()
	adopted := make(chan bool, 1)
	var attached *cuda.Handle
	if err = c.join(ctx, op, id, adopted); err == nil {
		attached, err = dev.Attach(c.release, cuda.Label(c.name), cuda.CallerSkip(1))
	}
	if adopted <- err == nil; err != nil {
		return nil, err
	}
	return &Comm{c, attached}, nil
}

// join runs the attempt on a goroutine that holds the device, since neither NCCL's
// start nor its abort can be given up. That aborts what the caller does not adopt.
func (c *comm) join(ctx context.Context, op string, id ID, adopted <-chan bool) error {
	outcome := make(chan error, 2)
	go func() {
		outcome <- c.dev.Do(func(cuda.Native) error {
			handle, r := c.lib.join(id, c.rank, c.size)
			c.handle = handle
			if outcome <- c.await(ctx, op, r); !<-adopted {
				c.dev.Record(c.abort())
			}
			return nil
		})
	}()
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return &Error{Op: op, Err: ended(ctx)}
	}
}

// ended explains a wait for peers that ctx ended.
func ended(ctx context.Context) error {
	cause := report.Safe(context.Cause(ctx))
	if cause == context.DeadlineExceeded { //nolint:errorlint // with no explanation of its own
		return report.Errorf("%w: a peer may never have come (the context's deadline overrides GPUSINK_TIMEOUT)", cause)
	}
	if !errors.Is(cause, ctx.Err()) {
		return report.Errorf("%w: %w", ctx.Err(), cause)
	}
	return cause
}

// joining holds the ranks that must be the only ones of their communicators in this
// process. An ID that a second rank came to keeps a nil, so that a third is refused too.
var joining struct {
	sync.Mutex
	byID map[ID]*comm
}

// keepApart refuses ranks that share a process, if NCCL would let one write straight
// into another's buffers. Those come from a pool that no other device may touch, so
// the write would poison the device. A rank that is already waiting fails too.
func (c *comm) keepApart(id ID) (joined func(), err error) {
	v := c.lib.version()
	if v >= sparesPeersBuffers || c.size == 1 ||
		turnedOn(v, "NCCL_P2P_DIRECT_DISABLE") != "" || turnedOn(v, "NCCL_P2P_DISABLE") != "" {
		return func() {}, nil
	}
	joining.Lock()
	defer joining.Unlock()
	if first, taken := joining.byID[id]; taken {
		err = misuse("with NCCL %v, ranks in one process write to each other's buffers, which would be a fault: "+
			"use NCCL %v or later, or start the process with NCCL_P2P_DIRECT_DISABLE=1", v, sparesPeersBuffers)
		if first != nil {
			first.failure.Set(&Error{Op: first.op("join"), Err: err})
		}
		joining.byID[id] = nil
		return nil, err
	}
	if joining.byID == nil {
		joining.byID = map[ID]*comm{}
	}
	joining.byID[id] = c
	return func() {
		joining.Lock()
		defer joining.Unlock()
		if joining.byID[id] == c {
			delete(joining.byID, id)
		}
	}, nil
}
