package cuda

import (
	"context"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/cumem"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/sink"
	"github.com/gpusink/gpusink/stream"
)

// The host opens a latch once its polls have seen enough. Those go on while a load or a free waits in the driver for the latched stream.

// latch is a word that a queue waits for, and that a goroutine of ours sets. It is the stream.Witness of the work that waits.
type latch struct {
	dev     *device
	block   *cumem.Block // The block is nil until the latch is queued.
	holders atomic.Int32
	failure sink.Latch      // The wait returned the failure.
	ctx     context.Context // ctx ends once the work is over, as it is when the device dies.
	cancel  context.CancelFunc
}

// newLatch gives a latch that the caller must drop.
func (d *device) newLatch() *latch {
	l := &latch{dev: d}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.holders.Store(1)
	return l
}

// queue holds the stream's later work until wait has returned, on a goroutine of its own. It is for an issue function.
func (l *latch) queue(s *Stream, wait func(context.Context) error) (err error) {
	d, q := l.dev, s.own.queue
	if !d.root.Retain() {
		return d.inner.Usable()
	}
	l.block, err = d.pinned(int64(raw.Size[latchWords]()))
	if err != nil {
		d.root.Release()
		return err
	}
	l.words().open.Store(0)
	l.words().verdict.Store(0)
	if !d.hasWords() { // Only the caller can wait.
		ctx, cancel := s.context()
		defer cancel()
		l.failure.Set(wait(ctx))
		return ctx.Err()
	}
	if err := q.submit("cuStreamWaitValue32", func() driver.Result { return d.drv.StreamWaitValue32(q.handle, l.block.Ptr, 1) }); err != nil {
		return err
	}
	l.holders.Add(1)
	go func() {
		defer l.drop()
		if err := wait(l.ctx); l.ctx.Err() == nil {
			l.failure.Set(err)
		}
		l.words().open.Store(1)
	}()
	return nil
}

// latchWords is a latch's pinned memory. The verdict is for the work behind it to read.
type latchWords struct{ open, verdict atomic.Uint32 }

func (l *latch) words() *latchWords { return &raw.Slice[latchWords](l.block.Bytes)[0] }

func (l *latch) Failure() error                  { return l.failure.Err() }
func (*latch) Examine(*stream.Entry, error) bool { return false }

func (l *latch) Retain() bool {
	l.holders.Add(1)
	return true
}

func (l *latch) Release() {
	l.cancel()
	l.drop()
}

func (l *latch) drop() {
	if l.holders.Add(-1) == 0 && l.block != nil {
		l.block.Release()
		l.dev.root.Release()
	}
}
