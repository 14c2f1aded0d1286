package coredump

import (
	"bytes"
	"encoding/binary"
	"math"
	"path"
)

// The operations of a DWARF line program that matter here. Package debug/dwarf cannot serve:
// it needs a compile unit, which -lineinfo does not emit; it skips opInlined; and its list
// of files can take memory that grows with the square of the table.
const (
	opExtended, opCopy, opAdvancePC, opAdvanceLine, opSetFile = 0, 1, 2, 3, 4
	opConstAddPC, opFixedAdvancePC                            = 8, 9

	// These follow opExtended.
	opEndSequence, opSetAddress = 1, 2
	// opInlined is NVIDIA's. It gives the row of the call that the next rows are inlined
	// at, counting from 1 within the sequence, or 0.
	opInlined = 0x90
)

// A cursor reads a line table. Once it has run out it is bad, and gives zeros.
type cursor struct {
	data record
	bad  bool
}

func (c *cursor) take(n uint64) record {
	if n > uint64(len(c.data)) {
		*c = cursor{bad: true}
		return nil
	}
	taken := c.data[:n]
	c.data = c.data[n:]
	return taken
}

func (c *cursor) u8() byte {
	if b := c.take(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

func (c *cursor) unsigned() uint64 {
	value, n := binary.Uvarint(c.data)
	if n <= 0 {
		*c = cursor{bad: true}
		return 0
	}
	c.data = c.data[n:]
	return value
}

func (c *cursor) signed() int64 {
	before := len(c.data)
	value := c.unsigned()
	spare := max(64-7*(before-len(c.data)), 0)
	return int64(value<<spare) >> spare
}

func (c *cursor) text() []byte {
	// With no end the length is -1, which is too much to take.
	text := c.take(uint64(bytes.IndexByte(c.data, 0)))
	c.take(1)
	return text
}

// A lineUnit is the table of one compilation.
type lineUnit struct {
	step               uint64 // the unit of addresses
	lineBase           int64
	lineRange, special byte
	operands           []byte // how many each operation below special has
	files, program     cursor
}

type row struct {
	file uint64
	line int64
}

// lookUpLine finds an address in a .debug_line section. It says absent only if it
// understood the whole table.
func lookUpLine(table []byte, address uint64) (source, inlinedAt Source, absent bool) {
	absent = true
	for c := (cursor{data: table}); len(c.data) > 0; {
		u, ok := parseUnit(c.take(uint64(c.take(4).u32(0))))
		if ok {
			if inner, outer, found := u.run(address); found {
				return u.source(inner), u.source(outer), false
			}
		}
		absent = absent && ok && !u.program.bad
	}
	return Source{}, Source{}, absent
}

func parseUnit(data record) (u lineUnit, ok bool) {
	u.program.data = data
	version := u.program.take(2).u16(0)
	header := cursor{data: u.program.take(uint64(u.program.take(4).u32(0)))}
	u.step = uint64(header.u8())
	if version == 4 {
		header.take(1) // operations in an instruction
	}
	header.take(1) // whether rows are statements
	u.lineBase, u.lineRange, u.special = int64(int8(header.u8())), header.u8(), header.u8()
	u.operands = header.take(uint64(u.special) - 1)
	u.files = header
	return u, version >= 2 && version <= 4 && !header.bad && u.lineRange != 0
}

// run gives the row that covers target and, if that is inlined, the row of the outermost call.
func (u *lineUnit) run(target uint64) (inner, outer row, found bool) {
	var (
		c, now        = &u.program, row{1, 1}
		address, call uint64
		outermost     []row // for each row of the sequence so far
		loaded, below bool  // below: the last row starts at or before target
	)
	for len(c.data) > 0 {
		emit, end := false, false
		switch op := c.u8(); {
		case op >= u.special:
			address += u.step * uint64((op-u.special)/u.lineRange)
			now.line += u.lineBase + int64((op-u.special)%u.lineRange)
			emit = true
		case op == opExtended:
			switch body := (cursor{data: c.take(c.unsigned())}); body.u8() {
			case opEndSequence:
				emit, end = true, true
			case opSetAddress:
				address = body.data.u64(0)
				loaded = address != 0
			case opInlined:
				call = body.unsigned()
			}
		case op == opCopy:
			emit = true
		case op == opAdvancePC:
			address += u.step * c.unsigned()
		case op == opAdvanceLine:
			now.line += c.signed()
		case op == opSetFile:
			now.file = c.unsigned()
		case op == opConstAddPC:
			address += u.step * uint64((255-u.special)/u.lineRange)
		case op == opFixedAdvancePC:
			address += uint64(c.take(2).u16(0))
		default:
			for i := u.operands[op-1]; i > 0 && !c.bad; i-- {
				c.unsigned()
			}
		}
		switch {
		case !emit:
		case below && address > target:
			return inner, outer, true
		case end:
			now, address, call, outermost, loaded, below = row{1, 1}, 0, 0, outermost[:0], false, false
		case loaded:
			// Of several rows at one address, the last is the innermost.
			inner, outer, below = now, row{}, address <= target
			root := now
			if call != 0 && call <= uint64(len(outermost)) {
				outer, root = outermost[call-1], outermost[call-1]
			}
			if len(outermost) < maxRows {
				outermost = append(outermost, root)
			}
		}
	}
	return row{}, row{}, false
}

// source finds a row's file. The header lists the directories and then the files, from 1.
func (u *lineUnit) source(r row) Source {
	c := u.files
	for len(c.text()) > 0 {
		continue
	}
	var name, dir []byte
	var dirIndex uint64
	for range r.file {
		if name = c.text(); len(name) == 0 {
			break
		}
		dirIndex = c.unsigned()
		c.unsigned() // its time
		c.unsigned() // its size
	}
	c = u.files
	for range dirIndex {
		if dir = c.text(); len(dir) == 0 {
			break
		}
	}
	if len(name) == 0 || len(name)+len(dir) > maxText || r.line <= 0 || r.line > math.MaxInt32 {
		return Source{}
	}
	if name[0] == '/' {
		dir = nil
	}
	return Source{path.Join(string(dir), string(name)), int(r.line)}
}
