// Package nccl runs NCCL's collectives on cuda streams, and turns their failures
// into returned errors.
//
// Left to itself, a collective whose peer has gone holds its stream for ever, and
// after an abort the stream reports success. Here an asynchronous error or a timeout
// marks the outputs, aborts the communicator and comes back from the stream's next
// synchronization point. The device stays usable; the communicator does not.
//
// The library is loaded on first use. It is GPUSINK_LIBNCCL if that is set, and
// otherwise is looked for in the usual places.
package nccl

import (
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/stream/group"
)

// ID names a communicator that is about to be made. One process makes it, and sends
// its bytes to the others by any means.
type ID [128]byte

// NewID makes an ID for one communicator. NCCL starts a thread that listens until
// every rank has joined, so this process has to live that long.
func NewID() (ID, error) {
	lib, err := load()
	if err != nil {
		return ID{}, err
	}
	id, r := lib.uniqueID()
	if r != success {
		return ID{}, coded(lib, "make an ID", r)
	}
	return id, nil
}

// Option configures a communicator.
type Option func(*settings)

type settings struct{ limit *time.Duration }

// Timeout is how long a collective may take, from when the work before it has
// ended. The default is [group.Timeout].
func Timeout(limit time.Duration) Option { return func(s *settings) { s.limit = &limit } }

func limitOf(options []Option) (time.Duration, error) {
	var s settings
	for _, o := range options {
		if o != nil {
			o(&s)
		}
	}
	switch {
	case s.limit == nil:
		return group.Timeout()
	case *s.limit <= 0:
		return 0, misuse("the timeout is %v: want a time above zero", *s.limit)
	}
	return *s.limit, nil
}

// Comm is one rank's end of a communicator. It is safe for concurrent use, but every
// rank must queue the same collectives in the same order. It is released by Close,
// after collection or when its device shuts down.
type Comm struct {
	*comm
	attached *cuda.Handle
}

// Borrow wraps an ncclComm_t that other code made on dev. It is never destroyed or
// aborted here, since both free it. When it fails, abort is called once, and must
// call ncclCommAbort or otherwise end its kernels; the handle is not used after that.
// done, if not nil, is called once the Comm is released; it is not called if Borrow fails.
//
// Until then the owner must not abort the communicator, which would let unfinished
// results read clean, and must make its own calls inside [Comm.Run]. If it is a
// blocking communicator, no deadline ends a call that blocks, as its first can.
func Borrow(dev *cuda.Device, handle uintptr, abort func() error, done func(), options ...Option) (*Comm, error) {
	const op = "borrow a communicator"
	limit, err := limitOf(options)
	if err == nil && (handle == 0 || abort == nil) {
		err = misuse("its handle or its abort function is nil")
	}
	if err != nil {
		return nil, &Error{Op: op, Err: err}
	}
	lib, err := load()
	if err != nil {
		return nil, err
	}
	rank, size, ordinal, r := lib.shape(handle)
	if r != success {
		return nil, coded(lib, op, r)
	}
	if dev != nil && ordinal != dev.Ordinal() {
		return nil, &Error{Op: op, Err: misuse("it is on device %d, not device %d", ordinal, dev.Ordinal())}
	}
	c := newComm(lib, dev, rank, size, limit)
	c.handle, c.loan = handle, &loan{abort, done}
	attached, err := dev.Attach(c.release, cuda.Label(c.name), cuda.CallerSkip(1))
	if err != nil {
		return nil, err
	}
	return &Comm{c, attached}, nil
}

func (c *Comm) valid() bool { return c != nil && c.comm != nil }

var errNilComm = &Error{Op: "use a communicator", Err: misuse("it is nil or was not made by Join or Borrow")}

// Rank is this end's number, from 0.
func (c *Comm) Rank() int {
	if !c.valid() {
		return -1
	}
	return c.rank
}

// Size is the number of ranks.
func (c *Comm) Size() int {
	if !c.valid() {
		return 0
	}
	return c.size
}

// Err returns the [*Error] that ended the communicator, or nil. It consumes nothing.
// A failure is looked for only while a collective is unfinished.
func (c *Comm) Err() error {
	if !c.valid() {
		return errNilComm
	}
	return c.failure.Err()
}

// Close refuses new collectives, and waits for neither the GPU nor the peers. The
// release follows the unfinished collectives, and its failure goes to the device.
// NCCL may make it wait for the ranks on this host to close theirs.
func (c *Comm) Close() error {
	if !c.valid() {
		return errNilComm
	}
	if c.closed.Swap(true) {
		return nil
	}
	// Destroying frees device memory, which waits for running kernels. Waiting only
	// for its start lets a later Sync of the device wait for its end.
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		c.closeAside(c.attached)
	}()
	select {
	case <-closed:
	case <-c.releasing:
	}
	return nil
}
