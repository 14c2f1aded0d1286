package cuda

import (
	"encoding/binary"
	"errors"
	"flag"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/streamtest"
)

func TestTheBackendKeepsItsContract(t *testing.T) {
	t.Run("simulated", func(t *testing.T) {
		streamtest.Run(t, func(t *testing.T) streamtest.Subject {
			sim := testgpu.New(testgpu.Config{ReportDelay: 20 * time.Millisecond})
			t.Cleanup(sim.Close)
			kernels.Register(sim)
			return contractSubject(t, sim)
		})
	})
	t.Run("gpu", func(t *testing.T) {
		drv := hardware.Driver(t)
		hardware.TakeTurn(t)
		drv.PrimaryCtxRetain(0) // Making a context for each rule would take half a second.
		streamtest.Run(t, func(t *testing.T) streamtest.Subject {
			s := contractSubject(t, drv)
			if flag.Lookup("sanitized").Value.String() == "true" {
				s.Fault = nil
			}
			return s
		})
	})
}

// lentQueue is the backend of a Stream that is given no work of its own.
type lentQueue struct {
	*queue
	owner *Stream
}

func (q lentQueue) Close() error { return q.owner.Close() }

// bareKernels launches past package stream, which would place markers of its own.
type bareKernels struct {
	dev         *device
	gate, store driver.Function
	flagsAt     driver.Ptr
	flags       []uint32 // No flag is used twice.
}

func contractSubject(t *testing.T, drv driver.Driver) streamtest.Subject {
	dev, err := Open(0, DeviceOption(setup.WithDriver(drv)))
	require.NoError(t, err)
	k := &bareKernels{dev: dev.d}
	unload := k.load(t)
	t.Cleanup(func() {
		unload()
		if err := dev.Close(); !errors.As(err, new(*PoisonedError)) {
			assert.NoError(t, err)
		}
	})
	return streamtest.Subject{
		Config: stream.Config{Fatal: dev.d.isFatal, Bind: dev.d.cu.Relax, Sticky: true, FatalStops: true},
		NewBackend: func() (stream.Backend, error) {
			s, err := dev.NewStream()
			if err != nil {
				return nil, err
			}
			return lentQueue{s.own.queue, s}, nil
		},
		Hold: k.hold,
		Fault: func(b stream.Backend) (func() error, error) {
			const unmapped = 16
			release, err := k.hold(b)
			return release, errors.Join(err, k.launch(b, k.store, unmapped))
		},
	}
}

func (k *bareKernels) inContext(fn func(driver.Driver) driver.Result) error {
	return k.dev.cu.InContext("a call of the test's", func() driver.Result { return fn(k.dev.drv) })
}

func (k *bareKernels) load(t *testing.T) (unload func()) {
	var module driver.Module
	var page []byte
	for _, step := range []func(driver.Driver) driver.Result{
		func(d driver.Driver) (r driver.Result) {
			module, _, r = d.ModuleLoad(append(slices.Clone(kernels.PTX), 0))
			return r
		},
		func(d driver.Driver) (r driver.Result) { k.gate, r = d.ModuleGetFunction(module, "gate"); return r },
		func(d driver.Driver) (r driver.Result) { k.store, r = d.ModuleGetFunction(module, "store"); return r },
		func(d driver.Driver) (r driver.Result) { k.flagsAt, page, r = d.MemHostAlloc(4096); return r },
	} {
		require.NoError(t, k.inContext(step))
	}
	clear(page)
	k.flags = raw.Slice[uint32](page)
	at := k.flagsAt
	return func() { // These fail only on a dead device.
		_ = k.inContext(func(d driver.Driver) driver.Result { return d.ModuleUnload(module) })
		_ = k.inContext(func(d driver.Driver) driver.Result { return d.MemFreeHost(at) })
	}
}

func (k *bareKernels) launch(b stream.Backend, f driver.Function, args ...uint64) error {
	single := [3]uint32{1, 1, 1}
	l := &driver.Launch{Function: f, Grid: single, Block: single, Stream: b.(lentQueue).handle}
	for _, arg := range args {
		l.Params = binary.LittleEndian.AppendUint64(l.Params, arg)
	}
	return k.inContext(func(d driver.Driver) driver.Result { return d.LaunchKernel(l) })
}

// hold launches a kernel that runs until its flag is set, or for 20 seconds.
func (k *bareKernels) hold(b stream.Backend) (release func() error, err error) {
	word, at := &k.flags[0], k.flagsAt
	k.flags, k.flagsAt = k.flags[1:], at+4
	return func() error { atomic.StoreUint32(word, 1); return nil }, k.launch(b, k.gate, uint64(at), uint64(20*time.Second))
}
