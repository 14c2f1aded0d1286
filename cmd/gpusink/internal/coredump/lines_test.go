package coredump

import (
	"bytes"
	"debug/dwarf"
	"debug/elf"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump/realdumps"
)

func realLineTables(t testing.TB) (tables [][]byte) {
	for _, name := range slices.DeleteFunc(realdumps.Names(), func(name string) bool { return name == "no-lines" }) {
		dump, err := elf.NewFile(bytes.NewReader(realdumps.Bytes(t, name)))
		require.NoError(t, err)
		i := slices.IndexFunc(dump.Sections, func(s *elf.Section) bool { return s.Type == kindModule && s.Size > 0 })
		module, err := elf.NewFile(dump.Sections[i])
		require.NoError(t, err)
		table, err := module.Section(".debug_line").Data()
		require.NoError(t, err)
		tables = append(tables, table)
	}
	return tables
}

// loadedRows reads a table with the standard library, through a compile unit made up for it.
func loadedRows(t testing.TB, table []byte) (rows []dwarf.LineEntry) {
	const formData4 = 6
	abbreviations := []byte{1, byte(dwarf.TagCompileUnit), 0, byte(dwarf.AttrStmtList), formData4, 0, 0, 0}
	unit := []byte{12, 0, 0, 0, 2, 0, 0, 0, 0, 0, 8, 1, 0, 0, 0, 0}
	data, err := dwarf.New(abbreviations, nil, nil, unit, table, nil, nil, nil)
	require.NoError(t, err)
	entry, err := data.Reader().Next()
	require.NoError(t, err)
	lines, err := data.LineReader(entry)
	require.NoError(t, err)
	for row := (dwarf.LineEntry{}); lines.Next(&row) == nil; {
		if row.Address > 1<<32 {
			rows = append(rows, row)
		}
	}
	require.NotEmpty(t, rows)
	return rows
}

func agreesWithTheStandardLibrary(t *testing.T, before, table []byte) {
	rows, both := loadedRows(t, table), slices.Concat(before, table)
	for i, row := range rows[:len(rows)-1] {
		for address := row.Address; address < rows[i+1].Address; address++ {
			source, _, absent := lookUpLine(both, address)
			require.Equal(t, Source{row.File.Name, row.Line}, source, "%#x", address)
			require.False(t, absent)
		}
	}
	for _, outside := range []uint64{0x20, rows[0].Address - 1, rows[len(rows)-1].Address} {
		_, _, absent := lookUpLine(both, outside)
		assert.True(t, absent, "%#x", outside)
	}
}

func TestEveryAddressHasItsLine(t *testing.T) {
	tables := realLineTables(t)
	for i, table := range tables[1:] {
		// A linked module has a unit for each of its files.
		agreesWithTheStandardLibrary(t, tables[i], table)
	}
}

// version4 has two files, and what the real tables lack.
func version4(program ...byte) []byte {
	header := slices.Concat([]byte{2, 1, 1, 0xfb, 14, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1}, []byte("/d\x00\x00a.cu\x00\x01\x00\x00/b.h\x00\x01\x00\x00\x00"))
	unit := slices.Concat([]byte{4, 0, byte(len(header)), 0, 0, 0}, header,
		[]byte{opExtended, 9, opSetAddress, 0, 0, 0, 0, 0, 1, 0, 0}, program, []byte{opAdvancePC, 8, opExtended, 1, opEndSequence})
	return append([]byte{byte(len(unit)), 0, 0, 0}, unit...)
}

func TestOperationsThatTheRealTablesLack(t *testing.T) {
	const opSetColumn, opNegate = 5, 6
	agreesWithTheStandardLibrary(t, nil, version4(opAdvanceLine, 0xc8, 1, opCopy, opConstAddPC, opSetColumn, 0x81, 1, opNegate, 40,
		opFixedAdvancePC, 0x10, 1, opAdvanceLine, 0x9c, 0x7f, opCopy))
}

func TestNestedInliningGivesTheInnermostAndOutermostLines(t *testing.T) {
	source, inlinedAt, _ := lookUpLine(version4(opAdvanceLine, 9, opCopy,
		opExtended, 3, opInlined, 1, 0, opAdvanceLine, 10, opCopy,
		opExtended, 3, opInlined, 2, 0, opAdvanceLine, 10, opSetFile, 2, opCopy), 1<<40)
	assert.Equal(t, []Source{{"/b.h", 30}, {"/d/a.cu", 10}}, []Source{source, inlinedAt})
}

func FuzzLines(f *testing.F) {
	for _, table := range append(realLineTables(f), version4(opCopy)) {
		f.Add(table, loadedRows(f, table)[0].Address+0x10)
	}
	f.Fuzz(func(t *testing.T, table []byte, address uint64) {
		source, inlinedAt, absent := lookUpLine(table, address)
		require.Equal(t, source.File != "", source.Line > 0)
		require.False(t, absent && (source != Source{} || inlinedAt != Source{}))
	})
}
