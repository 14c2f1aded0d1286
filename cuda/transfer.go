package cuda

import (
	"context"
	"runtime"
	"sync"

	"github.com/gpusink/gpusink/internal/cu/cumem"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/nvtx"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

// Upload is [AllocOn] and [Buffer.Upload]: a new buffer that holds a copy of src.
func Upload[T any](s *Stream, src []T, options ...Option) *Buffer[T] {
	how := settings{}.with(options)
	w := s.work(stream.Bookkeeping, "allocation", how.skip)
	b := new(Buffer[T])
	bytes, mistake := sizeOf[T](len(src))
	b.region.allocateOn(s, w, bytes, mistake, how.label)
	w.Op = "upload"
	b.upload(s, &w, src)
	return b
}

// Upload copies src, which must be as long as the buffer, to the device. src may be
// changed as soon as Upload returns.
func (b *Buffer[T]) Upload(s *Stream, src []T) {
	w := s.work(stream.Copy, "upload", 0)
	b.upload(s, &w, src)
}

func (b *Buffer[T]) upload(s *Stream, w *stream.Work, src []T) {
	r := b.span(nil)
	bytes, mistake := hostSide(r, src, "source")
	s.write(w, int64(len(bytes)), func(offset, n int64) (stream.Piece, error) {
		if mistake != nil || n == 0 {
			return nil, mistake
		}
		q := s.own.queue
		staged, err := q.dev.pinned(n)
		if err != nil {
			return nil, err
		}
		copyHost(staged.Bytes[:n], bytes[offset:offset+n])
		return staged, q.copy(r.ptr()+driver.Ptr(offset), staged.Ptr, n, false, true)
	}, r)
}

// copyHost is copy, on several cores when it is large: one core moves about a
// seventh of what the bus does.
func copyHost(dst, src []byte) {
	const leastShare, mostWorkers = 1 << 20, 4
	workers := min(len(src)/leastShare, mostWorkers)
	if workers < 2 {
		copy(dst, src)
		return
	}
	var wg sync.WaitGroup
	share := len(src) / workers
	for i := range workers - 1 {
		wg.Go(func() { copy(dst[i*share:], src[i*share:(i+1)*share]) })
	}
	last := (workers - 1) * share
	copy(dst[last:], src[last:])
	wg.Wait()
}

// hostSide gives the bytes of a slice that is copied to or from r.
func hostSide[T any](r *region, slice []T, role string) ([]byte, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	if err := raw.Check[T](); err != nil {
		return nil, &MisuseError{Reason: err.Error()}
	}
	if n := lengthOf[T](r); len(slice) != n {
		return nil, misuse("the %s has %s, but %s has %d", role, report.Count(len(slice), "element"), r.name(), n)
	}
	return raw.Bytes(slice), nil
}

// Download copies the buffer into dst, which must be as long, and is a
// synchronization point: it waits and drains as [Stream.Sync] does. It fails if the
// buffer is marked. If the error is only news of other work, dst is good, and
// [ResultOK] says so. dst is never written after Download returns.
func (b *Buffer[T]) Download(ctx context.Context, s *Stream, dst []T) error {
	w := s.work(stream.Copy, "download", 0)
	r := b.span(nil)
	if err := s.refuseInCapture(&w); err != nil {
		return err
	}
	bytes, mistake := hostSide(r, dst, "destination")
	defer runtime.KeepAlive(b)
	defer runtime.KeepAlive(s)
	if err := s.unseen(&w, []stream.Use{r.use(reads)}); err != nil {
		return err
	}
	return s.flush(ctx, s.inner().Read(ctx, &w, int64(len(bytes)), func(offset, n int64) (stream.Piece, error) {
		if mistake != nil || n == 0 {
			return nil, mistake
		}
		if nvtx.On() {
			defer s.pushRanges(&w).Pop()
		}
		q := s.own.queue
		staged, err := q.dev.pinned(n)
		if err != nil {
			return nil, err
		}
		return staged, q.copy(staged.Ptr, r.ptr()+driver.Ptr(offset), n, true, false)
	}, func(offset, n int64, p stream.Piece) {
		copyHost(bytes[offset:offset+n], p.(*cumem.Block).Bytes[:n])
	}, r.use(reads)))
}

// Copy copies src to dst, which must be as long and must not overlap it. At most one
// of them may be pinned.
func Copy[T any](s *Stream, dst, src Memory[T]) {
	w := s.work(stream.Copy, "copy", 0)
	var to, from *region
	if dst != nil {
		to = dst.span(nil)
	}
	if src != nil {
		from = src.span(nil)
	}
	s.submit(&w, func() error {
		if err := checkCopy[T](to, from); err != nil {
			return err
		}
		return s.own.queue.copy(to.ptr(), from.ptr(), to.bytes, to.onHost(), from.onHost())
	}, []stream.Use{from.use(copies), to.use(overwrites)}, []Arg{bufferArg(from, copies), bufferArg(to, overwrites)})
}

func checkCopy[T any](to, from *region) error {
	if err := from.check(); err != nil {
		return report.Errorf("source: %w", err)
	}
	if err := to.check(); err != nil {
		return report.Errorf("destination: %w", err)
	}
	switch {
	case to.bytes != from.bytes:
		return misuse("the source has %s, but the destination has %d", report.Count(lengthOf[T](from), "element"), lengthOf[T](to))
	case to.onHost() && from.onHost():
		return misuse("both sides are pinned memory; copy between them inside Access")
	case to.ptr() < from.ptr()+driver.Ptr(from.bytes) && from.ptr() < to.ptr()+driver.Ptr(to.bytes):
		return misuse("the source and the destination overlap")
	}
	return nil
}
