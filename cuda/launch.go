package cuda

import (
	"encoding/binary"
	"runtime"

	"github.com/gpusink/gpusink/internal/driver"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

const pointerBytes = 8

// Launch queues a kernel. args are its parameters in order, with any [Indirect]
// buffers anywhere among them. Their number and sizes are checked against the
// kernel's. A launch that is refused, here or by the driver, fails at the next
// synchronization point and marks its outputs.
//
// With up to 15 buffers, Launch does not allocate.
func (s *Stream) Launch(k *Kernel, g Grid, args ...Arg) {
	w := s.work(stream.Kernel, "kernel", 0)
	w.Grid, w.Block = g.Blocks.words(), g.Threads.words()
	var room [usualUses + 1]stream.Use
	uses := room[:0]
	for i := range args {
		uses = args[i].appendUse(uses)
	}
	mistake := k.check(s)
	if k.valid() {
		w.Name, w.Kind = k.name, k.module.dev.d.launchKind
	}
	if mistake == nil {
		uses = append(uses, stream.Hold(k.module.held.resource))
	} else if !s.valid() && k.valid() && len(uses) == 0 {
		// With no stream and no buffer, only the kernel leads to a sink.
		k.module.dev.Record(call{op: "launch kernel", label: k.name, pc: w.PC}.fail(mistake))
	}
	s.core().Submit(&w, func() error {
		if mistake != nil {
			return mistake
		}
		return s.own.queue.launchKernel(k, &g, args)
	}, uses...)
	runtime.KeepAlive(args)
	runtime.KeepAlive(k)
	runtime.KeepAlive(s)
}

func (q *queue) launchKernel(k *Kernel, g *Grid, args []Arg) error {
	if err := g.check(k); err != nil {
		return err
	}
	l := &q.launch
	if cap(l.Params) < k.paramBytes {
		l.Params = make([]byte, max(k.paramBytes, 256))
	}
	l.Params = l.Params[:k.paramBytes]
	if err := k.pack(l.Params, args); err != nil {
		return err
	}
	l.Function, l.Stream = k.function, q.handle
	l.Grid, l.Block, l.Shared = g.Blocks.words(), g.Threads.words(), uint32(g.SharedBytes)
	return q.submit("cuLaunchKernel", func() driver.Result { return q.dev.drv.LaunchKernel(l) })
}

// pack lays the arguments out as the kernel expects them.
func (k *Kernel) pack(params []byte, args []Arg) error {
	given := 0
	for i := range args {
		if err := args[i].check(); err != nil {
			return argumentError(i, err)
		}
		if !args[i].indirect {
			given++
		}
	}
	if given != len(k.params) {
		return misuse("it takes %s, not %d", report.Count(len(k.params), "argument"), given)
	}
	next := 0
	for i := range args {
		a := &args[i]
		if a.indirect {
			continue
		}
		p := k.params[next]
		next++
		if a.access != 0 {
			if p.Size != pointerBytes {
				return misuse("argument %d is a buffer, but the kernel takes %s there", i+1, report.Size(int64(p.Size)))
			}
			binary.LittleEndian.PutUint64(params[p.Offset:], uint64(a.region.ptr()))
			continue
		}
		value := a.value()
		if len(value) != p.Size {
			return wrongSize(i, len(value), p.Size)
		}
		copy(params[p.Offset:], value)
	}
	return nil
}

func wrongSize(index, given, wanted int) error {
	hint := ""
	if given == 8 && wanted == 4 {
		hint = "; Go's int and float64 have 8, so convert it to int32 or float32"
	}
	return misuse("argument %d has %s, but the kernel takes %d there%s", index+1, report.Size(int64(given)), wanted, hint)
}
