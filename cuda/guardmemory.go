package cuda

import (
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/stream"
)

// nanByte makes a NaN of every kind of float, and -1 of every signed integer.
const nanByte = 0xff

// marginBytes lie on each side of an allocation at Full. The number keeps the pool's alignment.
const (
	marginBytes = 512
	copiesBytes = 2 * marginBytes
)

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

// margined is a buffer whose margins are checked behind some work.
type margined struct {
	span
	piece  int        // In a graph, the work has this number.
	copies driver.Ptr // Both margins are copied here.
}

// around issues work at Full. It first fills the Out buffers, so that what the work leaves unwritten
// shows. With margins, it also fills those of the buffers that the work writes, and copies them afterwards.
func (s *Stream) around(slot *checkSlot, args []Arg, margins bool, work func() error) error {
	q := s.own.queue
	var buffers []margined
	if slot != nil {
		buffers = slot.margined
	} else {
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
			buffers = append(buffers, margined{})
			a.describe(&buffers[len(buffers)-1].span, i+1)
		}
	}
	var err error
	switch {
	case len(buffers) == 0:
	case slot != nil:
		err = slot.expectMargins(buffers)
	default:
		err = s.own.capture.keepMargins(buffers)
	}
	if err == nil {
		err = eachMargin(buffers, func(at, _ driver.Ptr) error { return q.memset(at, nanByte, 1, marginBytes) })
	}
	if err == nil {
		err = work()
	}
	if err != nil {
		return err
	}
	return eachMargin(buffers, func(at, to driver.Ptr) error { return q.copy(to, at, marginBytes, slot != nil, false) })
}

// eachMargin also gives the place of each margin's copy.
func eachMargin(buffers []margined, visit func(at, to driver.Ptr) error) error {
	for _, b := range buffers {
		for i, at := range [2]uint64{b.Start - marginBytes, b.End} {
			if err := visit(driver.Ptr(at), b.copies+driver.Ptr(i*marginBytes)); err != nil {
				return err
			}
		}
	}
	return nil
}

// keepMargins puts the copies on the device, since a graph cannot know the slot of each replay.
func (c *capture) keepMargins(buffers []margined) error {
	var room region
	if err := c.allocate(&room, 0, int64(len(buffers))*copiesBytes, "margins"); err != nil {
		return err
	}
	g := c.graph.held
	for i := range buffers {
		buffers[i].piece, buffers[i].copies = len(g.pieces), room.ptr()+driver.Ptr(i*copiesBytes)
	}
	g.margined = append(g.margined, buffers...)
	return c.needSlot()
}

// expectMargins puts the copies in pinned memory, which looks like untouched margins until they are made.
func (slot *checkSlot) expectMargins(buffers []margined) error {
	bytes := len(buffers) * copiesBytes
	if slot.room == nil || len(slot.room.Bytes) < bytes {
		room, err := slot.dev.pinned(int64(bytes))
		if err != nil {
			return err
		}
		slot.dropRoom()
		slot.room = room
	}
	for i := range bytes {
		slot.room.Bytes[i] = nanByte
	}
	for i := range buffers {
		buffers[i].copies = slot.room.Ptr + driver.Ptr(i*copiesBytes)
	}
	slot.margined = buffers
	return nil
}

func (slot *checkSlot) dropRoom() {
	if slot.room != nil {
		slot.room.Release()
	}
	slot.room, slot.margined = nil, nil
}

// fetchMargins follows a replay.
func (g *graph) fetchMargins(q *queue, slot *checkSlot) error {
	if len(g.margined) == 0 {
		return nil
	}
	err := slot.expectMargins(append(slot.margined, g.margined...))
	for i := 0; i < len(g.margined) && err == nil; i++ {
		err = q.copy(slot.margined[i].copies, g.margined[i].copies, copiesBytes, true, false)
	}
	return err
}
