// Package realdumps holds, for tests, the core dumps that an H100 with driver 580.178 wrote
// for the kernels in ../testdata/faults.cu. NVIDIA's own modules are cut out of them.
package realdumps

import (
	"compress/gzip"
	"embed"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

//go:embed data
var data embed.FS

// Names lists the dumps, in the order in which scripts/make-dumps makes them.
func Names() []string {
	return strings.Fields("load inlined called last-store misaligned assert trap template busy graph no-lines jit")
}

// Bytes gives a copy of one dump.
func Bytes(t testing.TB, name string) []byte {
	t.Helper()
	f, err := data.Open("data/" + name + ".dump.gz")
	require.NoError(t, err)
	r, err := gzip.NewReader(f)
	require.NoError(t, err)
	dump, err := io.ReadAll(r)
	require.NoError(t, err)
	return dump
}

// Addresses gives the two buffers' addresses, as the program that faulted printed them.
func Addresses(t testing.TB, name string) (table, out uint64) {
	t.Helper()
	text, err := data.ReadFile("data/addresses.txt")
	require.NoError(t, err)
	line := strings.Split(string(text), "\n")[slices.Index(Names(), name)]
	_, err = fmt.Sscanf(line, "%s table %v, out %v", new(string), &table, &out)
	require.NoError(t, err)
	return table, out
}
