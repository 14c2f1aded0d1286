package cuda

import (
	"context"
	"runtime"
	"sync/atomic"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/cucall"
	"github.com/gpusink/gpusink/internal/cu/cumem"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/stream"
)

// Device is an open GPU. Whatever is made from it keeps it alive. Close it to hear
// of failures that no other call has delivered.
type Device struct{ d *device }

// device is a Device without the user's handle, which releases must not keep alive.
type device struct {
	id     uint64
	drv    driver.Driver
	config setup.Device
	inner  *stream.Device
	cu     *cucall.Context
	caches *cumem.Caches
	peers  *peers
	checks checkSlots
	writer writer

	guard       guard.Level
	allocations allocations

	ordinal      int
	handle       driver.Device
	borrowed     bool
	returned     func() // returned tells the owner of a borrowed context that we have finished with it.
	name         string
	major, minor int
	totalMemory  int64
	limits       limits
	blame        bool
	launchKind   stream.Kind
	dumps        bool // The driver writes a core dump at a fault, and then aborts the process.

	// Every resource and every call in progress holds root, whose release ends the
	// device. Users' release functions may block, so they have a queue to themselves.
	root                         *finalizer.Resource
	graphs, frees, foreign, last *finalizer.Queue

	stallLane, probeLane lane
	sanitizer            *sanitizer

	printStream  atomic.Uintptr // printStream is 0 until a module that may call printf is loaded.
	freedInOrder atomic.Bool    // A free may be queued behind unfinished work.
	openLoans    atomic.Int32   // So many borrowed streams are neither closed nor collected.
	unsettled    atomic.Int32   // A peer can still fail so much unfinished work.
	closedViews  atomic.Uint64  // closedViews counts the slices, parts and globals that were closed after a capture named them.
}

type limits struct {
	blocks, threads Dim
	sharedOptIn     int
	unified         int
	multiprocessors int
}

func (dev *Device) valid() bool { return dev != nil && dev.d != nil }

// known gives the device's fixed facts, which are all zero for a nil handle.
func (dev *Device) known() *device {
	if !dev.valid() {
		return &device{ordinal: -1}
	}
	return dev.d
}

// Ordinal is the device's number.
func (dev *Device) Ordinal() int { return dev.known().ordinal }

// Name is the device's product name.
func (dev *Device) Name() string { return dev.known().name }

// ComputeCapability is the device's architecture: 9, 0 for sm_90.
func (dev *Device) ComputeCapability() (major, minor int) {
	d := dev.known()
	return d.major, d.minor
}

// DriverVersion is the newest CUDA version that the driver supports.
func (dev *Device) DriverVersion() (major, minor int) {
	if !dev.valid() {
		return 0, 0
	}
	v := dev.d.drv.Info().Version
	return v / 1000, v % 1000 / 10
}

// Attribute is a CUdevice_attribute. Any value from cuda.h may be converted to it.
type Attribute int32

// Common attributes.
const (
	MaxThreadsPerBlock           Attribute = 1
	MaxSharedMemoryPerBlock      Attribute = 8
	WarpSize                     Attribute = 10
	MultiprocessorCount          Attribute = 16
	MaxSharedMemoryPerBlockOptIn Attribute = 97
)

// Attribute reads one of the device's attributes.
func (dev *Device) Attribute(a Attribute) (value int, err error) {
	err = dev.now(dev.call("read a device attribute", settings{}), func(d *device) error {
		var r driver.Result
		value, r = d.drv.DeviceGetAttribute(d.handle, driver.Attribute(a))
		return d.cu.Check("cuDeviceGetAttribute", r)
	})
	return value, err
}

// Memory gives the device's free and total bytes, as the driver sees them. Memory
// that is kept for reuse does not count as free.
func (dev *Device) Memory() (free, total int64, err error) {
	err = dev.now(dev.call("read the device's memory", settings{}), func(d *device) error {
		var r driver.Result
		free, total, r = d.drv.MemGetInfo()
		return d.cu.Check("cuMemGetInfo", r)
	})
	return free, total, err
}

// Sync is a barrier for the whole program. It waits for every stream's work and
// callbacks and for the releases that are due, and then returns every failure that
// is undelivered, as a [*SyncError].
func (dev *Device) Sync(ctx context.Context) error {
	if !dev.valid() {
		return isNil("device")
	}
	defer runtime.KeepAlive(dev)
	if c := dev.d.waitingIn(nil); c != nil {
		return c.refuseWait(dev.call("sync device", settings{}))
	}
	return dev.d.flush(ctx, nil, dev.d.inner.Sync(ctx))
}

// Shutdown refuses new work, waits for the rest, releases everything made from the
// device, and returns every failure that is undelivered. Other users of the same
// context are not affected. If ctx ends first, nothing in use has been freed, and
// Shutdown can be called again. From a function of yours that it would wait for, such as
// a callback or the handler, it fails.
func (dev *Device) Shutdown(ctx context.Context) error {
	if !dev.valid() {
		return isNil("device")
	}
	defer runtime.KeepAlive(dev)
	return dev.d.inner.Shutdown(ctx)
}

// Close is [Device.Shutdown] with no deadline.
func (dev *Device) Close() error { return dev.Shutdown(context.Background()) }
