package cuda

import (
	"encoding/binary"
	"slices"

	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/guard"
)

// kernelGuard is what the guard adds to each launch of a kernel.
type kernelGuard struct {
	twin     *guard.Kernel // The twin is nil if the kernel itself is launched.
	function driver.Function
	roots    []usedRoot // They are in the order of their parameters.
	starts   []int      // The kernel's own, and then the table's.
	table    int        // The offset of the table among the arguments.
	full     bool
	margins  bool // Some writes are unchecked, so the margins of the kernel's buffers are.
}

// usedRoot is one of the twin's roots that needs bounds.
type usedRoot struct {
	index, param int
	offset       int // The offset is among all the arguments.
	signals      bool
}

// guardKernel leaves the kernel's guard nil if there is nothing to add.
func (k *Kernel) guardKernel(d *device) error {
	m := &k.module.guard
	coverage, _ := k.Coverage()
	g := &kernelGuard{twin: m.kernels[k.name], function: k.function, full: m.level == guard.Full}
	if g.margins = g.full && coverage != WhollyGuarded; g.twin == nil || g.twin.Twin == "" {
		if g.twin = nil; g.full {
			k.guard = g
		}
		return nil
	}
	var r driver.Result
	if g.function, r = k.module.held.function(d.drv, g.twin.Twin); r != driver.Success {
		return d.cu.Check("cuModuleGetFunction", r)
	}
	g.table = (k.paramBytes + guard.TableAlign - 1) &^ (guard.TableAlign - 1)
	g.starts = append(slices.Clone(k.starts), g.table)
	for i, root := range g.twin.Roots {
		if root.Used {
			g.roots = append(g.roots, usedRoot{i, root.Param, k.params[root.Param].Offset + root.Offset, root.Signals})
		}
	}
	slices.SortFunc(g.roots, func(a, b usedRoot) int { return a.param - b.param })
	k.guard = g
	return nil
}

// slots counts the places that the guard takes in the driver's queue.
func (g *kernelGuard) slots(args []Arg) (n uint16) {
	if g != nil && g.twin != nil {
		n = uint16(g.twin.TableBytes / slotParamBytes)
	}
	if g != nil && g.full {
		n += slotsAround(args, g.margins)
	}
	return n
}

// watch is what the guard keeps of one launch, to explain its failure. It keeps no memory alive.
type watch struct {
	twin        *guard.Kernel
	roots       []span // What each of the twin's roots points into.
	named       []span // All that the launch names, if the twin searches.
	shared      uint32 // The launch has so many bytes of dynamic shared memory.
	cooperative bool
}

// span is memory as an error names it.
type span struct {
	guard.Range
	kind, label string
	pointer     uint64 // For a root, the launch passed this.
	element     uint64 // The size of an element, or 0 if that is not known.
	argument    int    // The argument's place, from 1.
	part        bool   // The span is not all of its allocation.
}

func (a *Arg) describe(s *span, argument int) {
	r, m := a.region, a.region.memory
	start := uint64(r.ptr())
	s.Start, s.End, s.Writable, s.pointer = start, start+uint64(r.bytes), a.access != reads, start
	s.element, s.argument, s.part = a.word, argument, r.bytes != m.held.bytes
	s.kind, s.label = m.kind, m.label
}

// launch queues a kernel whose arguments are packed in l. slot is nil in a capture.
func (g *kernelGuard) launch(s *Stream, k *Kernel, l *driver.Launch, args []Arg, param *check.Param, slot *checkSlot) error {
	q := s.own.queue
	if g.twin != nil {
		w := s.watchFor(slot)
		w.twin, w.shared, w.cooperative = g.twin, l.Shared, l.Team.Cooperative != 0
		q.bounds.Slot, q.bounds.Cooperative = *param, w.cooperative
		if err := w.bind(k, &q.bounds, l.Params, args); err != nil {
			return err
		}
		resize(&l.Params, g.table+g.twin.TableBytes)
		if g.twin.Fill(l.Params[g.table:], &q.bounds); g.function == k.function { // The simulated device has no twins.
			l.Params, l.Bounds = l.Params[:k.paramBytes], l.Params[g.table:]
			defer func() { l.Bounds = nil }()
		} else {
			l.Function, l.Starts = g.function, g.starts
		}
	}
	if !g.full || slotsAround(args, g.margins) == 0 {
		return q.launchKernel(l)
	}
	return s.around(slot, args, g.margins, func() error { return q.launchKernel(l) })
}

// watchFor gives the watch of the work that is being issued.
func (s *Stream) watchFor(slot *checkSlot) *watch {
	if slot != nil {
		return &slot.watch
	}
	g, w := s.own.capture.graph.held, new(watch)
	g.watches[len(g.pieces)] = w
	return w
}

// resize keeps what the list holds.
func resize[T any](list *[]T, n int) {
	if cap(*list) < n {
		*list = slices.Grow(*list, n)
	}
	*list = (*list)[:n]
}

// bind finds what each root points into, and for a kernel that searches all that the launch names.
func (w *watch) bind(k *Kernel, launch *guard.Launch, packed []byte, args []Arg) error {
	g := k.guard
	resize(&w.roots, len(g.twin.Roots))
	resize(&launch.Roots, len(g.twin.Roots))
	w.named, launch.Foreign, launch.Awaited = w.named[:0], false, false
	if g.twin.Searches() {
		launch.Named, launch.Held = launch.Named[:0], launch.Held[:0]
		for i := range args {
			if err := w.name(k, launch, &args[i], i+1); err != nil {
				return err
			}
		}
	}
	argument, params := 0, 0 // So many arguments fill so many parameters.
	for i := range g.roots {
		root := &g.roots[i]
		for ; params <= root.param; argument++ {
			if a := &args[argument]; a.kind == aCheck {
				params += checkSpan(k.params[params:])
			} else if !a.indirect {
				params++
			}
		}
		switch a, b, s := &args[argument-1], &launch.Roots[root.index], &w.roots[root.index]; {
		case a.access != 0:
			a.describe(s, argument)
			b.Start, b.End, b.Writable, b.Kind, b.Value = s.Start, s.End, s.Writable, guard.Bounded, s.Start // Reading the Range as one would wait for its stores.
		case a.kind == aCheck:
			*b, *s = guard.Binding{Kind: guard.Foreign}, span{}
		default:
			b.Value = binary.LittleEndian.Uint64(packed[root.offset:])
			if err := k.bindValue(b, s, g.twin.Roots[root.index].Pointer, args); err != nil {
				return err
			}
			s.pointer, s.argument = b.Value, argument
		}
		if root.signals {
			launch.Awaited = launch.Awaited || isUnmarked(args, launch.Roots[root.index].Value)
		}
	}
	return nil
}

// isUnmarked reports whether a failure of the work would leave no mark at an address.
func isUnmarked(args []Arg, address uint64) bool {
	for i := range args {
		if a := &args[i]; a.access != 0 && a.access != shares && address-uint64(a.region.ptr()) < uint64(a.region.bytes) {
			return false
		}
	}
	return address != 0
}

// bindValue binds a root that is in a Value.
func (k *Kernel) bindValue(b *guard.Binding, s *span, pointer bool, args []Arg) error {
	var ours bool
	if *s, b.Range, ours = k.dev.allocations.holding(b.Value); ours {
		s.learnFrom(args)
		b.Kind, b.Writable = guard.Bounded, s.Writable
		return nil
	}
	b.Kind = guard.Unmapped
	foreign, err := k.isForeign(b.Value, pointer)
	if foreign {
		b.Kind = guard.Foreign
	}
	return err
}

// isForeign reports whether a word that is in no allocation of ours is an address that the driver knows. Only
// Full minds memory that nobody knows. A small number is taken for an address only if it is used as one.
func (k *Kernel) isForeign(word uint64, pointer bool) (foreign bool, err error) {
	if !k.guard.full || word < guard.LowestAddress || word < 1<<32 && !pointer || word >= 1<<62 {
		return false, nil
	}
	err = k.dev.cu.Bound(func() error {
		_, _, _, r := k.dev.drv.PointerInfo(driver.Ptr(word))
		if foreign = r == driver.Success; r == driver.InvalidValue {
			return nil
		}
		return k.dev.cu.Check("cuPointerGetAttribute", r)
	})
	return foreign, err
}

// learnFrom takes from the arguments that name an allocation its element, and whether it is only read.
func (s *span) learnFrom(args []Arg) {
	var allRead, written bool
	for i := range args {
		if a := &args[i]; a.access != 0 && uint64(a.region.memory.held.ptr) == s.Start {
			s.element, written = a.word, written || a.access != reads
			allRead = allRead || uint64(a.region.bytes) == s.End-s.Start
		}
	}
	s.Writable = written || !allRead
}

// name adds what an argument lets a kernel reach through pointers that it loads.
func (w *watch) name(k *Kernel, launch *guard.Launch, a *Arg, argument int) (err error) {
	add := func(s span, reach guard.Range, held bool) {
		if s.Start == s.End {
			return
		}
		if w.named, launch.Named = append(w.named, s), append(launch.Named, reach); held {
			launch.Held = append(launch.Held, s.Range)
		}
	}
	if a.access != 0 {
		var s span
		a.describe(&s, argument)
		// A pointer into a slice may be meant for all of its allocation, unless the launch says otherwise.
		add(s, s.Range, a.indirect || !s.part)
		return nil
	}
	var last uint64
	for value := a.value(); len(value) >= wordBytes && err == nil; value = value[wordBytes:] {
		word := binary.LittleEndian.Uint64(value)
		switch s, reach, ours := k.dev.allocations.holding(word); {
		case !ours && !launch.Foreign:
			launch.Foreign, err = k.isForeign(word, false)
		case ours && s.Start != last:
			s.argument, last = argument, s.Start
			add(s, reach, true)
		}
	}
	return err
}
