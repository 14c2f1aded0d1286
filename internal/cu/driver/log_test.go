package driver

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLogKeepsTheLatestLinesOfTheLatestCallers(t *testing.T) {
	var log Log
	for caller := range uint64(mostCallers + 1) {
		log.Add(caller, "a")
	}
	log.Add(1, "b")
	log.Add(1, "c")
	assert.Empty(t, log.Take(0))
	assert.Equal(t, []string{"b", "c"}, log.Take(1))
	assert.Empty(t, log.Take(1))
	assert.Equal(t, []string{"a"}, log.Take(2))
}
