package wait

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestAlarmArmsOneDescriptorAndCloseReleasesIt(t *testing.T) {
	var s Sleeper
	s.alarm.set(time.Minute)
	file := s.alarm.file
	if file == nil {
		t.Skip("this kernel gives no timerfd")
	}
	s.alarm.set(time.Hour)
	assert.Same(t, file, s.alarm.file)
	var left unix.ItimerSpec
	require.NoError(t, unix.TimerfdGettime(s.alarm.fd, &left))
	assert.Greater(t, time.Duration(left.Value.Nano()), time.Minute)
	s.Close()
	assert.ErrorIs(t, file.Close(), os.ErrClosed)
}
