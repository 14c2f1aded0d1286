package coredump_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump/realdumps"
)

const (
	modules = elf.SHT_LOUSER + 7
	devices = elf.SHT_LOUSER + 9
	sms     = elf.SHT_LOUSER + 11
	grids   = elf.SHT_LOUSER + 12
	blocks  = elf.SHT_LOUSER + 13
	warps   = elf.SHT_LOUSER + 14
	threads = elf.SHT_LOUSER + 15
	params  = elf.SHT_LOUSER + 18
)

var le = binary.LittleEndian

func ptr[T any](value T) *T { return &value }

func tryRead(data []byte) (*coredump.Dump, error) {
	return coredump.Read(bytes.NewReader(data), int64(len(data)))
}

func read(t *testing.T, data []byte) *coredump.Dump {
	t.Helper()
	dump, err := tryRead(data)
	require.NoError(t, err)
	return dump
}

func onlyFault(t *testing.T, data []byte) *coredump.Fault {
	t.Helper()
	dump := read(t, data)
	require.Len(t, dump.Faults, 1)
	return &dump.Faults[0]
}

// A draft is an ELF file taken apart, so that a test can make what no fixture has.
type draft struct {
	t      *testing.T
	header elf.Header64
	parts  []*part
}

type part struct {
	elf.Section64
	data []byte
}

func parse(t *testing.T, data []byte) *draft {
	d := &draft{t: t}
	_, err := binary.Decode(data, le, &d.header)
	require.NoError(t, err)
	sections := make([]elf.Section64, d.header.Shnum)
	_, err = binary.Decode(data[d.header.Shoff:], le, sections)
	require.NoError(t, err)
	for _, s := range sections {
		d.parts = append(d.parts, &part{s, bytes.Clone(data[s.Off:][:s.Size])})
	}
	return d
}

func edit(t *testing.T, name string) *draft { return parse(t, realdumps.Bytes(t, name)) }

func (d *draft) all(kind elf.SectionType) []*part {
	return slices.DeleteFunc(slices.Clone(d.parts), func(p *part) bool { return p.Type != uint32(kind) || len(p.data) == 0 })
}

func (d *draft) entries(kind elf.SectionType) (all [][]byte) {
	for _, p := range d.all(kind) {
		all = slices.AppendSeq(all, slices.Chunk(p.data, int(p.Entsize)))
	}
	return all
}

func (d *draft) named(name string) *part {
	names := d.parts[d.header.Shstrndx].data
	i := slices.IndexFunc(d.parts, func(p *part) bool { return bytes.HasPrefix(names[p.Name:], []byte(name+"\x00")) })
	require.NotEqual(d.t, -1, i, name)
	return d.parts[i]
}

func (d *draft) editModule(change func(module *draft)) {
	p := d.all(modules)[0]
	module := parse(d.t, p.data)
	change(module)
	p.data = module.bytes()
}

// resize cuts or pads each entry of a kind of table.
func (d *draft) resize(kind elf.SectionType, size int) {
	for _, p := range d.all(kind) {
		var data []byte
		for entry := range slices.Chunk(p.data, int(p.Entsize)) {
			data = append(data, slices.Concat(entry, bytes.Repeat([]byte{0xff}, size))[:size]...)
		}
		p.data, p.Entsize = data, uint64(size)
	}
}

func (d *draft) bytes() []byte {
	out := make([]byte, 64)
	var sections []elf.Section64
	for _, p := range d.parts {
		p.Off, p.Size = uint64(len(out)), uint64(len(p.data))
		out, sections = append(out, p.data...), append(sections, p.Section64)
	}
	header := d.header
	header.Shoff, header.Shnum = uint64(len(out)), uint16(len(sections))
	if len(sections) >= int(elf.SHN_LORESERVE) {
		sections[0].Size, sections[0].Link = uint64(len(sections)), uint32(header.Shstrndx)
		header.Shnum, header.Shstrndx = 0, uint16(elf.SHN_XINDEX)
	}
	_, err := binary.Encode(out, le, header)
	require.NoError(d.t, err)
	out, err = binary.Append(out, le, sections)
	require.NoError(d.t, err)
	return out
}

// headerOf gives the header of the first section of a kind that is not empty, in place.
func headerOf(data []byte, kind elf.SectionType) []byte {
	for header := range slices.Chunk(data[le.Uint64(data[40:]):], 64) {
		if le.Uint32(header[4:]) == uint32(kind) && le.Uint64(header[32:]) != 0 {
			return header
		}
	}
	return nil
}

// guilty gives each launch that a fault is tied to, once.
func guilty(d *coredump.Dump) (launches []*coredump.Launch) {
	for _, f := range d.Faults {
		if f.Launch != nil && !slices.Contains(launches, f.Launch) {
			launches = append(launches, f.Launch)
		}
	}
	return launches
}
