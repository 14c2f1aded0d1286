package cuda

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/stream"
)

// Stream is a queue of work that runs in order. Calls that put work on it return
// no error and have copied their arguments when they return. Their failures, up to
// 16, wait in the stream for [Stream.Sync] or a download.
//
// A stream holds 256 unfinished pieces of work and 32 MiB of staged uploads; at
// either bound, the next call waits.
type Stream struct {
	own *streamOwner
	how settings // how applies to the work queued through this handle.

	scoped *stream.Stream // scoped is set by WithContext, and then stands in for own.inner.
}

// streamOwner is shared by the handles that With makes.
type streamOwner struct {
	dev      *Device
	label    string
	inner    *stream.Stream
	queue    *queue
	releaser *releaser
	ctx      context.Context
	capture  *capture // capture is set for the stream that Capture gives its function.
}

// NewStream makes a stream that does not synchronize with the default stream.
func (dev *Device) NewStream(options ...StreamOption) (*Stream, error) {
	how := streamSettings(options)
	return dev.newStream(dev.call("create stream", how), how, nil)
}

// BorrowStream wraps a CUstream of this device's context that another library owns;
// 0 is the default stream. It is never destroyed here. done, if not nil, is called
// once the Stream is closed or collected and its work has ended; it is not called
// if BorrowStream fails.
//
// Sync and Callback also wait for the owner's work. While the owner captures the
// stream into a graph, our work on it is refused and the capture is left intact.
// The owner must not begin a capture while one of our calls is queuing work.
func (dev *Device) BorrowStream(handle uintptr, done func(), options ...StreamOption) (*Stream, error) {
	how := streamSettings(options)
	return dev.newStream(dev.call("borrow stream", how), how, &streamLoan{driver.Stream(handle), done})
}

type streamLoan struct {
	handle driver.Stream
	done   func()
}

func streamSettings(options []StreamOption) (how settings) {
	for _, o := range options {
		if o != nil {
			how = o.applyTo(how)
		}
	}
	return how
}

func (dev *Device) newStream(c call, how settings, loan *streamLoan) (*Stream, error) {
	own := &streamOwner{dev: dev, label: how.label, ctx: how.ctx}
	if own.ctx == nil {
		own.ctx = context.Background()
	}
	err := dev.now(c, func(d *device) error {
		if loan != nil && how.priority != 0 {
			return misuse("a borrowed stream has the priority that its owner gave it")
		}
		q := &queue{dev: d}
		backend, err := q.open(c, loan, how.priority)
		if err != nil {
			return err
		}
		d.sanitizer.add(q, loan != nil)
		inner, err := d.inner.NewStream(backend, stream.Options{Label: how.label, Context: how.ctx, Exclusive: loan == nil})
		if err != nil {
			if borrowed, ok := backend.(*borrowedQueue); ok {
				borrowed.loan.release = func() error { return nil }
			}
			return errors.Join(err, backend.Close())
		}
		// The handle has a cleanup that leads to the releaser, so the releaser gets a copy:
		// GODEBUG=checkfinalizers=1 would abort on the cycle.
		closer := *inner
		own.inner, own.queue, own.releaser = inner, q, &releaser{release: closer.Close, hostOnly: true}
		if borrowed, ok := backend.(*borrowedQueue); ok {
			stopCounting := borrowed.stopCounting
			own.releaser.release = func() error { stopCounting(); return closer.Close() }
		}
		return attach(own.releaser, d, d.frees, own, finalizer.Options{Op: "close", Kind: "stream", Label: how.label, PC: c.pc})
	})
	if err != nil {
		return nil, err
	}
	return &Stream{own: own}, nil
}

type backend interface {
	stream.Backend
	Close() error
}

func (q *queue) open(c call, loan *streamLoan, priority int32) (backend, error) {
	d := q.dev
	if err := q.start(); err != nil {
		return nil, err
	}
	if loan == nil {
		if err := q.create(priority); err != nil {
			q.stop()
			return nil, err
		}
		q.frees.Start(&d.caches.Device, q.handle)
		return q, nil
	}
	q.handle = loan.handle
	q.frees.Start(&d.caches.Device, q.handle)
	b := &borrowedQueue{queue: q, loan: releaser{release: telling(loan.done), hostOnly: true}}
	err := d.checkStream(loan.handle)
	if err == nil {
		err = attach(&b.loan, d, d.foreign, b, finalizer.Options{Op: "return", Kind: "borrowed stream", Label: c.label, PC: c.pc})
	}
	if err == nil && !b.loan.resource.Retain() {
		err = d.inner.Usable()
	}
	if err != nil {
		q.stop()
		return nil, err
	}
	d.openLoans.Add(1)
	b.stopCounting = sync.OnceFunc(func() { d.openLoans.Add(-1) })
	return b, b.loan.close() // It is retained, so the release follows the backend's Close.
}

func (q *queue) create(priority int32) error {
	var r driver.Result
	if priority == 0 {
		q.handle, r = q.dev.drv.StreamCreate()
		return q.dev.cu.Check("cuStreamCreate", r)
	}
	q.handle, r = q.dev.drv.StreamCreateWithPriority(priority)
	return q.dev.cu.Check("cuStreamCreateWithPriority", r)
}

func (d *device) checkStream(handle driver.Stream) error {
	if handle == driver.StreamPerThread {
		return misuse("the per-thread default stream cannot be borrowed, since goroutines change threads")
	}
	context, r := d.drv.StreamGetCtx(handle)
	if r == driver.Success && context != d.cu.Handle {
		return misuse("the stream belongs to another context than device %d's", d.ordinal)
	}
	return d.cu.Check("cuStreamGetCtx", r)
}

// telling gives the release of something borrowed, which only tells its owner.
func telling(done func()) func() error {
	return func() error {
		if done != nil {
			done()
		}
		return nil
	}
}

func (s *Stream) valid() bool { return s != nil && s.own != nil }

// inner is nil for a nil stream, which package stream reports.
func (s *Stream) inner() *stream.Stream {
	if !s.valid() {
		return nil
	}
	if s.scoped != nil {
		return s.scoped
	}
	return s.own.inner
}

// work must be called straight from the exported function, since it counts frames to find the user's line.
func (s *Stream) work(kind stream.Kind, op string, skip int) stream.Work {
	w := stream.Work{Kind: kind, Op: op}
	if s.valid() {
		if w.Label = s.how.label; !s.own.queue.dev.blame {
			return w
		}
		skip += s.how.skip
	}
	w.PC = rt.Caller(2 + skip)
	return w
}

// Device is the device that the stream belongs to.
func (s *Stream) Device() *Device {
	if !s.valid() {
		return nil
	}
	return s.own.dev
}

// device is nil for a nil stream.
func (s *Stream) device() *device {
	if !s.valid() {
		return nil
	}
	return s.own.queue.dev
}

// With returns another handle on the same stream. Work queued through it carries
// the given [Label] and [CallerSkip]. Closing either handle closes the stream.
func (s *Stream) With(options ...Option) *Stream {
	if !s.valid() {
		return s
	}
	with := *s
	with.how = s.how.with(options)
	return &with
}

// WithContext returns another handle on the same stream, so that a pooled stream can follow a
// request. Once ctx ends, work queued through the handle is skipped and stops waiting for room.
// Its callbacks and the [Trace] get ctx. The stream's own [Context] still applies. The handles
// share the stream's failures, so sync it before the next request takes it. A capture ignores ctx.
func (s *Stream) WithContext(ctx context.Context) *Stream {
	if !s.valid() {
		return s
	}
	with := *s
	with.how.ctx, with.scoped = ctx, s.own.inner.WithContext(ctx)
	return &with
}

// context ends with the handle's context or the stream's.
func (s *Stream) context() (context.Context, context.CancelFunc) {
	if s.how.ctx == nil {
		return s.own.ctx, func() {}
	}
	ctx, cancel := context.WithCancel(s.how.ctx)
	stop := context.AfterFunc(s.own.ctx, cancel)
	return ctx, func() { stop(); cancel() }
}

// Sync waits for the work and callbacks queued so far. Then it returns the stream's
// failures, and those with no owner unless the device has a [Handler], as a
// [*SyncError]. If ctx ends first, it returns a [*TimeoutError] and loses nothing.
func (s *Stream) Sync(ctx context.Context) error {
	defer runtime.KeepAlive(s)
	if s.capturing() != nil {
		w := s.work(stream.Bookkeeping, "sync", 0)
		return s.refuseInCapture(&w)
	}
	return s.flush(ctx, s.inner().Sync(ctx))
}

// Poll reports, without waiting or draining, whether all work and callbacks have
// ended. Its error is the device's fatal error, or says that the stream is closed.
func (s *Stream) Poll() (idle bool, err error) {
	defer runtime.KeepAlive(s)
	if s.capturing() != nil {
		w := s.work(stream.Bookkeeping, "poll", 0)
		return false, s.refuseInCapture(&w)
	}
	return s.inner().Poll()
}

// Callback runs fn once, on a goroutine of the stream's own, after the earlier work
// and callbacks and after the writers of the buffers named. It holds up no GPU work.
// Its error or panic comes back from the next synchronization point.
//
// status is nil if all is well. Otherwise it is the device's fatal error, a mark on
// a named buffer, or an earlier failure on the stream that was undelivered when the
// callback was queued. fn runs whatever the status. It may queue work, close
// things and sync; give the sync fn's ctx, so that it does not wait for fn.
//
// With 4,096 callbacks unfinished, Callback waits, unless a callback called it.
func (s *Stream) Callback(fn func(ctx context.Context, status error) error, buffers ...Arg) {
	w := s.work(stream.Bookkeeping, "callback", 0)
	if s.refuseInCapture(&w) != nil {
		return
	}
	uses, err := s.named(nil, buffers)
	err = cmp.Or(err, s.unseen(&w, uses))
	if err != nil && fn != nil {
		s.refuse(&w, err, nil)
		told := fn
		fn, uses = func(ctx context.Context, _ error) error { return told(ctx, err) }, nil
	}
	if s.valid() && fn != nil && s.own.dev.d.config.Callback != nil {
		fn = s.own.dev.d.config.Callback(fn)
	}
	s.inner().Callback(&w, fn, uses...)
	runtime.KeepAlive(buffers)
	runtime.KeepAlive(s)
}

// Refuse stands for work that a library cannot queue, as when shapes do not match. Like
// a launch that the driver refuses, it marks the outputs among uses and comes back from
// the next synchronization point. With a nil reason it does nothing.
func (s *Stream) Refuse(name string, reason error, uses ...Arg) {
	if reason == nil {
		return
	}
	w := s.work(stream.Bookkeeping, "call", 0)
	w.Name = name
	held, _ := s.named(nil, uses) // The caller's reason comes first.
	s.refuse(&w, reason, held)
	runtime.KeepAlive(uses)
	runtime.KeepAlive(s)
}

// refuse records a mistake in a piece of work, and marks its outputs.
func (s *Stream) refuse(w *stream.Work, mistake error, uses []stream.Use) {
	if c := s.capturing(); c != nil {
		_ = c.fail(w, mistake) // Capture returns it.
		return
	}
	s.inner().Submit(w, func() error { return mistake }, uses...)
}

// Watch attaches something that the stream's work depends on and that fails out of
// band, until stop is called. Its functions run with the context current. See [stream.Stream.Watch].
func (s *Stream) Watch(source stream.Source) (stop func(), err error) {
	defer runtime.KeepAlive(s)
	if s.capturing() != nil {
		w := s.work(stream.Bookkeeping, "watch", 0)
		return nil, s.refuseInCapture(&w)
	}
	if poll, abort := source.Poll, source.Abort; s.valid() && poll != nil {
		d := s.own.dev.d
		source.Poll = func() error { return d.cu.Foreign(poll) }
		if abort != nil {
			source.Abort = func(cause error) error { return d.cu.Foreign(func() error { return abort(cause) }) }
		}
	}
	return s.inner().Watch(source)
}

// Fail declares that the stream's unfinished work has failed, marks what it writes
// and aborts the watched sources. See [stream.Stream.Fail].
func (s *Stream) Fail(cause error) {
	if c := s.capturing(); c != nil {
		c.failure.Set(report.Safe(cause))
		return
	}
	s.inner().Fail(cause)
	runtime.KeepAlive(s)
}

// Close refuses new work. It does not wait: unfinished work and callbacks go on, and
// the stream's undelivered failures pass to the device. Later calls return nil.
func (s *Stream) Close() error {
	if !s.valid() {
		return isNil("stream")
	}
	if s.own.capture != nil { // The capture ends it.
		return nil
	}
	defer runtime.KeepAlive(s)
	return s.own.releaser.close()
}
