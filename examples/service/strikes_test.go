package main

import (
	"io"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAStrikeIsAsOldAsItself(t *testing.T) {
	var s strikes
	crash := func(ids ...string) {
		running := map[string]int{}
		for _, id := range ids {
			running[id]++
		}
		s.blame(io.ErrUnexpectedEOF, running)
	}
	others := make([]string, mostRemembered-2)
	for i := range others {
		others[i] = strconv.Itoa(i)
	}
	crash("request")
	s.acquit("request")
	crash("oldest")
	crash(others...)
	crash("request")
	assert.Equal(t, suspected, s.count["request"], "the strike that was cleared took the new one with it")

	crash("newest")
	assert.Zero(t, s.count["oldest"])
	assert.Equal(t, suspected, s.count["request"])
}
