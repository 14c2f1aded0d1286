package cuda

import (
	"github.com/gpusink/gpusink/internal/cu/nvtx"
	"github.com/gpusink/gpusink/stream"
)

// pushRanges shows a profiler the stream's label, then the work's, and then the name of a graph
// or a Run. It knows a kernel's name by itself. The caller has asked nvtx.On.
func (s *Stream) pushRanges(w *stream.Work) nvtx.Ranges {
	var label, name string
	if s.valid() {
		label = s.own.label
	}
	if w.Op != "kernel" {
		name = w.Name
	}
	return nvtx.Push(label, w.Label, name)
}
