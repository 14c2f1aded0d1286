// Package check is the host's side of gpusink.cuh: the parameter that a kernel is given, and
// the record that it writes when a check fails. docs/reference/formats.md gives the layouts.
package check

import (
	"bytes"
	_ "embed" // It is for Header.
	"encoding/binary"
	"log/slog"
	"math"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/gpusink/gpusink/internal/cu/raw"
)

// HeaderName is what a kernel includes.
const HeaderName = "gpusink.cuh"

// Header is the text of that file.
//
//go:embed gpusink.cuh
var Header string

// Param is gpusink::Check.
type Param struct {
	Claims, Records, Tag uint64
	Piece, Indirect      uint32
}

// Sizes in bytes. A slot is what one launch is given.
const (
	ParamBytes      = 32
	RecordBytes     = 512
	SlotRecordBytes = 2 * RecordBytes
	SlotClaimBytes  = 32
)

// Version is the newest layout of a record. Every earlier one must stay readable.
const Version = 1

// Form says which of a slot's records is meant.
type Form int

// The two macros.
const (
	Ordinary Form = iota
	Fatal
)

// layout is a record of version 1. Every version starts with Tag and Version.
type layout struct {
	Tag                         uint64
	Version, Piece, Later, Line uint32
	Block, Thread               [3]uint32
	Kinds                       [8]uint8
	Values                      [8]uint64
	File                        [136]byte
	Format                      [256]byte
}

const (
	kindSigned = iota + 1
	kindUnsigned
	kindFloat
)

// Record is a failed check. It comes from a kernel, so its text may hold any bytes.
type Record struct {
	Version       uint32 // If it is unknown, the other fields are zero.
	Piece, Later  uint32
	File          string
	Line          uint32
	Block, Thread [3]uint32
	Format        string
	Values        []slog.Value // Each is an int64, a uint64 or a float64.
}

func recordIn(slot []byte, form Form) []byte { return slot[int(form)*RecordBytes:][:RecordBytes] }

func tagOf(record []byte) *uint64 { return &raw.Slice[uint64](record)[0] }

// Written reports whether the launch with this tag has written its record. The tag comes last.
func Written(slot []byte, form Form, tag uint64) bool {
	return atomic.LoadUint64(tagOf(recordIn(slot, form))) == tag
}

// Read decodes one of a slot's records.
func Read(slot []byte, form Form) Record {
	var l layout
	_, _ = binary.Decode(recordIn(slot, form), binary.LittleEndian, &l) // The sizes are equal.
	if l.Version != Version {
		return Record{Version: l.Version}
	}
	r := Record{Version: l.Version, Piece: l.Piece, Later: l.Later, Line: l.Line, Block: l.Block, Thread: l.Thread}
	file, _, whole := bytes.Cut(l.File[:], []byte{0})
	if r.File = string(file); !whole {
		r.File = "..." + strings.TrimLeftFunc(r.File, isBroken)
	}
	format, _, whole := bytes.Cut(l.Format[:], []byte{0})
	if r.Format = string(format); !whole {
		r.Format = strings.TrimRightFunc(r.Format, isBroken) + "..."
	}
	for i, kind := range l.Kinds {
		switch bits := l.Values[i]; kind {
		case kindSigned:
			r.Values = append(r.Values, slog.Int64Value(int64(bits)))
		case kindUnsigned:
			r.Values = append(r.Values, slog.Uint64Value(bits))
		case kindFloat:
			r.Values = append(r.Values, slog.Float64Value(math.Float64frombits(bits)))
		default:
			return r
		}
	}
	return r
}

// isBroken matches what is left of a character that the end of a field has cut.
func isBroken(r rune) bool { return r == utf8.RuneError }

// MostValues is how many values a record holds.
const MostValues = len(layout{}.Values)

// Write does for a simulated kernel what the header does. claims and slot are the memory that p names.
func Write(p Param, claims []uint64, slot []byte, form Form, r Record) {
	mine, record := p.Tag+uint64(p.Piece)<<40, recordIn(slot, form)
	if atomic.SwapUint64(&claims[form], mine) == mine {
		return
	}
	l := layout{Version: Version, Piece: p.Piece, Line: r.Line, Block: r.Block, Thread: r.Thread}
	copy(l.File[:], r.File[max(0, len(r.File)-len(l.File)):])
	copy(l.Format[:], r.Format)
	for i, v := range r.Values {
		switch v.Kind() {
		case slog.KindInt64:
			l.Kinds[i], l.Values[i] = kindSigned, uint64(v.Int64())
		case slog.KindUint64:
			l.Kinds[i], l.Values[i] = kindUnsigned, v.Uint64()
		default:
			l.Kinds[i], l.Values[i] = kindFloat, math.Float64bits(v.Float64())
		}
	}
	if Written(slot, form, p.Tag) {
		_, _ = binary.Decode(record, binary.LittleEndian, &l) // The sizes are equal.
		l.Later++
	}
	encoded, _ := binary.Append(nil, binary.LittleEndian, &l) // It has a fixed size.
	copy(record[8:], encoded[8:])
	atomic.StoreUint64(tagOf(record), p.Tag)
}
