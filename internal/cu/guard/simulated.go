package guard

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/raw"
)

// Simulate stands for a kernel that is a Go function, whose parameters have these sizes. Its table has
// bounds for every parameter, and the lists.
func Simulate(name string, sizes []int, level Level) *Kernel {
	k := &Kernel{Name: name, Twin: name, traits: searches, program: &Program{level: level, simulated: true, sites: simulatedSites}}
	for i, size := range sizes {
		k.Roots = append(k.Roots, Root{Param: i, Pointer: true})
		k.add(cell{kind: boundsCell, root: i})
		k.Roots[i].Used = size == 8
	}
	k.layOut()
	return k
}

var simulatedSites = []Site{Read: {Kind: Read}, Write: {Kind: Write}, Trap: {Kind: Trap}}

// Table is the table of a simulated kernel.
type Table []byte

// Slot is where the launch keeps its records.
func (t Table) Slot() (p check.Param) {
	copy(raw.BytesOf(&p), t[slotField:])
	return p
}

func (t Table) rangeAt(offset int) Range {
	return Range{Start: le.Uint64(t[offset:]), End: le.Uint64(t[offset+8:])}
}

// find gives the range of a list that holds an address.
func (t Table) find(list int, address uint64) (r Range, found bool) {
	for at := int(le.Uint32(t[listsField:])) + list*listBytes; ; at += cellBytes {
		if r = t.rangeAt(at); r.End == 0 || r.Start <= address && address < r.End {
			return r, r.End != 0
		}
	}
}

// Reach gives what a pointer may reach, and its anchor. The pointer is that parameter, or with -1 was loaded.
func (t Table) Reach(param int, pointer uint64) (r Range, anchor uint64) {
	if param >= 0 {
		at := (firstCell + 2*param) * cellBytes
		r = t.rangeAt(at)
		r.Writable = le.Uint64(t[at+endField(true):]) != 0
		return r, le.Uint64(t[at+anchorField:])
	}
	r, named := t.find(0, pointer)
	_, r.Writable = t.find(1, pointer)
	if _, held := t.find(2, pointer); held || le.Uint32(t[flagsField:])&strictFlag != 0 {
		if !named {
			r = Range{}
		}
		return r, pointer
	}
	return everything, pointer
}

// MayWrite reports whether the launch may write any of these bytes, through whichever pointer.
func (t Table) MayWrite(start, end uint64) bool {
	for at := int(le.Uint32(t[listsField:])) + listBytes; ; at += cellBytes {
		if r := t.rangeAt(at); r.End == 0 || r.Start < end && start < r.End {
			return r.End != 0
		}
	}
}

// Simulated is a failure of a Go function.
type Simulated struct {
	Kind            SiteKind
	File            string
	Line            int
	Size, Alignment int
	Address, Anchor uint64
}

// Write does what a twin does when it fails. claims and record are the guard's part of what p names.
func (s Simulated) Write(p check.Param, claims []uint64, record []byte) {
	if mine := p.Tag + uint64(p.Piece)<<40; atomic.SwapUint64(&claims[0], mine) == mine {
		return
	}
	l := &Record{Piece: p.Piece, Site: uint32(s.Kind) << cellBits, Line: uint32(s.Line), Where: s.Address, Anchor: s.Anchor, Width: uint64(s.Alignment), Size: uint64(s.Size)}
	copy(l.File[:], s.File[max(0, len(s.File)-len(l.File)):])
	if earlier, written := ReadRecord(record, p.Tag); written {
		l = earlier
		l.Later++
	}
	encoded, _ := binary.Append(nil, le, l) // It has a fixed size.
	copy(record[8:], encoded[8:])
	atomic.StoreUint64(&raw.Slice[uint64](record)[0], p.Tag)
}
