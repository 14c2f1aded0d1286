package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/cucall"
	"github.com/gpusink/gpusink/internal/cu/cumem"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/internal/cu/libcuda"
	"github.com/gpusink/gpusink/internal/cu/nvtx"
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/stream"
)

// Count loads the driver and returns how many devices it shows. With none, the
// error matches [ErrNoGPU].
func Count() (int, error) {
	drv, err := libcuda.Load()
	if err != nil {
		return 0, &Error{Op: "count devices", Err: explainLoad(err)}
	}
	n, err := count(drv)
	if err != nil {
		return 0, &Error{Op: "count devices", Err: err}
	}
	return n, nil
}

func count(drv driver.Driver) (int, error) {
	n, r := drv.DeviceGetCount()
	if r != driver.Success {
		return 0, &startError{what: "the driver", err: &DriverError{Code: int(r), Call: "cuDeviceGetCount"}}
	}
	if n == 0 {
		return 0, noDevice()
	}
	return n, nil
}

// Open loads the driver and opens a device, counting from 0. It uses the device's
// primary context, which it shares with the CUDA runtime and other libraries.
// It never falls back to a simulation: with no usable GPU, the error matches
// [ErrNoGPU]. After a fault in this process it is a [*PoisonedError] instead.
//
// The library is GPUSINK_LIBCUDA if that is set, and otherwise is looked for in
// the usual places.
func Open(ordinal int, options ...DeviceOption) (*Device, error) {
	dev, err := open(options, false, func(d *device) error { return d.retainPrimary(ordinal) })
	if err != nil {
		return nil, &Error{Op: fmt.Sprintf("open device %d", ordinal), Err: err}
	}
	return dev, nil
}

// BorrowContext opens a device on a CUcontext that another library owns. The
// context is never destroyed here. done, if not nil, is called once nothing of
// ours uses it any more; it is not called if BorrowContext fails.
func BorrowContext(context uintptr, done func(), options ...DeviceOption) (*Device, error) {
	dev, err := open(options, true, func(d *device) error { return d.borrow(driver.Context(context)) })
	if err != nil {
		return nil, &Error{Op: "borrow a context", Err: err}
	}
	dev.d.returned = done
	return dev, nil
}

// loadDriver fills in the real driver, unless an option has replaced it.
func loadDriver(c *setup.Device) (err error) {
	if c.Driver == nil {
		c.Driver, err = libcuda.Load()
	}
	return err
}

var deviceIDs atomic.Uint64

func open(options []DeviceOption, borrowed bool, acquire func(*device) error) (*Device, error) {
	c := configure(options)
	blame, err := rt.Blame()
	level, badLevel := guardLevel(&c)
	if err := cmp.Or(c.Err, err, badLevel); err != nil {
		return nil, err
	}
	if err := loadDriver(&c); err != nil {
		return nil, explainLoad(err)
	}
	d := &device{id: deviceIDs.Add(1), drv: c.Driver, config: c, borrowed: borrowed, guard: level, blame: blame && !c.NoBlame, stallLane: newLane(), probeLane: newLane()}
	d.cu = cucall.New(d.drv, d.newError, func(err error) { d.inner.Record(err) })
	d.caches, d.sanitizer = cumem.New(d.cu, cacheOwner{d}), newSanitizer(d)
	nvtx.Start()
	if err := acquire(d); err != nil {
		return nil, d.explainFault(err)
	}
	dev := &Device{d: d}
	d.peers = holdPeers(d)
	if err := d.start(dev); err != nil {
		d.peers.leave(d)
		return nil, d.explainFault(errors.Join(err, d.cu.Bound(d.caches.Stop), d.releaseContext()))
	}
	d.peers.add(d)
	return dev, nil
}

func (d *device) retainPrimary(ordinal int) error {
	n, err := count(d.drv)
	if err != nil {
		return err
	}
	if ordinal < 0 || ordinal >= n {
		return &OrdinalError{Ordinal: ordinal, Count: n}
	}
	var r driver.Result
	d.ordinal = ordinal
	if d.handle, r = d.drv.DeviceGet(ordinal); r != driver.Success {
		return d.cu.Check("cuDeviceGet", r)
	}
	if d.cu.Handle, r = d.drv.PrimaryCtxRetain(d.handle); r != driver.Success {
		return &startError{what: fmt.Sprintf("device %d", ordinal), err: d.cu.Check("cuDevicePrimaryCtxRetain", r)}
	}
	return nil
}

func (d *device) borrow(context driver.Context) error {
	if context == 0 {
		return isNil("context")
	}
	d.cu.Handle = context
	return d.cu.Bound(func() error {
		var r driver.Result
		d.handle, r = d.drv.CtxGetDevice()
		d.ordinal = int(d.handle) // The driver numbers its handles by ordinal.
		return d.cu.Check("cuCtxGetDevice", r)
	})
}

func (d *device) remedy() string {
	text := "CUDA cannot recover from this: restart the process; "
	if d.guard != guard.Full {
		text += "GPUSINK_GUARD=full finds a kernel's bad access, and its line; "
	}
	return text + report.See("poisoned")
}

func (d *device) title() string { return fmt.Sprintf("cuda: device %d", d.ordinal) }

// explainFault replaces the error of an Open that met a dead device. A caller who took that for the
// lack of a GPU would fall back to the CPU, and never hear of the fault.
func (d *device) explainFault(err error) error {
	if !d.isFatal(err) {
		return err
	}
	var cause *DriverError
	errors.As(err, &cause)
	stand, _ := stream.NewDevice(stream.Config{Name: d.title(), Fatal: d.isFatal, Remedy: d.remedy(), Fate: d.knownFate(), NoBlame: !d.blame}) // GPUSINK_BLAME has been read once.
	return stand.Check(cause)
}

// start builds everything on top of the context.
func (d *device) start(dev *Device) (err error) {
	if err := d.cu.Bound(d.readDumpSettings); err != nil {
		return err
	}
	d.inner, err = stream.NewDevice(stream.Config{
		Name:    d.title(),
		Fatal:   d.isFatal,
		Remedy:  d.remedy(),
		Fate:    &d.peers.fate,
		Probe:   d.cu.Probe,
		Bind:    d.cu.Relax,
		Handler: d.config.Handler,
		Trace:   d.config.Trace,
		NoBlame: d.config.NoBlame,

		// A fault stops every stream of a context, and every later call returns it.
		Sticky: true, FatalStops: true,
	})
	if err != nil {
		return err
	}
	// There a launch returns its own fault, so one that fails is still a suspect.
	if os.Getenv("CUDA_LAUNCH_BLOCKING") != "1" {
		d.launchKind = stream.Kernel
	}
	if err := d.describe(); err != nil {
		return err
	}
	limits := cumem.Limits{Total: d.totalMemory, KeepDevice: d.config.KeepDevice, KeepPinned: d.config.KeepPinned, Margin: d.margin()}
	if err := d.cu.Bound(func() error { return d.caches.Start(d.handle, limits) }); err != nil {
		return err
	}

	d.foreign = finalizer.NewQueue(d.inner, finalizer.QueueOptions{Bind: d.cu.BindForeign})
	d.frees = finalizer.NewQueue(d.inner, finalizer.QueueOptions{Bind: d.cu.Bind, Backlog: mostPendingFrees})
	d.graphs = finalizer.NewQueue(d.inner, finalizer.QueueOptions{})
	d.last = finalizer.NewQueue(d.inner, finalizer.QueueOptions{})
	for _, r := range []stream.Releaser{d.graphs, d.foreign, d.frees, &d.caches.Trimmer, d.last} {
		d.inner.Manage(r)
	}
	d.root, err = finalizer.Attach(d.last, dev, d, (*device).release,
		finalizer.Options{Kind: fmt.Sprintf("device %d", d.ordinal), NoSite: true})
	runtime.KeepAlive(dev)
	return err
}

var errDumpsSkipAbort = report.New("core dumps are on and skip the abort, so the driver would report faulted work as a success" +
	adviceLine("leave skip_abort out of CUDA_COREDUMP_GENERATION_FLAGS and unset CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION, or turn dumps off", "core-dump-settings"))

// readDumpSettings needs the context bound. A dump may go to a pipe or nowhere, so nothing could
// tell that the GPU has gone on after one.
func (d *device) readDumpSettings() error {
	settings := d.drv.Dumps()
	if settings.On && settings.Resumes {
		return errDumpsSkipAbort
	}
	d.dumps = settings.On
	return nil
}

func (d *device) describe() error {
	var r driver.Result
	if d.name, r = d.drv.DeviceGetName(d.handle); r != driver.Success {
		return d.cu.Check("cuDeviceGetName", r)
	}
	if d.totalMemory, r = d.drv.DeviceTotalMem(d.handle); r != driver.Success {
		return d.cu.Check("cuDeviceTotalMem", r)
	}
	l := &d.limits
	for _, a := range []struct {
		attribute driver.Attribute
		value     *int
	}{
		{driver.MaxBlockDimX, &l.threads.X}, {driver.MaxBlockDimY, &l.threads.Y}, {driver.MaxBlockDimZ, &l.threads.Z},
		{driver.MaxGridDimX, &l.blocks.X}, {driver.MaxGridDimY, &l.blocks.Y}, {driver.MaxGridDimZ, &l.blocks.Z},
		{driver.MaxSharedMemoryPerBlockOptin, &l.sharedOptIn}, {driver.UnifiedAddressing, &l.unified}, {driver.MultiprocessorCount, &l.multiprocessors},
		{driver.ComputeCapabilityMajor, &d.major}, {driver.ComputeCapabilityMinor, &d.minor},
	} {
		if *a.value, r = d.drv.DeviceGetAttribute(d.handle, a.attribute); r != driver.Success {
			return d.cu.Check("cuDeviceGetAttribute", r)
		}
	}
	return nil
}

// release runs once everything that was made from the device has been released.
func (d *device) release() (err error) {
	defer d.peers.leave(d)
	if d.writer.module != 0 {
		d.caches.Modules.Add(d.writer.module)
	}
	free := func() {
		if err = d.endPrinting(); d.inner.Err() == nil { // On a dead device every free fails, and the context takes it all.
			err = errors.Join(err, d.cu.Bound(d.freeChecks), d.cu.Bound(d.caches.Stop))
		}
	}
	if d.inner.Usable() != nil {
		free()
	} else { // It was collected, and a collection must not stall the others on its context.
		for !d.peers.whenIdle(free) {
			time.Sleep(idleRetry)
		}
	}
	// This is reported apart, so that a fault found here does not hide the other.
	d.inner.Record(d.releaseContext())
	if d.returned != nil {
		d.cu.AfterRelease(d.returned)
	}
	return err
}

// mostPendingFrees bounds the garbage that waits for release. That matters most for streams,
// since the driver seems to keep the memory of as many as ever existed at once.
const mostPendingFrees = 1024

const idleRetry = 10 * time.Millisecond

func (d *device) releaseContext() error {
	if d.borrowed {
		return nil
	}
	if err := d.cu.Check("cuDevicePrimaryCtxRelease", d.drv.PrimaryCtxRelease(d.handle)); err != nil {
		return report.Errorf("release the context of device %d: %w", d.ordinal, err)
	}
	return nil
}
