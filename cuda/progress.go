package cuda

import (
	"errors"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// stampEvery bounds the suspects inside a graph. Each stamp costs as much as five empty kernels.
const stampEvery = 16

// writer is the kernel that writes a graph's progress. A load stalls the device, so it comes with the first module.
type writer struct {
	module   driver.Module // Only a call in the stall lane touches it, and then the device's release.
	function atomic.Uintptr
	refused  bool // The driver has no compiler for PTX.
}

// loadWriter needs the stall lane, and the context bound.
func (d *device) loadWriter() error {
	w := &d.writer
	if !d.blame || !d.stamps() || w.refused || w.function.Load() != 0 {
		return nil
	}
	module, function, r := d.drv.WriterLoad()
	if r == driver.Success {
		w.module = module
		w.function.Store(uintptr(function))
		return nil
	}
	if module != 0 {
		d.caches.Modules.Add(module)
	}
	if w.refused = cannotCompile(r); w.refused {
		return nil
	}
	return d.cu.Check("cuModuleLoadDataEx", r)
}

func cannotCompile(r driver.Result) bool {
	return refusesCode(r) || r == driver.JITCompilerNotFound || r == driver.JITCompilationDisabled
}

// stamp has each replay write how many pieces have ended.
func (c *capture) stamp(ended int) (err error) {
	g, q, d := c.graph.held, &c.queue, c.queue.dev
	if !d.blame || !d.stamps() {
		return nil
	}
	if g.word == nil {
		if g.word, err = d.newWord(); err != nil {
			return err
		}
	}
	if f := driver.Function(d.writer.function.Load()); f == 0 {
		err = q.writeWord(g.word, uint32(ended))
	} else {
		err = q.submit("cuLaunchKernel", func() driver.Result { return d.drv.WriterLaunch(f, q.handle, g.word.Ptr, uint32(ended)) })
	}
	if errors.Is(err, invalidated) {
		return errRuined
	}
	return err
}

// running gives the numbers of the pieces that the latest replay may be in.
func (g *graph) running() (first, last int) {
	if g.word == nil {
		return 1, len(g.pieces)
	}
	ended := int(atomic.LoadUint32(wordOf(g.word)))
	if ended%stampEvery != 0 || ended >= len(g.pieces) { // A wild kernel has written there.
		return 1, len(g.pieces)
	}
	return ended + 1, min(ended+stampEvery, len(g.pieces))
}
