package guard

import (
	"bytes"
	"encoding/binary"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/raw"
)

// The guard's record and its two claims lie behind those of a launch's checks, and are written in
// the same steps. Twins are made when a module is loaded, so nothing of this is ever stored.
const (
	RecordOffset = check.SlotRecordBytes
	RecordBytes  = 512
	ClaimBytes   = 16
	claimOffset  = check.SlotClaimBytes
	// Behind the record is a word in which the host puts the launch's tag, if work that it depends on has failed.
	spoiledOffset = RecordOffset + RecordBytes
	RecordsEnd    = spoiledOffset + 8
)

// Spoil lets the launch with this tag leave a loop that goes on for long. records is all of its slot's.
func Spoil(records []byte, tag uint64) {
	atomic.StoreUint64(&raw.Slice[uint64](records[spoiledOffset:])[0], tag)
}

// Record is the first failure of a launch or a replay, as helpers.ptx writes it.
type Record struct {
	Tag                      uint64
	Piece, Later, Site, Line uint32
	Block, Thread            [3]uint32
	Where, Anchor            uint64
	Trapper                  uint64 // The claim of a piece that trapped.
	Width, Size              uint64 // Only a Go function sets these two.
	_                        [32]byte
	File                     [136]byte
	Text                     [256]byte
}

// SiteKind is what a thread did.
type SiteKind uint8

// The kinds.
const (
	Read SiteKind = iota + 1
	Write
	Assert
	Trap
	Call // The thread called through a pointer to no function of the module.
)

// Site is a place in a twin that can fail.
type Site struct {
	Kind SiteKind
	// File and Line are in the function's own file. The inner ones are set for code that was inlined
	// from another. Without line information only PTXLine is set.
	File, InnerFile          string
	Line, InnerLine, PTXLine int
	Bytes                    int  // A bulk copy and a matrix have 0.
	Aligned                  bool // The access is aligned if its root is.

	// Space is set for an access to a variable, as "global", "const", "shared" or "local". Variable
	// is empty if the bound was all of the block's shared memory, and dynamic shared memory has no size.
	Space, Variable string
	VariableBytes   int64

	width  int64
	origin originKind
	root   int
	narrow bool
	places []int64 // The offsets of a group's members, in their order.
}

// ReadRecord gives the record, if the launch with this tag has written it.
func ReadRecord(record []byte, tag uint64) (*Record, bool) {
	if !Written(record, tag) {
		return nil, false
	}
	r := new(Record)
	_, _ = binary.Decode(record, le, r) // The sizes are equal.
	return r, true
}

// Written reports whether the launch with this tag has written the record. The tag comes last.
func Written(record []byte, tag uint64) bool {
	return atomic.LoadUint64(&raw.Slice[uint64](record)[0]) == tag
}

// GaveUp reports whether the launch did nothing wrong, and left a loop because it was spoiled.
func (r *Record) GaveUp() bool { return r.Site == gaveUpSite }

// Trapped gives the piece whose guard trapped, if one did.
func (r *Record) Trapped() (piece int, trapped bool) {
	claim := r.Trapper - r.Tag
	return int(claim >> 40), claim<<24 == 0
}

// Failure is a record as its kernel explains it.
type Failure struct {
	Site
	Text string // An assert's text.
	// Root is the index of the root that the pointer came from, or -1.
	Root int
	// Loaded is the pointer that the address came from, if that was loaded from memory.
	Loaded uint64
	// Where is known only if Located. It is the offset in a variable, and otherwise an address.
	Where   int64
	Located bool
}

// Explain reads a record. It is not ok if the record is none that the kernel could have written.
func (k *Kernel) Explain(r *Record) (f Failure, ok bool) {
	site, cell := int(r.Site>>cellBits), r.Site&(1<<cellBits-1)
	if site >= len(k.program.sites) {
		return f, false
	}
	f = Failure{Site: k.program.sites[site], Root: -1, Where: int64(r.Where), Located: k.program.level == Full}
	switch {
	case k.program.simulated:
		f.File, f.Line, f.width, f.Bytes, f.Located = field(r.File[:], "...", ""), int(r.Line), int64(max(1, r.Width)), int(r.Size), f.Kind != Trap
		k.explainAnchor(&f, int64(r.Anchor))
	case f.Kind == Assert:
		f.File, f.Line, f.Text, f.InnerFile, f.InnerLine = field(r.File[:], "...", ""), int(r.Line), field(r.Text[:], "", "..."), "", 0
		fallthrough
	case f.Kind != Read && f.Kind != Write:
		f.Located = false
	case f.origin == fromRoot:
		f.Root = f.root
	case f.origin == anyRoot:
		f.Root = k.rootAt(cell)
	case f.origin == fromVariable && f.narrow:
		f.Where = int64(int32(r.Where))
	case f.origin != fromVariable:
		f.Located = true
		k.explainAnchor(&f, int64(r.Anchor))
	}
	return f, f.Root < len(k.Roots)
}

func (k *Kernel) explainAnchor(f *Failure, anchor int64) {
	switch {
	case anchor == mixedAnchor:
	case anchor >= variableAnchor:
		f.VariableBytes = anchor >> 32 & (1<<29 - 1)
		if offset := int64(int32(f.Where - anchor)); offset >= 0 && offset <= f.VariableBytes-f.extent() && offset%f.width == 0 {
			f.Located = false // The address is some multiple of 4 GiB away.
		} else {
			f.Where = offset
		}
	case anchor >= rootAnchor:
		f.Root = k.rootAt(uint32(anchor))
	default:
		f.Loaded = uint64(anchor)
	}
}

func (k *Kernel) rootAt(cell uint32) int {
	if i := int(cell) - firstCell; i >= 0 && i < len(k.cells) {
		return k.cells[i].root
	}
	return -1
}

func (s *Site) extent() (bytes int64) {
	for _, place := range s.places {
		bytes = max(bytes, place)
	}
	return bytes + s.width
}

// Offset gives the first access of a located failure that is not within size bytes from start, as an
// offset from there. One check may have stood for several accesses.
func (f *Failure) Offset(start, size int64) int64 {
	for _, place := range f.places {
		if offset := f.Where + place - start; offset < 0 || offset > size-f.width {
			return offset
		}
	}
	if f.places != nil {
		return f.Where + f.places[0] - start
	}
	return f.Where - start
}

// Alignment is what the access's address must be a multiple of.
func (s *Site) Alignment() int64 { return s.width }

// field reads text that ends with a NUL, unless it was cut.
func field(room []byte, before, after string) string {
	text, _, whole := bytes.Cut(room, []byte{0})
	if whole {
		return string(text)
	}
	return before + string(text) + after
}
