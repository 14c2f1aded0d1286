package cuda

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// positions is where the work stood at the start of a dump. It is zero if that is not known.
type positions struct {
	streams map[*queue]position // One that is missing had no launches.
	replays map[*graph]uint64   // This is the turn of each graph's first replay that had not ended.
}

// hadBegun is false only for work that cannot have started.
func (p positions) hadBegun(q *queue, number uint64) bool {
	at := p.streams[q]
	return p.streams == nil || at.unsure || number <= cmp.Or(at.running, at.ended)
}

// hadForeignWork reports whether a Run may have begun.
func (p positions) hadForeignWork() bool {
	for q, at := range p.streams {
		if at.foreign != 0 && p.hadBegun(q, at.foreign) {
			return true
		}
	}
	return p.streams == nil
}

// position is a stream's work as its events show it.
type position struct {
	ended       uint64 // The records up to here had ended.
	running     uint64 // This is the first that had not, or 0.
	unsure      bool   // An event could not be asked.
	first, last int    // If that one is a replay, it was among these pieces.
	foreign     uint64 // This is the first record with a Run in it, or 0.
}

// findPositions runs while the GPU stands still.
func (p *dumping) findPositions() positions {
	allDumping.mu.Lock()
	devices := slices.Collect(maps.Keys(p.devices))
	allDumping.mu.Unlock()
	found := positions{streams: map[*queue]position{}, replays: map[*graph]uint64{}}
	for _, d := range devices {
		d.records.mu.Lock()
		all := d.records.all
		d.records.mu.Unlock()
		// A device with a record has been started, and cannot be released while it is retained.
		if len(all) == 0 || !d.root.Retain() {
			continue
		}
		// A failed call must not be checked here: that would wait for this very dump.
		restore, bound := d.cu.TryBind()
		if bound {
			for _, r := range all {
				r.findPosition(found)
			}
			restore()
		}
		if d.root.Release(); !bound {
			return positions{}
		}
	}
	return found
}

func (r *record) findPosition(found positions) {
	r.mu.Lock()
	q, number, recorded := r.queue, r.number, r.recorded
	r.mu.Unlock()
	if q == nil {
		return
	}
	result := driver.NotReady
	if recorded {
		result = q.dev.drv.EventQuery(r.event)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	at := found.streams[q]
	switch {
	case r.queue != q || r.number != number: // It has been retired meanwhile.
		return
	case result == driver.Success:
		at.ended = max(at.ended, number)
	case result != driver.NotReady || r.lost:
		at.unsure = true
	default:
		g := r.graph
		if g != nil {
			found.replays[g] = min(r.turn, cmp.Or(found.replays[g], r.turn))
		}
		if at.running == 0 || number < at.running {
			if at.running = number; g != nil {
				at.first, at.last = g.running()
			}
		}
	}
	if r.foreign {
		at.foreign = min(number, cmp.Or(at.foreign, number))
	}
	found.streams[q] = at
}
