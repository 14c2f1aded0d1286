package cuda_test

import (
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
	"github.com/gpusink/gpusink/internal/testgpu"
)

const logSays = "invalid value (CUDA_ERROR_INVALID_VALUE, 1); the driver's log says: "

func TestEachInvalidValueHasItsOwnReason(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	var callers sync.WaitGroup
	for a := -1; a >= -16; a-- {
		callers.Go(func() {
			for range 50 {
				err := second(r.dev.Attribute(cuda.Attribute(a)))
				assert.ErrorIs(t, err, code(driver.InvalidValue))
				assert.EqualError(t, as[*cuda.DriverError](t, err), logSays+"Unknown device attribute "+strconv.Itoa(a))
			}
		})
	}
	callers.Wait()
}

func TestTheReasonComesThroughTheRealBinding(t *testing.T) {
	withLibrary(t, func() string { return fakecuda.Build(t, fakecuda.Options{}) }, func(string) {
		err := second(unwrapped(t).dev.Attribute(-5))
		assert.EqualError(t, as[*cuda.DriverError](t, err), logSays+"Unknown device attribute")
	})
}

func TestARefusedLaunchHasTheDriversReason(t *testing.T) {
	r := onGPU(t)
	if !r.base.Supports(driver.ErrorLog) {
		t.Skip("the driver has no error log")
	}
	r.load([]byte(".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry k() .reqntid 64 { ret; }\n"))
	r.s.Launch(r.kernel("k"), cuda.Grid1D(32, 32))
	assert.ErrorContains(t, r.s.Sync(r.ctx), logSays)
}

func TestAnotherCallsReasonIsNotGiven(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.raw(func() {
			_, result := r.base.MemAlloc(0)
			assert.Equal(r, driver.InvalidValue, result)
		})
		r.failNext(testgpu.OpDeviceGetAttribute)
		assert.EqualError(r, as[*cuda.DriverError](r, second(r.dev.Attribute(cuda.WarpSize))), driver.InvalidValue.String())
	})
}

// logging is a driver whose log always ends with the same lines.
type logging struct {
	driver.Driver
	lines []string
}

func (l logging) TakeLog() []string { return l.lines }

func TestFormsOfTheLog(t *testing.T) {
	const closing = "Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuDeviceGetAttribute"
	r := simulated(t, testgpu.Config{})
	for _, c := range []struct {
		reason string
		lines  []string
	}{
		{"why", []string{"why\n", closing + "_v2\n"}},
		{"why", []string{closing, "[cuDeviceGetAttribute] why"}},
		{`"a\nb"`, []string{"a\nb", closing}},
		{"", nil},
		{"", []string{closing}},
		{"", []string{closing, closing}},
		{"", []string{closing, "a form of the future"}},
		{"", []string{"why", closing + "s"}},
		{"", []string{"why", "Returning 101 (CUDA_ERROR_INVALID_DEVICE) from cuDeviceGetAttribute"}},
	} {
		want := driver.InvalidValue.String()
		if c.reason != "" {
			want = logSays + c.reason
		}
		r.faults = testgpu.Inject(logging{r.sim, c.lines})
		assert.EqualError(t, as[*cuda.DriverError](t, second(r.device(0).Attribute(-5))), want, c.lines)
	}
}
