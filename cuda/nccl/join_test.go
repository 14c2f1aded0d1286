package nccl

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func unset(t *testing.T, names ...string) {
	for _, name := range names {
		t.Setenv(name, "")
		require.NoError(t, os.Unsetenv(name))
	}
}

func TestBlockingModeIsRefusedWhereverItWasSet(t *testing.T) {
	r := onRelease(t, 22803)
	unset(t, "NCCL_COMM_BLOCKING", "NCCL_CONF_FILE")
	join := func() error {
		_, err := Join(r.ctx, r.dev, must(NewID())(r.rig), 0, 2)
		return err
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	file := filepath.Join(home, ".nccl.conf")
	for text, blocks := range map[string]bool{
		"NCCL_DEBUG=WARN\nNCCL_COMM_BLOCKING=1":        true,
		"NCCL_COMM_BLOCKING= 0x1\r\n":                  true,
		"NCCL_COMM_BLOCKING=1 # for a while\n":         true,
		"#NCCL_COMM_BLOCKING=1\n":                      false,
		"NCCL_COMM_BLOCKING=10\n":                      false,
		"NCCL_COMM_BLOCKING=0\nNCCL_COMM_BLOCKING=1\n": false,
	} {
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		if blocks {
			assert.ErrorContains(t, join(), "in "+strconv.Quote(file)+" makes NCCL's calls block", text)
		} else {
			assert.NoError(t, join(), text)
		}
	}

	named := filepath.Join(home, "job.conf")
	require.NoError(t, os.WriteFile(named, []byte("NCCL_COMM_BLOCKING=1\n"), 0o600))
	t.Setenv("NCCL_CONF_FILE", named)
	assert.ErrorContains(t, join(), strconv.Quote(named))
	t.Setenv("NCCL_COMM_BLOCKING", "0")
	assert.NoError(t, join(), "the environment comes first")
	t.Setenv("NCCL_COMM_BLOCKING", "1")
	assert.ErrorContains(t, join(), "in the environment makes NCCL's calls block, so no deadline could be kept")
}

// reported is the simulated library under another release's number.
type reported struct {
	library
	release version
}

func (l reported) version() version { return l.release }

func TestRanksShareAProcessOnlyWhereThatIsSafe(t *testing.T) {
	for _, c := range []struct {
		release  version
		variable string
		refused  bool
	}{
		{22203, "", true}, {22203, "NCCL_P2P_DIRECT_DISABLE", false}, {21403, "NCCL_P2P_DISABLE", false}, {22304, "", false},
	} {
		t.Run(c.release.String()+c.variable, func(t *testing.T) {
			r := onSimulated(t)
			loaded.byName[os.Getenv(libraryVariable)] = reported{r.lib, c.release}
			t.Cleanup(func() { clear(joining.byID) }) // The simulated IDs repeat.
			t.Setenv("NCCL_P2P_DIRECT_DISABLE", "0")
			t.Setenv("NCCL_P2P_DISABLE", "0")
			if c.variable != "" {
				t.Setenv(c.variable, "1")
			}
			const size = 3
			id, outcomes := must(NewID())(r), make(chan error)
			for rank := range size {
				dev := r.device(rank + 1)
				go func() {
					_, err := Join(r.ctx, dev, id, rank, size)
					outcomes <- err
				}()
			}
			for range size {
				if err := <-outcomes; c.refused {
					assert.ErrorContains(t, err, "use NCCL 2.23 or later, or start the process with NCCL_P2P_DIRECT_DISABLE=1")
				} else {
					assert.NoError(t, err)
				}
			}
		})
	}
}
