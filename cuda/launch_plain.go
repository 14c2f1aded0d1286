package cuda

import (
	"encoding/binary"

	"github.com/gpusink/gpusink/internal/driver"
	"github.com/gpusink/gpusink/internal/inside"
	"github.com/gpusink/gpusink/internal/libcuda"
	"github.com/gpusink/gpusink/stream"
)

// A plain launch passes only numbers and a few buffers, and has no mistake. Most are
// plain, and a driver call leaves the processor's caches cold, so they get short
// loops that call nothing. Any other launch takes the general path.

const (
	wordBytes  = 8
	plainBytes = 255 // so that an offset fits a byte, and needs no bounds check
)

// plainUses is room for a plain launch's buffers. Clearing room for more would show in its time.
type plainUses [5]stream.Use

// fill gives the number of uses, if the launch is plain.
func (uses *plainUses) fill(s *Stream, k *Kernel, g *Grid, args []Arg) (n int, plain bool) {
	if k == nil || s == nil || !k.plain || k.dev != s.dev || len(args) != len(k.params) || !g.fits(k) || s.queue.needsContext() {
		return 0, false
	}
	core := inside.Of(s.progress)
	for i, param := range k.params[:len(args)] {
		a := &args[i]
		if int(a.size) == param.Size {
			continue
		}
		r := a.region
		if param.Size != pointerBytes || a.indirect || !r.usable() || n >= len(uses) {
			return 0, false
		}
		core.SetUse(&uses[n], r.memory.data, a.access, r.offset, r.bytes)
		n++
	}
	return n, true
}

// layOut needs the stream's turn.
func (q *queue) layOut(k *Kernel, w *stream.Work, sharedBytes int, args []Arg) *driver.Launch {
	// A whole word is stored for each, whose surplus the next one overwrites.
	for i, param := range k.params[:len(args)] {
		word := args[i].word
		if r := args[i].region; r != nil {
			word = uint64(r.ptr())
		}
		binary.LittleEndian.PutUint64(q.params[uint8(param.Offset):], word)
	}
	l := &q.launch
	l.Function, l.Stream, l.Grid, l.Block, l.Shared = k.function, q.handle, w.Blocks, w.Threads, uint32(sharedBytes)
	l.Params = q.params[:k.paramBytes]
	return l
}

// trail stands for the queue's Stamp and the marker's Place, unless the marker is nil.
func (q *queue) trail(behind stream.Marker, stamp uint64) libcuda.Trail {
	m, ok := behind.(*marker)
	if !ok || stamp != 0 && q.word == nil {
		return libcuda.Trail{}
	}
	m.frees = q.frees.queued.Load()
	if stamp == 0 {
		return libcuda.Trail{Event: m.event}
	}
	return libcuda.Trail{Event: m.event, Word: q.word.ptr, Stamp: uint32(stamp)}
}

// endRefused ends a plain launch for which a call failed, as if each had been made alone.
func (s *Stream) endRefused(launch, trail driver.Result) {
	q, d, core := s.queue, s.dev, inside.Of(s.progress)
	if launch != driver.Success {
		core.EndKernel(d.retry(launchCall, launch, q.launchKernel), false)
		return
	}
	t := libcuda.Unqueued(&q.launch)
	if t.Word == 0 {
		core.EndTrail(nil, d.retry(recordCall, trail, func() driver.Result { return d.drv.EventRecord(t.Event, q.handle) }))
		return
	}
	stampErr := d.retry(stampCall, trail, func() driver.Result { return d.drv.StreamWriteValue32(q.handle, t.Word, t.Stamp) })
	core.EndTrail(stampErr, q.record(t.Event))
}
