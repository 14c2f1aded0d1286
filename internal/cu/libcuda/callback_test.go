package libcuda

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
)

func pendingCallbacks() int {
	callbacks.mu.Lock()
	defer callbacks.mu.Unlock()
	return len(callbacks.pending)
}

func TestMoreCallbacksThanSlots(t *testing.T) {
	const streams, each = 4, 2500
	g := newGPU(t, fakecuda.Options{})
	var wg sync.WaitGroup
	for range streams {
		s := must(g.StreamCreate())(t)
		wg.Go(func() {
			var ran atomic.Int64
			for i := range int64(each) {
				assert.Equal(t, driver.Success, g.StreamAddCallback(s, func(r driver.Result) {
					assert.Equal(t, driver.Success, r)
					assert.Equal(t, i+1, ran.Add(1))
				}))
			}
			assert.Equal(t, driver.Success, g.StreamSynchronize(s))
			assert.Equal(t, int64(each), ran.Load())
		})
	}
	wg.Wait()
	assert.Zero(t, pendingCallbacks())
}

func TestPanicInCallbackSparesTheNext(t *testing.T) {
	g := newGPU(t, fakecuda.Options{})
	var ran atomic.Bool
	g.ok(g.StreamAddCallback(g.stream, func(driver.Result) { panic("on the driver's thread") }))
	g.ok(g.StreamAddCallback(g.stream, func(driver.Result) { ran.Store(true) }))
	g.ok(g.StreamSynchronize(g.stream))
	assert.True(t, ran.Load())
}

func TestRefusedCallbackIsForgotten(t *testing.T) {
	g := newGPU(t, fakecuda.Options{})
	assert.Equal(t, driver.InvalidValue, g.StreamAddCallback(g.stream, nil))
	g.ok(g.StreamDestroy(g.stream))
	assert.Equal(t, driver.InvalidHandle, g.StreamAddCallback(g.stream, func(driver.Result) { t.Error("it ran") }))
	assert.Zero(t, pendingCallbacks())
}
