package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump/dumpfile"
	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump/realdumps"
)

func saveDump(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "core")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func explained(t *testing.T, data []byte, flags ...string) string {
	o := gpusink(t, noDriver(t), append([]string{"explain", saveDump(t, data)}, flags...)...).exits(t, 0)
	assert.Empty(t, o.stderr)
	return o.stdout
}

func TestExplainRealDumps(t *testing.T) {
	const on = " on device 0 (NVIDIA H100 80GB HBM3)\n"
	table, out := realdumps.Addresses(t, "load")
	assert.Equal(t, "illegal address"+on+fmt.Sprintf(`  kernel "gather", 4 blocks of 128 threads
  at faults.cu:20, block 3, warp 1
  arguments: %#x, 1099511627776, %#x
`, table, out), explained(t, realdumps.Bytes(t, "load")))

	assert.Equal(t, "failed assert"+on+`  kernel "bounded", 4 blocks of 128 threads
  at faults.cu:36, block 3, warp 1, thread 37
  arguments: -7
`, explained(t, realdumps.Bytes(t, "assert")))

	assert.Equal(t, "illegal address"+on+`  kernel "store"
  at faults.cu:32
  the dump does not say which launch it was
`, explained(t, realdumps.Bytes(t, "last-store")))

	assert.Equal(t, "illegal address"+on+`  kernel "gather", 4 blocks of 128 threads
  at offset 0x140, block 3, warp 1
  arguments: 8 bytes, 8 bytes, 8 bytes
  for the source line, compile the kernel with -lineinfo
`, explained(t, realdumps.Bytes(t, "no-lines"), "--no-values"))

	assert.Contains(t, explained(t, realdumps.Bytes(t, "template")), `kernel "scale" (_ZN5model5scaleILi4EEEvPKfxPf), 2x3x2 blocks of 32x4 threads`)
}

func TestExplainReadsACompressedDump(t *testing.T) {
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	_, err := z.Write(realdumps.Bytes(t, "load"))
	require.NoError(t, errors.Join(err, z.Close()))
	assert.Equal(t, explained(t, realdumps.Bytes(t, "load")), explained(t, packed.Bytes()))
}

func TestExplainListsWhatRanWhenNoLaunchIsGuilty(t *testing.T) {
	one := coredump.Dim{X: 1, Y: 1, Z: 1}
	f := dumpfile.Fault{Kernel: "spin\n\x1b[2J", Device: coredump.Device{Ordinal: 2, Name: "a\nb"}, Grid: one, Block: one, Params: []byte{7}}
	const running = `running on device 2 ("a\nb"), and not known to have faulted
  kernel "spin\n\x1b[2J", 1 block of 1 thread
  arguments: together, 1 byte
`
	assert.Equal(t, "the dump records no fault\n"+running, explained(t, dumpfile.Bytes(f), "--no-values"))

	f.Exception = coredump.DeviceIllegalAddress
	assert.Equal(t, `illegal address on device 2 ("a\nb")
  a kernel that the dump does not name
  the dump does not say which launch it was
`+running, explained(t, dumpfile.Bytes(f), "--no-values"))
}

func TestExplainShowsEachFaultAndCountsTheRest(t *testing.T) {
	faults := slices.Repeat([]dumpfile.Fault{{Exception: coredump.Trap, Kernel: "stop"}}, 18)
	faults[1] = dumpfile.Fault{Exception: coredump.Assert, Kernel: "bounded"}
	text := explained(t, dumpfile.Bytes(faults...))
	assert.Contains(t, text, "trap on device 0\n  kernel \"stop\"")
	assert.Contains(t, text, "failed assert on device 0\n  kernel \"bounded\"")
	assert.Contains(t, text, "\n2 more warps faulted elsewhere\n")
}

func TestExplainNamesWhyAFileIsNoDump(t *testing.T) {
	for want, path := range map[string]string{
		"not a GPU core dump: it is empty":       saveDump(t, nil),
		"not a GPU core dump: it is a directory": t.TempDir(),
		"the dump is cut short":                  saveDump(t, realdumps.Bytes(t, "load")[:9000]),
		"":                                       filepath.Join(t.TempDir(), "absent"), // each system has its own words
	} {
		o := gpusink(t, noDriver(t), "explain", path).exits(t, 1)
		assert.Contains(t, o.stderr, "gpusink explain: "+path+": "+want)
		assert.Empty(t, o.stdout)
	}
}

func TestExplainTakesOneFile(t *testing.T) {
	assert.Contains(t, gpusink(t, noDriver(t), "explain").exits(t, 2).stderr, "explain takes one file, but got 0")
	assert.Contains(t, gpusink(t, noDriver(t), "explain", "a", "b").exits(t, 2).stderr, "but got 2")
	assert.Contains(t, gpusink(t, noDriver(t), "explain", "--help").exits(t, 0).stdout, "gpusink explain [--no-values] FILE")
}
