package guard

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/raw"
)

// A table is made of cells of two words. It starts with bounds that let everything through and
// with the fields below, and goes on with the kernel's own cells. A kernel that searches then has
// three lists of ranges: what it may read, what it may write, and what its pointers are held to.
const (
	cellBytes = 16
	cellBits  = 11 // A cell's number has this many bits, since parameters have under 32 KiB.
	mostSites = 1<<(32-cellBits) - 1

	slotField     = 32 // The field is a check.Param.
	fuelField     = 64
	flagsField    = 68
	listsField    = 72
	patienceField = 76
	firstCell     = 5

	// Bounds take two cells: the start, the ends for reading and for writing, and the anchor.
	anchorField = 24
	// Past this many cells, accesses use their root's bounds, which is slower than a limit of their own.
	mostLimits = 128

	lists      = 3
	mostRanges = 31
	listBytes  = (mostRanges + 1) * cellBytes // An empty range ends a list.
)

const (
	trapsFlag  = 1 << iota // A thread that has to stop traps.
	stopsFlag              // A thread that fails has to stop.
	strictFlag             // An access to memory that the launch does not name fails.
	leavesFlag             // The twin adds this for a thread that asks to stop.
)

// A thread looks for a failure when it has used up its fuel, which a turn of a loop takes one of. Where
// stopping means a trap it has more, so that most such kernels end by themselves.
const (
	fuelOfATurn    = 1 << clockBits
	fuelOfAWait    = fuelOfATurn << 8
	fuel           = fuelOfATurn << 10
	fuelBeforeTrap = fuelOfATurn << 16
)

// A thread that has looped for as long as its patience asks whether the work that it depends on has failed.
// The answer is in host memory, and a launch that would soon end anyway is better left to. The time
// is kept in the low bits of the fuel, which spares a register.
const (
	clockBits          = 14
	tickBits           = 22 // A tick is about 4 ms.
	patience           = 8
	patienceBeforeTrap = 1 << 10
)

// LowestAddress is above all that a null pointer is likely to reach. No system maps memory below it.
const LowestAddress = 1 << 16

func endField(write bool) int {
	if write {
		return 16
	}
	return 8
}

type cell struct {
	kind   cellKind
	root   int
	extent int64
	width  int64 // The root must be aligned to this.
	write  bool
}

type cellKind uint8

const (
	// A limit is the start of a root's memory, and the number of addresses from there at which extent bytes fit.
	limitCell cellKind = iota + 1
	boundsCell
)

// cell gives the number of a cell, and adds it if it is new.
func (f *function) cell(c cell) int {
	if f.cellsOf[c] == 0 {
		f.cellsOf[c] = f.kernel.add(c)
	}
	return f.cellsOf[c]
}

func (k *Kernel) add(c cell) int {
	n := firstCell + len(k.cells)
	k.cells, k.Roots[c.root].Used = append(k.cells, c), true
	if c.kind == boundsCell {
		k.cells = append(k.cells, cell{})
	}
	return n
}

func (f *function) bounds(root int) int { return f.cell(cell{kind: boundsCell, root: root}) }

func (k *Kernel) listsOffset() int { return (firstCell + len(k.cells)) * cellBytes }

// Range is memory from Start up to End.
type Range struct {
	Start, End uint64
	Writable   bool
}

// Binding is what one launch has in a root.
type Binding struct {
	Range
	Value uint64
	Kind  BindingKind
}

// BindingKind says what a root's value is.
type BindingKind uint8

// The kinds.
const (
	Unmapped BindingKind = iota // The value is no address that the driver knows, so it may be a number.
	Bounded                     // The value is an address, and the Range is what it may reach.
	Foreign                     // The value is an address, and its bounds are not known.
)

// Launch is what one launch gives its kernel.
type Launch struct {
	Slot  check.Param
	Roots []Binding // There is one for each of the kernel's roots.
	// A kernel that searches needs Named, which is all the memory that the launch names, and Held,
	// the memory whose pointers may reach nothing else. Fill changes both.
	Named, Held []Range
	Foreign     bool // The launch passes an address whose bounds are not known.
	Cooperative bool
	Awaited     bool // The kernel signals through memory that no mark follows, so those who wait would never hear of a failure.
}

var le = binary.LittleEndian

var everything, nothing = Range{LowestAddress, math.MaxInt64, true}, Range{}

// strict reports whether the kernel may reach only what its launch names, if that has no foreign address.
func (k *Kernel) strict() bool { return k.program.level == Full && k.traits&unnameable == 0 }

// layOut settles what is the same in all of the kernel's tables.
func (k *Kernel) layOut() {
	if k.TableBytes = k.listsOffset(); k.Searches() {
		k.TableBytes += lists * listBytes
	}
	putBounds(k.head[:], everything, 0)
	le.PutUint32(k.head[fuelField:], fuel)
	le.PutUint32(k.head[patienceField:], patience)
	le.PutUint32(k.head[listsField:], uint32(k.listsOffset()))
	if k.traits&collective != 0 {
		forbidLeaving(k.head[:])
	}
	if k.traits&(countedBarrier|recurses) != 0 {
		k.head[flagsField] |= stopsFlag
	}
}

func forbidLeaving(table []byte) {
	le.PutUint32(table[fuelField:], fuelBeforeTrap)
	le.PutUint32(table[patienceField:], patienceBeforeTrap)
	table[flagsField] |= trapsFlag
}

// reach gives what may be accessed through a root, and whether that is a claim.
func (k *Kernel) reach(root int, b *Binding) (r *Range, bounded bool) {
	switch {
	case b.Kind == Bounded:
		return &b.Range, true
	case b.Kind == Unmapped && k.Roots[root].Pointer && k.strict():
		return &nothing, true
	}
	return &everything, b.Kind == Foreign
}

// Fill writes the table, which has TableBytes. It does not allocate.
func (k *Kernel) Fill(table []byte, l *Launch) {
	head := (*[len(k.head)]byte)(table)
	*head = k.head
	copy(head[slotField:], raw.BytesOf(&l.Slot))
	if k.strict() && !l.Foreign {
		head[flagsField] |= strictFlag
	}
	// A block that left would leave the barrier of grid.sync() half counted for later launches.
	if l.Awaited || l.Cooperative && k.SyncsGrid() {
		forbidLeaving(table)
	}
	for i := range k.cells {
		c := &k.cells[i]
		b := &l.Roots[c.root]
		switch r, bounded := k.reach(c.root, b); c.kind {
		case boundsCell:
			var anchor uint64
			if bounded {
				anchor = rootAnchor | uint64(firstCell+i)
			}
			putBounds(table[(firstCell+i)*cellBytes:], *r, anchor)
		case limitCell:
			var limit uint64
			if size := r.End - r.Start; size >= uint64(c.extent) && (r.Writable || !c.write) && (b.Value&uint64(c.width-1) == 0 || !bounded) {
				limit = size - uint64(c.extent) + 1
			}
			putCell(table, firstCell+i, r.Start, limit)
		}
	}
	if k.Searches() {
		table = table[k.listsOffset():]
		slices.SortFunc(l.Named, func(a, b Range) int { return cmp.Compare(a.Start, b.Start) })
		putUnion(table, l.Named, false)
		putUnion(table[listBytes:], l.Named, true)
		n := min(len(l.Held), mostRanges)
		for i, r := range l.Held[:n] {
			putCell(table[2*listBytes:], i, r.Start, r.End)
		}
		putCell(table[2*listBytes:], n, 0, 0)
	}
}

func putBounds(place []byte, r Range, anchor uint64) {
	if r.End == r.Start {
		r = Range{}
	}
	putCell(place, 0, r.Start, r.End)
	if !r.Writable {
		r.End = 0
	}
	putCell(place, 1, r.End, anchor)
}

func putCell(cells []byte, i int, first, second uint64) {
	cell := cells[i*cellBytes : (i+1)*cellBytes]
	le.PutUint64(cell, first)
	le.PutUint64(cell[8:], second)
}

// putUnion lists the union of sorted ranges. If that has too many pieces it bridges the smallest
// gaps, which lets more through and never less.
func putUnion(list []byte, sorted []Range, writable bool) {
	for gap := uint64(0); ; gap = 4*gap + 255 {
		n, last := 0, Range{}
		for _, r := range sorted {
			switch {
			case r.Start == r.End || writable && !r.Writable:
				continue
			case n > 0 && (r.Start <= last.End || r.Start-last.End <= gap):
				last.End = max(last.End, r.End)
			default:
				n, last = n+1, r
			}
			if n > mostRanges {
				break
			}
			putCell(list, n-1, last.Start, last.End)
		}
		if n <= mostRanges {
			putCell(list, n, 0, 0)
			return
		}
	}
}
