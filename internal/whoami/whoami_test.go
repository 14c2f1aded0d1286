package whoami_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/whoami"
)

func TestIdentitiesAreStableAndDistinct(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for name, identify := range map[string]func() uint64{"goroutine": whoami.Goroutine, "thread": whoami.Thread} {
		me, other := identify(), make(chan uint64)
		go func() { other <- identify() }()
		assert.NotContains(t, []uint64{0, me}, <-other, name)
		assert.NotZero(t, me, name)
		assert.Equal(t, me, identify(), name)
	}
}
