package cuda

import (
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/stream"
)

// nanByte makes a NaN of every kind of float, and -1 of every signed integer.
const nanByte = 0xff

// marginBytes lie on each side of an allocation at Full. The number keeps the pool's alignment.
const marginBytes = 512

func (d *device) margin() int64 {
	if d.guard == guard.Full {
		return marginBytes
	}
	return 0
}

// allocated hears of new device memory, and fills it in the order of the stream that it was allocated on.
// The simulated device's is NaN already, and costs nothing until it is touched.
func (d *device) allocated(a *allocation, label string, s driver.Stream) error {
	a.hasMargins = d.margin() > 0
	if d.adopt(a, kindBuffer, label); d.guard != guard.Full || d.drv.Info().Simulated {
		return nil
	}
	return d.cu.Relaxed(func() error {
		return d.cu.OnStream(s, "cuMemsetAsync", func() driver.Result { return d.drv.MemsetAsync(a.ptr, nanByte, 1, a.bytes, s) })
	})
}

// writesWhole reports whether an argument is all of an allocation in device memory, for this work alone to write.
func (a *Arg) writesWhole() bool {
	return a.writesBytes() && a.access != shares && a.region.bytes == a.region.memory.held.bytes && !a.region.onHost()
}

// isWatched reports whether around may have something to do for an argument.
func (a *Arg) isWatched(margins bool) bool {
	return (margins || a.access == overwrites) && a.writesWhole()
}

// slotsAround counts the fills and copies that around may queue.
func slotsAround(args []Arg, margins bool) uint16 {
	n := 0
	for i := range args {
		if args[i].isWatched(margins) {
			n++
		}
	}
	if margins {
		n *= 5
	}
	return uint16(min(n, 1<<12))
}

// guardRun reports whether a Run has buffers for around, and gives its witness unless it is being captured.
func (s *Stream) guardRun(w *stream.Work, args []Arg) (slot *checkSlot, guarded bool, err error) {
	if s.own.dev.d.guard != guard.Full || slotsAround(args, true) == 0 {
		return nil, false, nil
	}
	if w.Slots = max(w.Slots, 1) + slotsAround(args, true); s.own.capture == nil {
		slot, err = s.takeCheckSlot()
	}
	return slot, err == nil, err
}

// readsAnyOf reports whether the work may read some of the memory of an argument, as work in place does.
func readsAnyOf(args []Arg, r *region) bool {
	for i := range args {
		if a := &args[i]; a.access != 0 && a.access != overwrites && a.region.ptr() < r.ptr()+driver.Ptr(r.bytes) && r.ptr() < a.region.ptr()+driver.Ptr(a.region.bytes) {
			return true
		}
	}
	return false
}

// around issues work at Full. It first fills the Out buffers, so that what the work leaves unwritten
// shows. With margins, it also fills those of the buffers that the work writes, and copies them afterwards.
func (w *watch) around(s *Stream, slot *checkSlot, args []Arg, margins bool, work func() error) error {
	q := s.own.queue
	if slot == nil {
		s.own.capture.graph.held.guardSlots += int(slotsAround(args, margins))
	}
	for i := range args {
		a := &args[i]
		if !a.isWatched(margins) {
			continue
		}
		if a.access == overwrites && !readsAnyOf(args, a.region) {
			if err := q.memset(a.region.ptr(), nanByte, 1, a.region.bytes); err != nil {
				return err
			}
		}
		if margins && a.region.memory.held.hasMargins {
			w.margins = append(w.margins, span{})
			a.describe(&w.margins[len(w.margins)-1], i+1)
		}
	}
	if len(w.margins) == 0 {
		return work()
	}
	to, err := w.roomForMargins(s, slot)
	if err == nil {
		err = w.eachMargin(func(at driver.Ptr, _ int) error { return q.memset(at, nanByte, 1, marginBytes) })
	}
	if err == nil {
		err = work()
	}
	if err != nil {
		return err
	}
	return w.eachMargin(func(at driver.Ptr, offset int) error {
		return q.copy(to+driver.Ptr(offset), at, marginBytes, slot != nil, false)
	})
}

func (w *watch) marginsSize() int {
	if w == nil {
		return 0
	}
	return 2 * marginBytes * len(w.margins)
}

// eachMargin also gives the offset of each margin's copy.
func (w *watch) eachMargin(visit func(at driver.Ptr, offset int) error) error {
	for i, s := range w.margins {
		for j, at := range [2]uint64{s.Start - marginBytes, s.End} {
			if err := visit(driver.Ptr(at), (2*i+j)*marginBytes); err != nil {
				return err
			}
		}
	}
	return nil
}

// roomForMargins gives where the copies go. A graph cannot know the slot of each replay, so it keeps them on the device.
func (w *watch) roomForMargins(s *Stream, slot *checkSlot) (driver.Ptr, error) {
	if slot != nil {
		return slot.expectMargins(w.marginsSize())
	}
	c := s.own.capture
	var room region
	if err := c.allocate(&room, 0, int64(w.marginsSize()), "margins"); err != nil {
		return 0, err
	}
	g := c.graph.held
	w.copies, g.margined = room.ptr(), append(g.margined, len(g.pieces))
	return w.copies, c.needSlot()
}

// expectMargins gives pinned memory that looks like untouched margins until they are copied there.
func (slot *checkSlot) expectMargins(bytes int) (driver.Ptr, error) {
	if slot.room == nil || len(slot.room.Bytes) < bytes {
		room, err := slot.dev.pinned(int64(bytes))
		if err != nil {
			return 0, err
		}
		slot.dropRoom()
		slot.room = room
	}
	slot.margins = slot.room.Bytes[:bytes]
	for i := range slot.margins {
		slot.margins[i] = nanByte
	}
	return slot.room.Ptr, nil
}

func (slot *checkSlot) dropRoom() {
	if slot.room != nil {
		slot.room.Release()
	}
	slot.room, slot.margins = nil, nil
}

// fetchMargins follows a replay.
func (g *graph) fetchMargins(q *queue, slot *checkSlot) error {
	total := 0
	for _, n := range g.margined {
		total += g.watches[n].marginsSize()
	}
	if total == 0 {
		return nil
	}
	to, err := slot.expectMargins(total)
	for _, n := range g.margined {
		if w := g.watches[n]; err == nil {
			err = q.copy(to, w.copies, int64(w.marginsSize()), true, false)
			to += driver.Ptr(w.marginsSize())
		}
	}
	return err
}
