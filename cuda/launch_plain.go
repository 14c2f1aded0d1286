package cuda

import (
	"encoding/binary"

	"github.com/gpusink/gpusink/internal/driver"
	"github.com/gpusink/gpusink/stream"
)

// A plain launch passes only numbers and a few buffers, and has no mistake. Most are
// plain, and a driver call leaves the processor's caches cold, so they get short
// loops that call nothing. Any other launch takes the general path.

const (
	wordBytes  = 8
	plainBytes = 255 // so that an offset fits a byte, and needs no bounds check
)

// plainUses is room for a plain launch's buffers and its module. Clearing room for
// more would show in its time.
type plainUses [6]stream.Use

// fill gives the number of uses, or 0 if the launch is not plain.
func (uses *plainUses) fill(s *Stream, k *Kernel, g *Grid, args []Arg) (n int) {
	if !k.runsOn(s) || !k.plain || len(args) != len(k.params) || !g.fits(k) {
		return 0
	}
	for i, param := range k.params[:len(args)] {
		a := &args[i]
		if int(a.size) == param.Size {
			continue
		}
		r := a.region
		if param.Size != pointerBytes || a.indirect || !r.usable() || n >= len(uses)-1 {
			return 0
		}
		switch data := r.memory.data; a.access {
		case reads:
			uses[n] = data.In()
		case overwrites:
			uses[n] = data.Out()
		case updates:
			uses[n] = data.InOut()
		}
		if r.bytes != r.memory.held.bytes {
			uses[n] = uses[n].Range(r.offset, r.bytes)
		}
		n++
	}
	uses[n] = k.hold
	return n + 1
}

func (q *queue) launchPlain(k *Kernel, w *stream.Work, sharedBytes int, args []Arg) error {
	// A whole word is stored for each, whose surplus the next one overwrites.
	for i, param := range k.params[:len(args)] {
		word := binary.LittleEndian.Uint64(args[i].inline[:])
		if r := args[i].region; r != nil {
			word = uint64(r.ptr())
		}
		binary.LittleEndian.PutUint64(q.params[uint8(param.Offset):], word)
	}
	l := &q.launch
	l.Function, l.Stream, l.Grid, l.Block, l.Shared = k.function, q.handle, w.Blocks, w.Threads, uint32(sharedBytes)
	l.Params = q.params[:k.paramBytes]
	if q.needsContext() {
		return q.submit(launchCall, q.launchKernel)
	}
	if r := q.launchKernel(); r != driver.Success {
		return q.dev.retry(launchCall, r, q.launchKernel)
	}
	return nil
}
