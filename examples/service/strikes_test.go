package main

import (
	"io"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
)

func (s *strikes) crash(ids ...string) {
	running := map[string]int{}
	for _, id := range ids {
		running[id]++
	}
	s.blame(io.ErrUnexpectedEOF, running)
}

func TestASuspectIsClearedOnceItHasPassedAloneAndAnotherIsGuilty(t *testing.T) {
	var s strikes
	counts := func() []int { return []int{s.count("early"), s.count("late"), s.count("culprit")} }
	s.crash("early", "late", "culprit")
	s.pass("early")
	assert.Equal(t, []int{suspected, suspected, suspected}, counts())
	s.crash("culprit")
	assert.Equal(t, []int{0, suspected, guilty}, counts())
	s.pass("late")
	assert.Equal(t, []int{0, 0, guilty}, counts())
}

func TestARequestThatPassedAloneOnceIsRefusedAtItsSecondDeath(t *testing.T) {
	var s strikes
	s.crash("flaky", "bystander")
	s.pass("flaky")
	s.crash("flaky")
	assert.Equal(t, guilty, s.count("flaky"))
}

func TestAStrikeIsAsOldAsItself(t *testing.T) {
	var s strikes
	others := make([]string, mostRemembered-3)
	for i := range others {
		others[i] = strconv.Itoa(i)
	}
	s.crash("request", "culprit")
	s.pass("request")
	s.crash("culprit")
	s.crash("oldest")
	s.crash(others...)
	s.crash("request")
	assert.Equal(t, suspected, s.count("request"), "the strike that was cleared took the new one with it")

	s.crash("newer", "newest")
	assert.Zero(t, s.count("oldest"))
	assert.Equal(t, suspected, s.count("request"))
}
