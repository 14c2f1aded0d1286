package cuda

import (
	"errors"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/cumem"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/door"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/stream"
)

// queue is a driver stream as a stream.Backend. It holds the device until it is
// closed and its work has ended.
type queue struct {
	dev    *device
	handle driver.Stream
	word   *cumem.Block // word is the progress word, if there is one.
	frees  cumem.Frees

	// The queue lock guards the rest.
	launch driver.Launch // Each launch reuses this one.
	bounds guard.Launch  // So does each guarded one.
	placed uint32        // So many markers have written the word.
	// A launch records the event ahead in the same foreign call, and the marker that follows takes
	// that event in place of its own. aheadIsLast says that nothing has been queued since.
	ahead       driver.Event
	aheadIsLast bool
}

var (
	_ stream.Orderer  = (*queue)(nil)
	_ stream.Idler    = (*queue)(nil)
	_ stream.Stamper  = (*queue)(nil)
	_ stream.Notifier = (*queue)(nil)
	_ door.Gated      = (*queue)(nil)
	_ stream.Admitter = (*borrowedQueue)(nil)
)

func (q *queue) Gate() *wait.Gate { return &q.dev.peers.gate }

func (q *queue) submit(call string, fn func() driver.Result) error {
	q.aheadIsLast = false
	return q.dev.cu.OnStream(q.handle, call, fn)
}

func (q *queue) memset(p driver.Ptr, value uint32, width int, count int64) error {
	return q.submit("cuMemsetAsync", func() driver.Result { return q.dev.drv.MemsetAsync(p, value, width, count, q.handle) })
}

func (q *queue) copy(dst, src driver.Ptr, bytes int64, dstHost, srcHost bool) error {
	drv := q.dev.drv
	switch {
	case bytes == 0:
		return nil
	case srcHost:
		return q.submit("cuMemcpyHtoDAsync", func() driver.Result { return drv.MemcpyHtoDAsync(dst, src, bytes, q.handle) })
	case dstHost:
		return q.submit("cuMemcpyDtoHAsync", func() driver.Result { return drv.MemcpyDtoHAsync(dst, src, bytes, q.handle) })
	}
	return q.submit("cuMemcpyDtoDAsync", func() driver.Result { return drv.MemcpyDtoDAsync(dst, src, bytes, q.handle) })
}

func (q *queue) record(e driver.Event) error {
	return q.submit("cuEventRecord", func() driver.Result { return q.dev.drv.EventRecord(e, q.handle) })
}

func (q *queue) await(e driver.Event) error {
	return q.submit("cuStreamWaitEvent", func() driver.Result { return q.dev.drv.StreamWaitEvent(q.handle, e) })
}

func (q *queue) captureStatus() (status driver.CaptureStatus, err error) {
	err = q.submit("cuStreamIsCapturing", func() (r driver.Result) { status, r = q.dev.drv.StreamIsCapturing(q.handle); return r })
	return status, err
}

// marker is an event as a stream.Marker.
//
// With the driver's core dumps on, an event behind a kernel's last store can be reached before the dump
// begins, and a written word cannot. Each marker then writes the progress word too, and nothing else is trusted.
type marker struct {
	queue  *queue
	event  driver.Event
	number uint32 // The marker writes its number to the word.
	frees  uint64 // So many of the queue's frees are before the marker.
}

func (q *queue) NewMarker() (stream.Marker, error) {
	events := &q.dev.caches.Events
	e, err := q.ahead, error(nil)
	if e == 0 {
		e, err = events.Get()
	}
	// If this fails, the next launch has no marker to follow it, and so must record nothing ahead.
	q.ahead, q.aheadIsLast = 0, false
	if err == nil && q.dev.blame { // Otherwise most launches get no marker.
		if q.ahead, err = events.Get(); err != nil {
			err = errors.Join(err, events.Put(e))
		}
	}
	if err != nil {
		return nil, err
	}
	return &marker{queue: q, event: e}, nil
}

func (m *marker) Place() error {
	q := m.queue
	m.frees = q.frees.Queued()
	if err := m.record(); err != nil || !q.dev.dumps || q.word == nil {
		return err
	}
	q.placed++
	m.number = q.placed
	return q.writeWord(q.word, m.number)
}

func (m *marker) record() error {
	q := m.queue
	r, fresh := q.launch.Recorded, q.aheadIsLast
	q.launch.Recorded, q.aheadIsLast = driver.Success, false
	switch {
	case r != driver.Success && r != driver.InvalidContext:
		return q.dev.cu.Check("cuEventRecord", r)
	case r != driver.Success || !fresh:
		return q.record(m.event)
	}
	m.event, q.ahead = q.ahead, m.event
	return nil
}

func (m *marker) Reached() (bool, error) {
	d := m.queue.dev
	var r driver.Result
	err := d.cu.OnEvent("cuEventQuery", func() driver.Result { r = d.drv.EventQuery(m.event); return r })
	if err != nil || r != driver.Success || d.dumps && !m.confirmed() {
		return false, err
	}
	return true, m.queue.frees.SyncEvent(m.frees, m.event)
}

func (m *marker) confirmed() bool {
	return m.queue.word == nil || int32(atomic.LoadUint32(wordOf(m.queue.word))-m.number) >= 0
}

func (m *marker) Close() error { return m.queue.dev.caches.Events.Put(m.event) }

func (q *queue) After(m stream.Marker) error { return q.await(m.(*marker).event) }

func (q *queue) Idle() (bool, error) {
	if q.dev.dumps {
		return false, errors.ErrUnsupported
	}
	idle, err := q.dev.cu.Idle(q.handle)
	if idle {
		err = q.frees.SyncSurplus()
	}
	return idle, err
}

func (q *queue) Stamp(n uint32) error {
	if q.word == nil || q.dev.dumps {
		return errors.ErrUnsupported
	}
	return q.writeWord(q.word, n)
}

func (q *queue) writeWord(word *cumem.Block, n uint32) error {
	return q.submit("cuStreamWriteValue32", func() driver.Result { return q.dev.drv.StreamWriteValue32(q.handle, word.Ptr, n) })
}

func (q *queue) Stamped() uint32 {
	if q.word == nil || q.dev.dumps {
		return 0
	}
	return atomic.LoadUint32(wordOf(q.word))
}

// newWord gives a progress word that holds 0.
func (d *device) newWord() (*cumem.Block, error) {
	word, err := d.pinned(int64(raw.Size[uint32]()))
	if err == nil {
		atomic.StoreUint32(wordOf(word), 0)
	}
	return word, err
}

func wordOf(b *cumem.Block) *uint32 { return &raw.Slice[uint32](b.Bytes)[0] }

// Notify uses a stream callback because a host function never runs behind a fault.
func (q *queue) Notify(signal func()) error {
	return q.submit("cuStreamAddCallback", func() driver.Result {
		return q.dev.drv.StreamAddCallback(q.handle, func(driver.Result) { signal() })
	})
}

// stamps reports whether the device writes progress words.
func (d *device) stamps() bool {
	return (d.blame || d.dumps) && d.hasWords()
}

// hasWords reports whether a stream can write a word of the host's, and wait for one.
func (d *device) hasWords() bool { return d.drv.Supports(driver.WriteValue) && d.limits.unified != 0 }

// start takes a hold on the device, which the caller holds already.
func (q *queue) start() (err error) {
	d := q.dev
	if !d.root.Retain() {
		return d.inner.Usable()
	}
	if !d.stamps() {
		return nil
	}
	if q.word, err = d.newWord(); err != nil {
		d.root.Release()
	}
	return err
}

func (q *queue) stop() {
	if q.ahead != 0 {
		q.dev.inner.Record(q.dev.caches.Events.Put(q.ahead))
	}
	if q.word != nil {
		q.word.Release()
	}
	q.dev.root.Release()
}

func (q *queue) Close() error {
	defer q.stop()
	d := q.dev
	d.sanitizer.remove(q)
	err := d.inner.Err()
	unsynced := q.frees.End(err != nil)
	if err == nil {
		err = q.submit("cuStreamDestroy", func() driver.Result { return d.drv.StreamDestroy(q.handle) })
	}
	if err != nil {
		d.cu.Leaked.Add(1)
	}
	return errors.Join(unsynced, err)
}

// borrowedQueue is a stream that another library owns, and may be capturing.
type borrowedQueue struct {
	*queue
	loan releaser // loan tells the owner.
	// stopCounting takes the stream out of openLoans. Close calls it too, since the handle's release may not run.
	stopCounting func()
}

func (q *borrowedQueue) Admit() error {
	status, err := q.captureStatus()
	if status != driver.NotCapturing {
		return misuse("its owner is capturing the stream into a graph, where work cannot be followed; " +
			"queue the work before or after the capture, or replay the graph with Stream.Run")
	}
	return err
}

func (q *borrowedQueue) Close() error {
	q.dev.sanitizer.remove(q.queue)
	q.stopCounting()
	q.loan.resource.Release()
	q.stop()
	return nil
}
