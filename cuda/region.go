package cuda

import (
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/cumem"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/stream"
)

const (
	kindBuffer = "buffer"
	kindPinned = "pinned memory"
)

// memory is one allocation as users hold it. Its regions keep it alive, and it is
// released once they are all unreachable.
type memory struct {
	dev    *Device // dev is nil if the memory was never allocated.
	data   *stream.Data
	held   *allocation
	module *Module // module is set for a global.
	kind   string
	label  string

	mu   sync.Mutex
	runs []namedInRun // The calls of Run whose functions are running, and name the memory.
}

type namedInRun struct {
	goroutine     uint64
	offset, bytes int64
}

// allocation is what the release of memory needs. Its fields are fixed once the
// call that made it returns, but for freed and indexed.
type allocation struct {
	releaser
	ptr    driver.Ptr
	bytes  int64
	host   []byte // host is nil for device memory.
	pooled bool   // Pooled memory can be freed in a stream's order.
	freed  atomic.Bool

	hasMargins bool
	ours       bool // The memory exists, and is neither borrowed nor a module's.
	indexed    atomic.Bool
}

// region is the part of an allocation that a Buffer or a Pinned stands for.
type region struct {
	memory        *memory
	offset, bytes int64
	owns          bool // Closing it releases the allocation.
	closed        atomic.Bool
	addressed     atomic.Bool
	view          *view // view is set once a capture names it, unless it owns its allocation. memory.mu guards it.
}

// view is what graphs keep of a slice, a part or a global. If they kept its region, the
// arguments of every launch would move to the heap.
type view struct {
	memory *memory
	closed atomic.Bool
}

func (r *region) viewed() *view {
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	if r.view == nil {
		r.view = &view{memory: r.memory}
	}
	return r.view
}

// sizeOf gives the bytes in n elements.
func sizeOf[T any](n int) (int64, error) {
	if err := raw.Check[T](); err != nil {
		return 0, &MisuseError{Reason: err.Error()}
	}
	size := int64(raw.Size[T]())
	if n < 0 {
		return 0, misuse("the length is negative: %d", n)
	}
	if int64(n) > (math.MaxInt64-cumem.HugeStep)/size { // This leaves room for rounding up.
		return 0, misuse("the length overflows: %d elements of %s", n, report.Size(size))
	}
	return int64(n) * size, nil
}

func (r *region) valid() bool { return r != nil && r.memory != nil }

func (r *region) name() string { return report.Named(r.memory.kind, r.memory.label) }

func (r *region) ptr() driver.Ptr {
	if !r.valid() || r.memory.held.ptr == 0 {
		return 0
	}
	return r.memory.held.ptr + driver.Ptr(r.offset)
}

func (r *region) onHost() bool { return r.memory.kind == kindPinned }

func lengthOf[T any](r *region) int {
	if !r.valid() || r.bytes == 0 {
		return 0
	}
	return int(r.bytes / int64(raw.Size[T]()))
}

func (r *region) usable() bool { return r.valid() && r.memory.data != nil && !r.closed.Load() }

// check finds the mistakes that package stream cannot.
func (r *region) check() error {
	switch {
	case !r.valid():
		return isNil("buffer")
	case r.memory.data == nil:
		return misuse("%s was never allocated, because its stream was nil or its capture failed", r.name())
	case r.closed.Load():
		return &ClosedError{What: r.name()}
	}
	return nil
}

// access is what a piece of work does with a region.
type access uint8

const (
	reads access = iota + 1
	overwrites
	updates
	shares
	copies // The work reads every byte.
)

// use gives what work does with the region. One with no data gives the zero Use, and check reports it.
func (r *region) use(a access) (u stream.Use) {
	if !r.valid() || r.memory.data == nil {
		return u
	}
	data := r.memory.data
	switch a {
	case reads:
		u = data.In()
	case overwrites:
		u = data.Out()
	case copies:
		u = data.Copied()
	case shares:
		u = data.Shared()
	default:
		u = data.InOut()
	}
	if r.owns { // It stands for the whole allocation.
		return u
	}
	return u.Range(r.offset, r.bytes)
}

// addr gives the address to code that may write through it. A Run that names the memory has said what it writes.
func (r *region) addr() uintptr {
	if r.valid() && !r.addressed.Load() && !r.namedByCaller() {
		r.memory.data.Written(r.offset, r.bytes)
		r.addressed.Store(true)
	}
	return r.shownAddr()
}

// shownAddr gives the address to a program, which may pass it to a guarded kernel by Value.
func (r *region) shownAddr() uintptr {
	if r.valid() {
		r.memory.index()
	}
	return uintptr(r.ptr())
}

func (r *region) namedByCaller() bool {
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	return slices.ContainsFunc(r.memory.runs, func(run namedInRun) bool {
		return run.goroutine == rt.Goroutine() && run.offset < r.offset+r.bytes && r.offset < run.offset+run.bytes
	})
}

// nameInRun tells each buffer among args that the caller's Run names it, or no longer does.
func nameInRun(args []Arg, running bool) {
	for i := range args {
		if r := args[i].region; r.valid() {
			m, run := r.memory, namedInRun{rt.Goroutine(), r.offset, r.bytes}
			m.mu.Lock()
			if running {
				m.runs = append(m.runs, run)
			} else if at := slices.Index(m.runs, run); at >= 0 {
				m.runs = slices.Delete(m.runs, at, at+1)
			}
			m.mu.Unlock()
		}
	}
}

func (r *region) device() *Device {
	if !r.valid() {
		return nil
	}
	return r.memory.dev
}

// narrow makes sub stand for elements lo to hi of r.
func narrow[T any](r, sub *region, lo, hi int) error {
	if err := r.check(); err != nil {
		return err
	}
	if n := lengthOf[T](r); lo < 0 || hi < lo || hi > n {
		return misuse("the range [%d:%d] is outside %s, which has %s", lo, hi, r.name(), report.Count(n, "element"))
	}
	size := int64(raw.Size[T]())
	sub.memory, sub.offset, sub.bytes = r.memory, r.offset+int64(lo)*size, int64(hi-lo)*size
	return nil
}

// split cuts r into parts of these lengths. part gives the region that is to stand for each.
func split[T any](r *region, lengths []int, part func(i int) *region) error {
	if err := r.check(); err != nil {
		return err
	}
	cuts := []int64{r.offset}
	at, total := 0, lengthOf[T](r)
	for i, n := range lengths {
		if n < 0 || n > total-at {
			return misuse("part %d has length %d, with %s of %s left", i, n, report.Count(total-at, "element"), r.name())
		}
		if err := narrow[T](r, part(i), at, at+n); err != nil {
			return err
		}
		at += n
		cuts = append(cuts, r.offset+int64(at)*int64(raw.Size[T]()))
	}
	r.memory.data.SplitAt(append(cuts, r.offset+r.bytes)...)
	return nil
}

func (r *region) clearMark() error {
	if err := r.check(); err != nil {
		return err
	}
	return r.memory.data.ClearMark(r.offset, r.bytes)
}

func (r *region) close() error {
	if !r.valid() {
		return isNil("buffer")
	}
	defer runtime.KeepAlive(r)
	m := r.memory
	if r.closed.Swap(true) || m.data == nil {
		return nil
	}
	if !r.owns {
		m.mu.Lock()
		defer m.mu.Unlock()
		if r.view != nil {
			r.view.closed.Store(true)
			m.dev.d.closedViews.Add(1)
		}
		return nil
	}
	return m.held.closeBehind(m.data)
}

// closeBehind frees in the order of the stream that is using the memory, if there is
// just one, so that a loop that allocates and closes reuses the same memory without
// ever waiting. Otherwise the release follows the last use.
func (a *allocation) closeBehind(data *stream.Data) error {
	if !a.pooled {
		return a.closeAfterUse(data)
	}
	d := a.dev
	if !a.resource.Retain() { // The device is shutting down.
		return nil
	}
	// The release has nothing left to do after a free in order, unless it is to trim.
	var hold stream.Resource
	surplus := d.caches.Device.OverLimit(a.bytes)
	if surplus {
		hold = a.resource
	}
	err := data.Free(func(b stream.Backend) error { return a.freeOn(b.(*queue), surplus) }, hold)
	a.resource.Release()
	if a.freed.Load() && !surplus {
		a.cancel()
		return a.failure(err)
	}
	if closed := a.close(); err == nil {
		return closed
	}
	return a.failure(err) // The work still holds it, so Close had nothing to say.
}

func (a *allocation) closeAfterUse(data *stream.Data) error {
	_ = data.Free(nil, nil) // This only refuses further use.
	return a.close()
}

func (a *allocation) freeOn(q *queue, surplus bool) error {
	d := a.dev
	if a.captures.Load() > 0 { // A capture is in no stream's order, so the release has to follow it.
		return nil
	}
	return d.cu.Relaxed(func() error {
		a.freed.Store(true)
		d.freedInOrder.Store(true)
		d.allocations.remove(a)
		err := d.caches.Device.Free(a.ptr, a.bytes, q.handle)
		q.frees.Add(surplus)
		if err != nil {
			d.cu.Leaked.Add(1)
		}
		return err
	})
}

func (a *allocation) failure(err error) error {
	if _, poisoned := err.(*PoisonedError); err == nil || poisoned { //nolint:errorlint // Only the bare one is meant.
		return err
	}
	return &finalizer.Error{Op: "free", Resource: a.resource.Info(), Err: err}
}

// freeDevice is the release of device memory.
func (a *allocation) freeDevice() (err error) {
	d := a.dev
	if a.ptr != 0 && !a.freed.Swap(true) {
		d.allocations.remove(a)
		err = d.caches.Device.Free(a.ptr, a.bytes, d.cu.Service)
	}
	if d.caches.Device.OverLimit(0) {
		d.caches.Trimmer.Wake()
	}
	return err
}
