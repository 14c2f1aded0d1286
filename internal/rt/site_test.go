package rt_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/rt"
)

func inlined() uintptr { return rt.Caller(1) }

//go:noinline
func called() uintptr { return rt.Caller(1) }

func TestLineGivesFolderFileAndLine(t *testing.T) {
	_, _, line, _ := runtime.Caller(0)
	for _, pc := range []uintptr{rt.Caller(0), inlined(), called()} {
		assert.Equal(t, fmt.Sprint("rt/site_test.go:", line+1), rt.Line(pc))
	}
}

func TestBeyondTheStackThereIsNoLine(t *testing.T) {
	assert.Empty(t, rt.Line(rt.Caller(1000)))
}

func TestCallerDoesNotAllocate(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(100, func() { called() }))
}
