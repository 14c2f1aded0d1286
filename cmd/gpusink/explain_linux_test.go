package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestExplainDoesNotWaitOnAPipe(t *testing.T) {
	o := gpusink(t, noDriver(t), "explain", namedPipe(t, "core")).exits(t, 1)
	assert.Contains(t, o.stderr, "save the dump to a file first")
}
