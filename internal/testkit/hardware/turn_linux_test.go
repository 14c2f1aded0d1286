package hardware

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gpusink/gpusink/internal/testkit/isolate"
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

// failing is a test that has failed.
type failing struct{ recorder }

func (failing) Failed() bool { return true }

func TestNoFaultFollowsATestThatHung(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	t.Cleanup(func() { hung.Store("") })
	turn := func(fails bool, takes time.Duration) (how string) {
		synctest.Test(t, func(t *testing.T) {
			r := recorder{t, make(chan string)}
			go func() {
				if fails {
					TakeTurn(failing{r})
				} else {
					TakeTurn(r)
				}
				time.Sleep(takes)
				r.ended <- "tried"
			}()
			how = <-r.ended
		})
		return how
	}
	assert.Equal(t, "tried", turn(true, time.Second), "a quick failure")
	assert.Equal(t, "tried", turn(false, time.Minute), "a slow success")
	assert.Equal(t, "tried", turn(true, time.Minute), "a hang")
	assert.Equal(t, "fail: not tried, since TestNoFaultFollowsATestThatHung hung", turn(false, 0))
}
