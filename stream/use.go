package stream

import (
	"slices"
	"sync/atomic"

	"github.com/gpusink/gpusink/stream/internal/track"
)

// Use is something that work needs: [Data] that it reads or writes, or
// a [Resource] or [Witness] that it holds. The zero Use is ignored.
type Use struct {
	data     *Data
	resource Resource // A use has a resource only if it has no data.
	of       track.Use
	kind     useKind
}

type useKind uint8

const (
	ordinary  useKind = iota
	invalid           // The use was made from nil data, or with a range outside the data.
	witnessed         // The resource is a Witness.
	recycled          // The resource is a *recycler.
	combined          // The resource is the *footprint of combined work.
)

// In is a use that reads the data, or some of it.
func (x *Data) In() Use { return x.use(track.Reads) }

// Copied is In for work that reads every byte, so that all of them must have been written.
func (x *Data) Copied() Use { return x.use(track.Reads | track.Copies) }

// Out is a use that overwrites all of its range without reading it.
func (x *Data) Out() Use { return x.use(track.Writes | track.Overwrites) }

// InOut is a use that reads and writes the data, or writes only some of it.
func (x *Data) InOut() Use { return x.use(track.Reads | track.Writes) }

// Shared is a use of data that many streams touch at once, each in places of its own. A mark skips
// the work, but the work leaves none. It waits only for the data's allocation, and other work and
// reads do not wait for it, so its owner has to keep such uses apart.
func (x *Data) Shared() Use { return x.use(track.Shares) }

// Allocated is the use by the work that allocates the data. If that work fails or
// is skipped, the data is marked for good. [Stream.Fail] alone does not mark it, since the
// memory still comes: work that also fills the data must name Out too.
func (x *Data) Allocated() Use { return x.use(track.Writes | track.Allocates) }

func (x *Data) use(m track.Mode) Use {
	if !x.valid() {
		return Use{kind: invalid}
	}
	return Use{data: x, of: track.Use{Span: track.Span{End: x.options.Bytes}, Mode: m}}
}

// Range narrows a use to some of its bytes. Work with a range outside the use fails.
func (u Use) Range(offset, bytes int64) Use {
	if offset < 0 || bytes < 0 || offset > u.of.End-u.of.Start-bytes {
		u.kind = invalid
		return u
	}
	u.of.Start, u.of.End = u.of.Start+offset, u.of.Start+offset+bytes
	return u
}

// Amended gives the use of later work that can still spoil what u writes, and reads none of it. If u
// writes nothing, that is the zero Use.
func (u Use) Amended() Use {
	if !u.isOutput() {
		return Use{}
	}
	u.of.Mode = track.Writes | track.Widened
	return u
}

// Hold is a use that keeps r from being released until the work ends.
func Hold(r Resource) Use { return Use{resource: r} }

// Recycle is a use for one call, which has fn called once when the device no longer needs what that call
// used: after the work has ended or failed, or at once if it was skipped or refused. If the end of the
// work cannot be found out, fn is never called. Like a [Resource]'s methods, it must not wait or call this package.
func Recycle(fn func()) Use {
	if fn == nil {
		return Use{}
	}
	return Use{resource: &recycler{fn: fn}, kind: recycled}
}

type recycler struct {
	fn      func()
	holders atomic.Int32 // The count leaves out the call's own hold, and so ends at -1.
	given   atomic.Bool
}

func (r *recycler) Retain() bool { return !r.given.Load() && r.holders.Add(1) > 0 }

func (r *recycler) Release() {
	if r.holders.Add(-1) < 0 {
		r.fn()
	}
}

// endCall ends the holds that a call has on its recyclers.
func endCall(uses []Use) {
	for i := range uses {
		if uses[i].kind != recycled {
			continue
		}
		if r := uses[i].resource.(*recycler); !r.given.Swap(true) {
			r.Release()
		}
	}
}

func (u *Use) isOutput() bool { return u.of.Has(track.Writes) }

// isMistakeLocked reports whether device d would always refuse the use.
func (u *Use) isMistakeLocked(d *Device) bool {
	return u.kind == invalid || u.data != nil && (u.data.dev != d || u.data.freeing)
}

// mistakeLocked says why, or gives nil.
func (u *Use) mistakeLocked(d *Device) error {
	switch x := u.data; {
	case !u.isMistakeLocked(d):
		return nil
	case x == nil:
		return errNilData
	case u.kind == invalid:
		return misuse("its range is outside %s", x.name())
	case x.dev != d && x.dev.config.Name == d.config.Name:
		return misuse("%s belongs to another device than the stream: %s was opened twice", x.name(), d.name())
	case x.dev != d:
		return misuse("%s belongs to another device (%s) than the stream (%s)", x.name(), x.dev.name(), d.name())
	}
	return u.closed()
}

func (u *Use) closed() error {
	if u.data != nil {
		return &ClosedError{What: u.data.name()}
	}
	return &ClosedError{What: "a resource that it holds"}
}

// markedLocked gives the mark that stops the use, or nil.
func (u *Use) markedLocked() error {
	if u.data == nil {
		return nil
	}
	if mark := u.data.ranges.Mark(u.of); mark != nil {
		return u.data.marked(mark)
	}
	return nil
}

func (u *Use) held() Resource {
	if u.data != nil {
		return u.data.options.Resource
	}
	return u.resource
}

// retainLocked holds all of uses, or none.
func retainLocked(uses []Use) error {
	for i := range uses {
		if r := uses[i].held(); r != nil && !r.Retain() {
			releaseLocked(uses[:i])
			return uses[i].closed()
		}
	}
	return nil
}

func releaseLocked(uses []Use) {
	for i := range uses {
		if r := uses[i].held(); r != nil {
			r.Release()
		}
	}
}

// readOnly copies uses, each with this mode in place of its own unless it is shared.
func readOnly(uses []Use, mode track.Mode) []Use {
	uses = slices.Clone(uses)
	for i := range uses {
		if u := &uses[i]; u.data != nil && !u.of.Has(track.Shares) {
			u.of.Mode = mode
		}
	}
	return uses
}

// markOutputsElsewhere marks the outputs that are not on device d, which work names only by mistake.
func markOutputsElsewhere(d *Device, uses []Use, mark *WorkError) {
	for i := range uses {
		if u := &uses[i]; u.isOutput() && u.data.dev != d {
			u.data.dev.mu.Lock()
			u.data.ranges.SetMark(u.of, mark)
			u.data.dev.mu.Unlock()
		}
	}
}
