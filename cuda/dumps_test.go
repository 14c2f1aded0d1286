package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/expect"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// These tests are simulated: core dumps can leave a shared GPU unusable.

func TestDumpsThatSkipTheAbortAreRefused(t *testing.T) {
	sim := testgpu.New(testgpu.Config{Dumps: driver.DumpSettings{On: true, Resumes: true}})
	defer sim.Close()
	context, _ := sim.PrimaryCtxRetain(0)
	told := func() { t.Error("done was called for a context that was refused") }
	for _, err := range []error{second(cuda.Open(0, using(sim))), second(cuda.BorrowContext(uintptr(context), told, using(sim)))} {
		assert.ErrorContains(t, err, "leave skip_abort out")
		assert.NotErrorIs(t, err, cuda.ErrNoGPU)
		expect.Explains(t, err)
	}
	assert.Equal(t, testgpu.Usage{Contexts: 1}, sim.Live())
}

// beforeADump reaches events and not words, as the driver does after a store that is its kernel's last act.
type beforeADump struct{ driver.Driver }

func (beforeADump) StreamWriteValue32(driver.Stream, driver.Ptr, uint32) driver.Result {
	return driver.Success
}

func TestWithDumpsOnOnlyAWrittenWordEndsWork(t *testing.T) {
	for _, options := range [][]cuda.DeviceOption{nil, {cuda.NoBlame()}} {
		r := simulated(t, testgpu.Config{Dumps: driver.DumpSettings{On: true}}, options...)
		x := cuda.Upload(r.s, ramp(4))
		r.scale(r.s, x, x, 2)
		assert.Equal(r, []float32{2, 4, 6, 8}, download(r, r.s, x))

		r.faults = testgpu.Inject(beforeADump{r.base})
		s := must(r.device(0, options...).NewStream())(r)
		s.Run("faulted", func(cuda.Native) error { return nil })
		is[*cuda.TimeoutError](r, s.Sync(soon(r)))
		r.sim.Fault(0, driver.IllegalAddress)
		is[*cuda.PoisonedError](r, s.Sync(r.ctx))
		r.dirty = true
	}
}
