package coredump_test

import (
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump/dumpfile"
	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump/realdumps"
)

func TestWhatIsNoDumpIsRefusedWithItsCause(t *testing.T) {
	whole := realdumps.Bytes(t, "load")
	patched := func(change func([]byte)) []byte {
		data := bytes.Clone(whole)
		change(data)
		return data
	}
	edited := func(change func(*draft)) []byte {
		d := parse(t, whole)
		change(d)
		return d.bytes()
	}
	for want, data := range map[string][]byte{
		"not a GPU core dump: it is empty":      nil,
		"not a GPU core dump: it is text":       []byte("Segmentation fault\r\n"),
		"it is not an ELF file":                 make([]byte, 100),
		"it is a cubin":                         parse(t, whole).all(modules)[0].data,
		"it is a CPU core dump":                 patched(func(b []byte) { b[18] = byte(elf.EM_X86_64) }),
		"it is a program":                       patched(func(b []byte) { b[16], b[18] = byte(elf.ET_DYN), byte(elf.EM_X86_64) }),
		"it is not 64-bit":                      patched(func(b []byte) { b[elf.EI_CLASS] = byte(elf.ELFCLASS32) }),
		"cut short: it ends within its header":  whole[:3],
		"cut short: it has 5000 bytes":          whole[:5000],
		"refers to 18446744073709551615 from":   patched(func(b []byte) { le.PutUint64(headerOf(b, grids)[32:], 1<<64-1) }),
		"damaged: its header gives no section":  patched(func(b []byte) { clear(b[40:48]) }),
		"damaged: it lists no device":           edited(func(d *draft) { d.all(devices)[0].data = nil }),
		"in entries of 0":                       edited(func(d *draft) { d.all(warps)[0].Entsize = 0 }),
		"in entries of 16":                      edited(func(d *draft) { d.resize(threads, 16) }),
		"describe the same thing":               edited(func(d *draft) { d.parts = append(d.parts, d.all(grids)[0]) }),
		"is compressed":                         edited(func(d *draft) { d.all(sms)[0].Flags = uint64(elf.SHF_COMPRESSED) }),
		"and the limit is 4194304":              edited(func(d *draft) { d.resize(grids, 5<<20) }),
		"more than 262144 tables and modules":   edited(func(d *draft) { d.parts = append(d.parts, tinyModules(1<<18)...) }),
		"1099511627776 sections, and the limit": patched(func(b []byte) { clear(b[60:62]); le.PutUint64(b[le.Uint64(b[40:])+32:], 1<<40) }),
	} {
		dump, err := tryRead(data)
		assert.ErrorContains(t, err, want)
		assert.Nil(t, dump, want)

		_, err = tryRead(packed(t, data))
		assert.ErrorContains(t, err, strings.Replace(want, "it has 5000", "it unpacks to 5000", 1), "with gzip")
	}
}

func tinyModules(n int) []*part {
	return slices.Repeat([]*part{{elf.Section64{Type: uint32(modules)}, []byte{0}}}, n)
}

func TestADamagedModuleLosesOnlyWhatItHolds(t *testing.T) {
	for name, c := range map[string]struct {
		change        func(module *draft)
		kernel, place string
	}{
		"no cubin":         {func(m *draft) { m.header.Machine = 0 }, "", "probably block 3, warp 1"},
		"no symbols":       {func(m *draft) { m.named(".symtab").Entsize = 0 }, "", "probably block 3, warp 1"},
		"no section names": {func(m *draft) { m.header.Shstrndx = 999 }, "gather", "at offset 0x140, block 3, warp 1"},
		"compressed lines": {func(m *draft) { m.named(".debug_line").Flags = uint64(elf.SHF_COMPRESSED) }, "gather", "at offset 0x140, block 3, warp 1"},
		"newer lines":      {func(m *draft) { m.named(".debug_line").data[4] = 5 }, "gather", "at offset 0x140, block 3, warp 1"},
	} {
		d := edit(t, "load")
		d.editModule(c.change)
		f := onlyFault(t, d.bytes())
		assert.Equal(t, c.kernel, f.Kernel, name)
		assert.Equal(t, c.place, f.Place(), name)
		assert.False(t, f.NoLineInfo, name)
		assert.Len(t, f.Launch.Params, 24, name)
	}
}

// A sparse file has its head at the start, its tail at the end, and zeros between.
type sparse struct {
	head, tail []byte
	size       int64
	read       int
}

func (s *sparse) ReadAt(p []byte, at int64) (int, error) {
	s.read += len(p)
	clear(p)
	if start := s.size - int64(len(s.tail)); at >= start {
		copy(p, s.tail[at-start:])
	} else if at < int64(len(s.head)) {
		copy(p, s.head[at:])
	}
	return len(p), nil
}

func TestAFullDumpIsReadWithoutItsMemory(t *testing.T) {
	const globalMemory, registers, size = elf.SHT_LOUSER + 2, elf.SHT_LOUSER + 5, 80 << 30
	d := edit(t, "load")
	d.parts = append(d.parts, slices.Repeat([]*part{{elf.Section64{Type: uint32(registers)}, []byte{0}}}, 300_000)...)
	d.parts = append(d.parts, &part{elf.Section64{Type: uint32(globalMemory)}, []byte{0}})
	data := d.bytes()
	table := le.Uint64(data[40:])
	le.PutUint64(headerOf(data, globalMemory)[32:], size-1<<30)
	file := &sparse{head: data[:table], tail: data[table:], size: size}
	le.PutUint64(data[40:], uint64(size-len(file.tail)))

	dump, err := coredump.Read(file, size)
	require.NoError(t, err)
	assert.Equal(t, read(t, realdumps.Bytes(t, "load")), dump)
	assert.Less(t, file.read, len(file.tail)+100<<10)
}

func TestOverlappingModulesAreNotReadWithoutEnd(t *testing.T) {
	d := edit(t, "last-store")
	for _, sm := range d.entries(sms) {
		le.PutUint64(sm[16:], 1<<60) // in no module, so that each is searched
	}
	d.editModule(func(m *draft) { m.named(".symtab").data = make([]byte, 24*10_000) })
	data := d.bytes()
	data = append(data, bytes.Repeat(headerOf(data, modules), 5000)...)
	le.PutUint16(data[60:], le.Uint16(data[60:])+5000)

	file := &sparse{head: data, size: int64(len(data))}
	dump, err := coredump.Read(file, file.size)
	require.NoError(t, err)
	assert.Len(t, dump.Faults, 1)
	assert.Less(t, file.read, 70*len(data))
}

type failing struct {
	io.ReaderAt
	reads int
}

var errDisk = errors.New("the disk failed")

func (f *failing) ReadAt(p []byte, at int64) (int, error) {
	if f.reads--; f.reads == -1 {
		return 0, errDisk
	}
	return f.ReaderAt.ReadAt(p, at)
}

func TestAFailedReadIsNeverTakenForAnAnswer(t *testing.T) {
	data := realdumps.Bytes(t, "called")
	for good := 0; ; good++ {
		file := &failing{bytes.NewReader(data), good}
		_, err := coredump.Read(file, int64(len(data)))
		if file.reads >= 0 {
			require.NoError(t, err)
			require.NotZero(t, good)
			return
		}
		require.ErrorIs(t, err, errDisk, "after %d reads", good)
	}
}

func FuzzRead(f *testing.F) {
	for _, name := range realdumps.Names() {
		f.Add(realdumps.Bytes(f, name))
	}
	// These are small, so that most changes to them matter.
	for _, e := range []coredump.Exception{coredump.IllegalAddress, coredump.Assert, coredump.Trap} {
		fault := gather(e, 1)
		fault.Source, fault.Layout, fault.Thread = line(7), []coredump.Param{{Size: 1}}, &coredump.Dim{X: 33}
		f.Add(dumpfile.Bytes(fault))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		dump, err := tryRead(data)
		if err != nil {
			oneShortLine(t, err.Error())
			return
		}
		require.LessOrEqual(t, max(len(dump.Faults), len(dump.Running)), 32)
		for _, fault := range dump.Faults {
			oneShortLine(t, fault.Exception.String()+coredump.Name(fault.Kernel)+fault.Place())
			require.False(t, fault.NoLineInfo && fault.Source.Line != 0)
		}
		for _, l := range append(guilty(dump), dump.Running...) {
			oneShortLine(t, l.Shape()+l.Arguments(true)+l.Arguments(false))
		}
	})
}
