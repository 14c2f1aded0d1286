package stream

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheWatcherRestsOnlyForBusyStreamsThatNobodyWaitsFor(t *testing.T) {
	busy := func(n int) *watcher {
		w := new(watcher)
		for range n {
			w.streams = append(w.streams, new(core))
		}
		return w
	}
	assert.Equal(t, 5*time.Millisecond, busy(200).rest(200, false))
	assert.Equal(t, 4*time.Millisecond, busy(20).rest(20, true))
	assert.Less(t, busy(5).rest(5, true), blameTick, "a few streams are followed as closely as one")
	assert.Equal(t, 25*time.Millisecond, busy(5000).rest(5000, true), "a fault is to be noticed within 50 ms")
	assert.Less(t, busy(1).rest(1000, true), blameTick, "the others have ended")
	assert.Less(t, busy(1000).rest(1, true), blameTick, "the others are moving")

	waited, full := busy(1000), busy(1000)
	waited.streams[7].tracker.wanted, full.streams[7].tracker.starved = 1, true
	assert.Zero(t, waited.rest(1000, true))
	assert.Zero(t, full.rest(1000, true))
}
