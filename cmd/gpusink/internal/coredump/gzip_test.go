package coredump_test

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump/realdumps"
)

func packed(t testing.TB, data []byte) []byte {
	var out bytes.Buffer
	z, err := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	require.NoError(t, err)
	_, err = z.Write(data)
	require.NoError(t, err)
	require.NoError(t, z.Close())
	return out.Bytes()
}

func TestACompressedDumpGivesTheSameAnswer(t *testing.T) {
	for _, name := range realdumps.Names() {
		data := realdumps.Bytes(t, name)
		assert.Equal(t, read(t, data), read(t, packed(t, data)), name)
		assert.Equal(t, read(t, data), read(t, slices.Concat(packed(t, data[:999]), packed(t, data[999:]))), "%s in two members", name)
	}
}

func TestACutOrDamagedGzipFileIsNeverTakenForAnAnswer(t *testing.T) {
	data := realdumps.Bytes(t, "trap")
	whole := packed(t, data)
	for n := 2; n < len(whole); n++ {
		if n > 20 && n < len(whole)-20 && n%97 != 0 {
			continue
		}
		_, err := tryRead(whole[:n])
		require.ErrorContains(t, err, "the dump is cut short", "%d bytes", n)

		changed := bytes.Clone(whole)
		changed[n] ^= 0x10
		if dump, err := tryRead(changed); err == nil {
			require.Equal(t, read(t, data), dump, "byte %d", n)
		}
	}
	whole[len(whole)-8]++
	_, err := tryRead(whole)
	assert.ErrorContains(t, err, "the dump is damaged: its gzip data is corrupt")
	_, err = tryRead(packed(t, whole))
	assert.ErrorContains(t, err, "compressed with gzip twice")
}

func TestAFailedReadOfACompressedDumpIsReported(t *testing.T) {
	data := packed(t, realdumps.Bytes(t, "called"))
	for good := 0; ; good++ {
		file := &failing{bytes.NewReader(data), good}
		if _, err := coredump.Read(file, int64(len(data))); file.reads >= 0 {
			require.NoError(t, err)
			return
		} else if err != nil { // A read ahead may fail past all that the second pass needs.
			require.ErrorIs(t, err, errDisk, "after %d reads", good)
		}
	}
}

// withZeros compresses a real dump that has one more section, of so many MiB.
func withZeros(t *testing.T, kind elf.SectionType, mebibytes int) []byte {
	d := edit(t, "load")
	d.parts = append(d.parts, &part{elf.Section64{Type: uint32(kind)}, []byte{0}})
	data := d.bytes()
	table, size := le.Uint64(data[40:]), uint64(mebibytes)<<20
	le.PutUint64(data[len(data)-64+24:], table)
	le.PutUint64(data[len(data)-64+32:], size)
	le.PutUint64(data[40:], table+size)
	return slices.Concat(packed(t, data[:table]), bytes.Repeat(packed(t, make([]byte, 1<<20)), mebibytes), packed(t, data[table:]))
}

func TestACompressedDumpsMemoryIsNotKept(t *testing.T) {
	const globalMemory = elf.SHT_LOUSER + 2
	full, modulesOnly := withZeros(t, globalMemory, 64), withZeros(t, modules, 513)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	dump := read(t, full)
	_, err := tryRead(modulesOnly)
	runtime.ReadMemStats(&after)
	assert.Equal(t, read(t, realdumps.Bytes(t, "load")), dump)
	assert.ErrorContains(t, err, "over 512 MiB of tables and modules")
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(16<<20))
}
