package hardware

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gpusink/gpusink/internal/isolate"
)

func turnIsFree(t *testing.T) bool {
	file, err := os.Open(turnFile())
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil
}

func TestATurnCoversTheFaultingProcessAndEndsWithTheTest(t *testing.T) {
	if !isolate.IsChild() {
		t.Setenv("TMPDIR", t.TempDir())
		defer func() { assert.True(t, turnIsFree(t)) }()
	}
	t.Run("fault", func(t *testing.T) {
		TakeTurn(t)
		isolate.Run(t, func() { assert.False(t, turnIsFree(t)) })
	})
}
