package main

import (
	_ "embed"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

// output is what the README shows.
//
//go:embed output.txt
var output string

func checkOutput(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	stdout := os.Stdout
	os.Stdout = w
	main()
	os.Stdout = stdout
	require.NoError(t, w.Close())
	got, err := io.ReadAll(r)
	require.NoError(t, err)
	assert.Equal(t, output, string(got))
}

func TestOnGPU(t *testing.T) {
	hardware.Driver(t)
	hardware.TakeTurn(t)
	t.Setenv("GPUSINK_GUARD", "off") // Under -race the guard would stop the fault.
	isolate.Run(t, func() { checkOutput(t) })
}
