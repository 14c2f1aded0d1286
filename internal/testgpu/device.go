package testgpu

import (
	"time"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// The limits of an H100.
const (
	capability      = 90
	maxThreads      = 1024
	defaultShared   = 48 << 10
	optInShared     = 227 << 10
	multiprocessors = 132
	largestCluster  = 16

	// One multiprocessor holds this much at once, and each block takes some shared memory for the driver.
	residentBlocks  = 32
	residentThreads = 2048
	residentShared  = 228 << 10
	blockShared     = 1 << 10
)

var (
	maxBlock = [3]uint32{1024, 1024, 64}
	maxGrid  = [3]uint32{1<<31 - 1, 65535, 65535}

	attributes = map[driver.Attribute]int{
		driver.MaxThreadsPerBlock:           maxThreads,
		driver.MaxBlockDimX:                 int(maxBlock[0]),
		driver.MaxBlockDimY:                 int(maxBlock[1]),
		driver.MaxBlockDimZ:                 int(maxBlock[2]),
		driver.MaxGridDimX:                  int(maxGrid[0]),
		driver.MaxGridDimY:                  int(maxGrid[1]),
		driver.MaxGridDimZ:                  int(maxGrid[2]),
		driver.MaxSharedMemoryPerBlock:      defaultShared,
		driver.WarpSize:                     32,
		driver.MultiprocessorCount:          multiprocessors,
		driver.UnifiedAddressing:            1,
		driver.ComputeCapabilityMajor:       capability / 10,
		driver.ComputeCapabilityMinor:       capability % 10,
		driver.MaxSharedMemoryPerBlockOptin: optInShared,
		driver.MemoryPoolsSupported:         1,
	}
)

// device is a GPU and its primary context.
type device struct {
	d       *Driver
	ordinal int
	context driver.Context
	retains int

	busy     map[*stream]struct{} // streams with unfinished work, destroyed ones too
	defaults map[uint64]*stream   // default streams by thread; 0 is the legacy one
	// blockers counts the waiting calls that make submissions wait too.
	blockers int
	// unprinted is what kernels have given to printf.
	unprinted []byte

	// plainBytes (outside pools, globals included), poolBytes and graphBytes fill the device.
	plainBytes, poolBytes, graphBytes int64
	allocatedBytes                    int64
	allocations                       int

	// fault stops all streams. Calls see it only once it is copied to status.
	fault, status driver.Result
	faulted       chan struct{}
	stopped       chan struct{} // closed by a fault and by Close
	// The report waits for the delay, for holds and for running transfers.
	delay            *time.Timer
	holds, transfers int

	stack int64
}

func (d *Driver) newDevice(ordinal int) *device {
	return &device{
		d:        d,
		ordinal:  ordinal,
		context:  driver.Context(d.nextSerial()),
		busy:     map[*stream]struct{}{},
		defaults: map[uint64]*stream{},
		faulted:  make(chan struct{}),
		stopped:  make(chan struct{}),
	}
}

func (dev *device) room() int64 {
	return dev.d.config.Memory - dev.plainBytes - dev.poolBytes - dev.graphBytes
}

// settle waits for the work queued so far on every stream, or for a fault's report.
func (dev *device) settle() driver.Result {
	targets := make(map[*stream]uint64, len(dev.busy))
	for s := range dev.busy {
		targets[s] = s.tail.serial
	}
	for s, serial := range targets {
		s.await(serial)
	}
	return dev.status
}

// block is the wait of a blocking call.
func (dev *device) block() driver.Result {
	if len(dev.busy) > 0 {
		dev.d.blockingCalls++
	}
	return dev.settle()
}

// blockAll is block for a call that makes other threads' submissions wait too.
func (dev *device) blockAll() driver.Result {
	dev.blockers++
	r := dev.block()
	dev.blockers--
	dev.d.changed.Broadcast()
	return r
}

func (d *Driver) device(op Op, h driver.Device) (*device, driver.Result) {
	if r := d.admit(op); r != driver.Success {
		return nil, r
	}
	if h < 0 || int(h) >= len(d.devices) {
		return nil, driver.InvalidDevice
	}
	return d.devices[h], driver.Success
}

// DeviceGetCount implements driver.Driver.
func (d *Driver) DeviceGetCount() (int, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.admit(OpDeviceGetCount); r != driver.Success {
		return 0, r
	}
	return len(d.devices), driver.Success
}

// DeviceGet implements driver.Driver.
func (d *Driver) DeviceGet(ordinal int) (driver.Device, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.admit(OpDeviceGet); r != driver.Success {
		return 0, r
	}
	if ordinal < 0 || ordinal >= len(d.devices) {
		return 0, driver.InvalidDevice
	}
	return driver.Device(ordinal), driver.Success
}

// DeviceGetName implements driver.Driver.
func (d *Driver) DeviceGetName(h driver.Device) (string, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, r := d.device(OpDeviceGetName, h); r != driver.Success {
		return "", r
	}
	return "simulated GPU", driver.Success
}

// DeviceGetAttribute implements driver.Driver.
func (d *Driver) DeviceGetAttribute(h driver.Device, a driver.Attribute) (int, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, r := d.device(OpDeviceGetAttribute, h); r != driver.Success {
		return 0, r
	}
	value, known := attributes[a]
	switch {
	case !known, a == driver.MemoryPoolsSupported && d.config.Version < driver.Pools.Since():
		return 0, d.invalid("cuDeviceGetAttribute", "Unknown device attribute %d", a)
	case a == driver.MemoryPoolsSupported && !d.has[driver.Pools]:
		return 0, driver.Success
	}
	return value, driver.Success
}

// DeviceTotalMem implements driver.Driver.
func (d *Driver) DeviceTotalMem(h driver.Device) (int64, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, r := d.device(OpDeviceTotalMem, h); r != driver.Success {
		return 0, r
	}
	return d.config.Memory, driver.Success
}
