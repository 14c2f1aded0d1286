package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestASweepComesSoonOnlyWhileBlameNeedsIt(t *testing.T) {
	for sweep, want := range map[Sweep]time.Duration{
		{Polled: 1}:              Slow,
		{Polled: 1, Blame: true}: Blame,
		{Polled: 1, Blame: true, Took: time.Hour}: Slow,
		{Polled: 100, Blame: true}:                100 * restEach,
		{Polled: 1 << 20, NewWork: true}:          Longest,
	} {
		pause, dozing := sweep.Next()
		assert.Equal(t, want, pause, "%+v", sweep)
		assert.Equal(t, want == Slow, dozing, "%+v", sweep)
	}
}

func TestAWaiterIsPolledForLessAsItAges(t *testing.T) {
	assert.Equal(t, fastest, Waiter(0, true))
	assert.Equal(t, 100*time.Microsecond, Waiter(6400*time.Microsecond, true))
	assert.Equal(t, Blame, Waiter(time.Second, false))
	assert.Equal(t, Slow, Waiter(time.Second, true))
	assert.Equal(t, time.Millisecond, Sleep(fastest, time.Millisecond, Slow), "polling takes half of the time at most")
	assert.Equal(t, fastest, Sleep(Slow, 0, -time.Second))
}

func TestAnOutageNeedsBothTimeAndTries(t *testing.T) {
	var quick, stopped Outage
	start := time.Unix(1, 0)
	for range 1000 {
		assert.False(t, quick.Fail(start))
	}
	assert.True(t, quick.Fail(start.Add(LongestOutage)))
	for i := range fewestTries {
		assert.Equal(t, i == fewestTries-1, stopped.Fail(start.Add(time.Duration(i)*time.Hour)))
	}
}

func TestAStallCountsOnlyIfItWasSeenShortlyBeforeTheReport(t *testing.T) {
	at := func(ms int) time.Time { return time.UnixMilli(int64(1000 + ms)) }
	var s Stall
	assert.False(t, s.Shows(0, at(0)))
	s.Saw(3, at(0))
	assert.True(t, s.Shows(3, at(10)))
	assert.False(t, s.Shows(3, at(11)))
	assert.False(t, s.Shows(4, at(1)))
	s.Saw(3, at(100))
	assert.True(t, s.Shows(3, at(200)), "a long stall allows an older poll")
	s.Saw(4, at(101))
	assert.False(t, s.Shows(4, at(200)))
}
