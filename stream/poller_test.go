package stream

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestThePollerRestsInProportionToTheBusyStreams(t *testing.T) {
	assert.Equal(t, 5*time.Millisecond, restAfter(200, false))
	assert.Equal(t, 4*time.Millisecond, restAfter(20, true))
	assert.Less(t, restAfter(5, true), blameTick, "a few streams are followed as closely as one")
	assert.Equal(t, 25*time.Millisecond, restAfter(5000, true), "a fault is to be noticed within 50 ms")
}
