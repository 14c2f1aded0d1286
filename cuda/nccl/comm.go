package nccl

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/sink"
	"github.com/gpusink/gpusink/stream"
)

// comm is a Comm without its handle, which the release and the streams' sources
// must not keep alive.
type comm struct {
	lib        library
	dev        *cuda.Device
	rank, size int
	name       string
	limit      time.Duration
	loan       *loan // nil unless it is borrowed

	// failure is set before an abort, and a stream polls before it retires work. So
	// a kernel that the abort ended is never taken as good.
	failure   sink.Latch
	closed    atomic.Bool
	captured  atomic.Bool   // The communicator has been in a graph.
	caller    atomic.Uint64 // The caller is a goroutine in a call of the user's, which holds issuing and calls.
	closer    atomic.Uint64 // The closer is a goroutine in closeAside, until its failure is recorded.
	releasing chan struct{} // closed when the release starts

	// issuing admits one collective until its kernel is in the stream, or one abort or
	// release. So a call in progress is aborted only from the thread that made it: up
	// to 2.18, NCCL would otherwise free the communicator under it.
	issuing   chan struct{}
	busyLanes int // how many the last prune kept; issuing guards it

	// calls is held across each call that names handle. A poll only tries it.
	// It is taken after issuing.
	calls  sync.Mutex
	handle uintptr // 0 once it is freed or given back

	mu     sync.Mutex // guards the lanes; taken after calls
	lanes  map[stream.Progress]*lane
	graphs map[stream.Progress]func() // Each closes a graph. The key is the stream that captured it.
}

type loan struct {
	abort func() error
	done  func()
}

func newComm(lib library, dev *cuda.Device, rank, size int, limit time.Duration) *comm {
	c := &comm{
		lib: lib, dev: dev, rank: rank, size: size, limit: limit,
		name:      fmt.Sprintf("NCCL rank %d of %d", rank, size),
		releasing: make(chan struct{}), issuing: make(chan struct{}, 1),
		lanes: map[stream.Progress]*lane{}, graphs: map[stream.Progress]func(){},
	}
	return c
}

func (c *comm) op(what string) string {
	return fmt.Sprintf("%s as rank %d of %d", what, c.rank, c.size)
}

// fail keeps the first failure and returns it. The caller sees to the abort.
func (c *comm) fail(err error) error {
	c.failure.Set(err)
	return c.failure.Err()
}

// until polls until done is true. It gives up when ctx ends or something fails.
func (c *comm) until(ctx context.Context, op string, done func() (bool, error)) error {
	// NCCL takes some tens of microseconds to launch, far less than a timer's grain.
	// The spins are counted too, since a test's clock may stand still until all sleep.
	const spinFor, mostSpins, pause = 500 * time.Microsecond, 4096, 200 * time.Microsecond
	for start, spins := time.Now(), 0; ; spins++ {
		if err := c.failure.Err(); err != nil {
			return err
		}
		if over, err := done(); over || err != nil {
			return err
		}
		if err := c.dev.Err(); err != nil {
			return &Error{Op: op, Err: err}
		}
		if ctx.Err() != nil {
			return &Error{Op: op, Err: ended(ctx)}
		}
		if spins < mostSpins && time.Since(start) < spinFor {
			runtime.Gosched()
		} else {
			time.Sleep(pause)
		}
	}
}

// await sees a call through that returned r. While that is inProgress, a thread of
// NCCL's is making the call, and nothing of it may be in the stream yet. The
// caller stays on the thread that made the call, and aborts there if await fails.
func (c *comm) await(ctx context.Context, op string, r result) error {
	if r.failed() {
		return coded(c.lib, op, r)
	}
	return c.until(ctx, op, func() (bool, error) {
		if !c.calls.TryLock() { // by a poll
			return false, nil
		}
		defer c.calls.Unlock()
		if r = c.lib.asyncError(c.handle); r == success {
			r = c.tidyThread()
		}
		if r.failed() {
			return false, coded(c.lib, op, r)
		}
		return r == success, nil
	})
}

// abort ends the communicator's kernels and frees it. When it returns, whoever made
// the call, NCCL will launch nothing more. It needs the context current.
func (c *comm) abort() error {
	c.issuing <- struct{}{} // Its holder sees the failure, and gives up.
	defer func() { <-c.issuing }()
	return c.abortIssuing()
}

func (c *comm) abortIssuing() error {
	c.closeGraphs()
	c.calls.Lock()
	defer c.calls.Unlock()
	handle := c.handle
	if c.handle = 0; handle == 0 {
		return nil
	}
	if c.loan != nil {
		if err := c.callOwner(c.loan.abort); err != nil {
			return &Error{Op: c.op("abort"), Err: err}
		}
	} else if c.captured.Load() && c.dev.Err() != nil {
		// A dead device destroys no graph, so this abort may never return. It launches nothing either.
		go func() {
			runtime.LockOSThread() // NCCL changes the thread's context.
			c.lib.abort(handle)
		}()
	} else if r := c.lib.abort(handle); r.failed() && c.dev.Err() == nil {
		return coded(c.lib, c.op("abort"), r)
	}
	return nil
}

// abandon fails the communicator from a call that may not wait for the abort.
func (c *comm) abandon(err error) {
	if c.failure.Err() != nil {
		return
	}
	_ = c.fail(err) // returned by Err and by later collectives
	go c.abortAside()
}

// abortAside needs a goroutine of its own.
func (c *comm) abortAside() {
	abort := func(cuda.Native) error {
		c.dev.Record(c.abort())
		return nil
	}
	if c.dev.Do(abort) != nil {
		// The peers of a dead device have to hear too. NCCL changes the thread's
		// context, so the thread ends with this goroutine.
		runtime.LockOSThread()
		_ = abort(cuda.Native{})
	}
}
