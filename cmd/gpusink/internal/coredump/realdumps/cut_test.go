package realdumps

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"flag"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump"
)

var from = flag.String("cut", "", "remake the dumps from this folder, which scripts/make-dumps filled")

// cut empties the sections of NVIDIA's modules, and hides where and when the dump was made.
// Every section keeps its index, since others refer to it by that.
func cut(t *testing.T, dump []byte) []byte {
	const kindModule, kindMeta, metaTime = elf.SHT_LOUSER + 7, elf.SHT_LOUSER + 22, 28
	var header elf.Header64
	_, err := binary.Decode(dump, binary.LittleEndian, &header)
	require.NoError(t, err)
	sections := make([]elf.Section64, header.Shnum)
	_, err = binary.Decode(dump[header.Shoff:], binary.LittleEndian, sections)
	require.NoError(t, err)

	out := make([]byte, header.Ehsize)
	for i := 1; i < len(sections); i++ {
		s := &sections[i]
		contents := bytes.Clone(dump[s.Off:][:s.Size])
		switch elf.SectionType(s.Type) {
		case kindModule:
			if !bytes.Contains(contents, []byte("gather_inlined")) {
				contents = nil
			}
		case kindMeta:
			clear(contents[metaTime:][:4])
		}
		s.Off, s.Size, out = uint64(len(out)), uint64(len(contents)), append(out, contents...)
	}
	header.Shoff = uint64(len(out))
	_, err = binary.Encode(out, binary.LittleEndian, header)
	require.NoError(t, err)
	out, err = binary.Append(out, binary.LittleEndian, sections)
	require.NoError(t, err)

	if file := read(t, out).Faults[0].Source.File; file != "" && path.Dir(file) != "/src" {
		// Slashes make up the length, so that nothing in the module moves.
		dir := path.Dir(file)
		out = bytes.ReplaceAll(out, []byte(dir), []byte("/src"+strings.Repeat("/", len(dir)-len("/src"))))
	}
	return out
}

func read(t *testing.T, dump []byte) *coredump.Dump {
	d, err := coredump.Read(bytes.NewReader(dump), int64(len(dump)))
	require.NoError(t, err)
	require.NotEmpty(t, d.Faults)
	return d
}

func TestNothingIsLeftToCut(t *testing.T) {
	for _, name := range Names() {
		dump := Bytes(t, name)
		assert.True(t, bytes.Equal(dump, cut(t, dump)), name)
		assert.Equal(t, 2, bytes.Count(dump, []byte(elf.ELFMAG)), "%s has more than itself and our module", name)
		assert.False(t, bytes.Contains(dump, []byte("/tmp")), name)
	}
}

func TestRemake(t *testing.T) {
	if *from == "" {
		t.Skip("-cut DIR remakes the dumps")
	}
	for _, name := range Names() {
		whole, err := os.ReadFile(filepath.Join(*from, name+".dump"))
		require.NoError(t, err)
		dump := cut(t, whole)
		before, after := read(t, whole), read(t, dump)
		require.Equal(t, before.Running, after.Running, name)
		require.Equal(t, before.Faults[0].Place(), after.Faults[0].Place(), name)

		var packed bytes.Buffer
		w, err := gzip.NewWriterLevel(&packed, gzip.BestCompression)
		require.NoError(t, err)
		_, err = w.Write(dump)
		require.NoError(t, err)
		require.NoError(t, w.Close())
		require.NoError(t, os.WriteFile(filepath.Join("data", name+".dump.gz"), packed.Bytes(), 0o644))
	}
	addresses, err := os.ReadFile(filepath.Join(*from, "addresses.txt"))
	require.NoError(t, err)
	require.Equal(t, len(Names()), bytes.Count(addresses, []byte("\n")), "make-dumps needs an empty folder")
	require.NoError(t, os.WriteFile(filepath.Join("data", "addresses.txt"), addresses, 0o644))
}
