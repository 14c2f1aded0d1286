package dumps

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/internal/coredump/realdumps"
)

func TestAWatchHoldsForAWhileAfterItsFileChanges(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	write := func(name string) { require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("dump"), 0o600)) }
	write(fmt.Sprintf("core_1_host_%d.nvcudmp", os.Getpid()))
	synctest.Test(t, func(t *testing.T) {
		w, err := NewWatch("")
		require.NoError(t, err)
		write("core_2_host_1.nvcudmp")
		assert.False(t, w.Holding(), "an old dump, and another process's")
		write(fmt.Sprintf("core_2_host_%d.nvcudmp", os.Getpid()))
		assert.True(t, w.Holding())
		time.Sleep(time.Second)
		assert.True(t, w.Holding())
		time.Sleep(time.Minute)
		assert.False(t, w.Holding())
	})
}

func TestAWatchRefusesWhatItCannotSee(t *testing.T) {
	_, err := NewWatch("|gzip")
	assert.EqualError(t, err, `they go to the command "gzip"`)
}

func anyGPU(coredump.Device) bool { return true }

func catching(t *testing.T, look func() int) *Catcher[int] {
	if runtime.GOOS != "linux" {
		t.Skip("a catcher works only on Linux")
	}
	c, err := NewCatcher(look)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func TestACatcherHoldsBeforeTheDriverCanGoOn(t *testing.T) {
	c := catching(t, func() int { return 7 })
	assert.False(t, c.Holding(anyGPU))
	assert.Nil(t, c.Await(anyGPU))
	require.NoError(t, os.WriteFile(c.Path, realdumps.Bytes(t, "load"), 0))
	assert.True(t, c.Holding(anyGPU))
	caught := c.Await(anyGPU)
	assert.Equal(t, 7, caught.Seen)
	assert.Equal(t, "gather", caught.Dump.Faults[0].Kernel)
	assert.True(t, c.Holding(anyGPU))
	assert.False(t, c.Holding(func(coredump.Device) bool { return false }))
}

func TestTheDriverIsNeverLeftWaiting(t *testing.T) {
	stuck := make(chan struct{})
	defer close(stuck)
	c := catching(t, func() int { <-stuck; return 7 })
	require.NoError(t, os.WriteFile(c.Path, slices.Repeat([]byte("no dump"), 1<<18), 0))
	caught := c.Await(anyGPU)
	assert.Error(t, caught.Err)
	assert.Zero(t, caught.Seen)
	assert.True(t, c.Holding(func(coredump.Device) bool { return false }), "it could be any GPU's")
}
