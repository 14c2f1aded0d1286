package cuda

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/internal/dumps"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
)

// ExactOptions configures [ExactBlame]. The zero value will do.
type ExactOptions struct {
	// KeepIn is a directory in which each dump is saved, readable only by its owner. The default
	// is GPUSINK_DUMP_DIR, and with neither nothing is written to disk.
	KeepIn string
	// HideValues leaves the values of a kernel's arguments out of errors, as GPUSINK_ARGUMENTS=hide does.
	HideValues bool
}

// ExactBlame has the driver write a core dump at a fault, from which the error names the guilty
// launch and the place in its kernel. GPUSINK_BLAME=exact does the same.
//
// It works only if no CUDA context exists yet, and it changes the driver for the whole process, for
// good. After a fault the driver then reports success for a moment. gpusink sees through that on
// every device that it opens, but code that waits for the GPU by itself does not. Where it cannot
// work, ordinary blame goes on and [Device.Exact] says why.
//
// Do not use it where two processes can fault on one GPU at the same time. That has left a GPU
// unusable, to new processes too.
func ExactBlame(o ExactOptions) DeviceOption {
	return deviceOption(func(c *setup.Device) { c.Exact, c.KeepDumps, c.HideValues = true, o.KeepIn, o.HideValues })
}

// Exact returns nil if the device has exact blame, and otherwise says why it has not.
func (dev *Device) Exact() error {
	if !dev.valid() {
		return isNil("device")
	}
	return dev.d.inexact
}

var errNotAsked = report.New("exact blame was not asked for")

func exactFromEnvironment(c *setup.Device) error {
	c.Exact, c.NoBlame = c.Exact || rt.Exact.Asked(), c.NoBlame || rt.Off.Asked()
	if !c.Exact {
		return nil
	}
	switch value := os.Getenv("GPUSINK_ARGUMENTS"); value {
	case "hide":
		c.HideValues = true
	case "", "show":
	default:
		return misuse("GPUSINK_ARGUMENTS is %q: want show or hide", value)
	}
	if c.KeepDumps = cmp.Or(c.KeepDumps, os.Getenv("GPUSINK_DUMP_DIR")); c.KeepDumps == "" {
		return nil
	}
	var err error
	if c.KeepDumps, err = filepath.Abs(c.KeepDumps); err != nil {
		return err
	}
	if info, err := os.Stat(c.KeepDumps); err != nil || !info.IsDir() {
		return misuse("dumps cannot be kept in %q, which is not a directory", c.KeepDumps)
	}
	return nil
}

// dumping is a driver whose dumps we have turned on.
type dumping struct {
	*dumps.Catcher[positions]
	hideValues atomic.Bool
	devices    map[*device]struct{} // allDumping.mu guards it.
}

var allDumping struct {
	mu sync.Mutex
	of map[driver.Driver]*dumping
}

// joinDumping comes before the device has a context. It must be matched by leaveDumping.
func (d *device) joinDumping() {
	allDumping.mu.Lock()
	defer allDumping.mu.Unlock()
	d.dumping, d.inexact = allDumping.of[d.drv], errNotAsked
	if d.config.NoBlame {
		d.inexact = errNoBlame
	} else if d.dumping == nil && d.config.Exact {
		d.dumping, d.inexact = d.turnOnDumpsLocked()
	}
	d.enrolLocked()
}

// joinDumpingLate is for dumps that another Open turned on while this one had no context yet.
func (d *device) joinDumpingLate() {
	allDumping.mu.Lock()
	defer allDumping.mu.Unlock()
	if d.dumping == nil {
		d.dumping = allDumping.of[d.drv]
		d.enrolLocked()
	}
}

func (d *device) enrolLocked() {
	if d.dumping == nil {
		return
	}
	d.dumping.devices[d] = struct{}{}
	if d.config.HideValues {
		d.dumping.hideValues.Store(true)
	}
	if d.config.KeepDumps != "" {
		d.dumping.KeepIn(d.config.KeepDumps)
	}
}

var (
	errOwnDumps      = report.New("this process has core dump settings of its own, such as CUDA_ENABLE_COREDUMP_ON_EXCEPTION")
	errNoBlame       = report.New("blame is off")
	errContextExists = report.New("a CUDA context existed before it was asked for")
)

func (d *device) turnOnDumpsLocked() (*dumping, error) {
	switch {
	case rt.InBubble():
		return nil, report.New("its reader cannot run inside testing/synctest")
	case !d.drv.Supports(driver.WriteValue):
		return nil, d.lacks("exact blame", driver.WriteValue)
	case d.drv.Dumps(false).On, slices.ContainsFunc(os.Environ(), overridesDumps):
		return nil, errOwnDumps
	}
	if err := d.checkNoContext(); err != nil {
		return nil, err
	}
	if err := d.checkPlacesDiffer(); err != nil {
		return nil, err
	}
	p := &dumping{devices: map[*device]struct{}{}}
	var err error
	if p.Catcher, err = dumps.NewCatcher(p.findPositions); err != nil {
		return nil, err
	}
	if r := d.drv.SetDumps(p.Path); r != driver.Success {
		return nil, errors.Join(noDumps(r), p.Close())
	}
	if allDumping.of == nil {
		allDumping.of = map[driver.Driver]*dumping{}
	}
	allDumping.of[d.drv] = p
	return p, nil
}

func noDumps(r driver.Result) error {
	return &UnsupportedError{Feature: "exact blame", Needs: "a driver for CUDA 12.5 or later that allows core dumps", Err: &DriverError{Code: int(r)}}
}

// overridesDumps is true of a variable that the driver would prefer to our settings.
func overridesDumps(variable string) bool {
	name, value, _ := strings.Cut(variable, "=")
	return value != "" && slices.Contains([]string{
		"CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION", "CUDA_ENABLE_LIGHTWEIGHT_COREDUMP",
		"CUDA_COREDUMP_FILE", "CUDA_COREDUMP_GENERATION_FLAGS",
	}, name)
}

func (d *device) checkNoContext() error {
	n, err := count(d.drv)
	for ordinal := 0; ordinal < n && err == nil; ordinal++ {
		handle, r := d.drv.DeviceGet(ordinal)
		active := false
		if r == driver.Success {
			active, r = d.drv.PrimaryCtxActive(handle)
		}
		if r == driver.NotSupported {
			return noDumps(r)
		}
		if err = d.cu.Check("cuDevicePrimaryCtxGetState", r); active {
			err = errContextExists
		}
	}
	if err == nil && d.borrowed {
		return errContextExists
	}
	return err
}

// leaveDumping keeps a real driver's reader, since that driver goes on writing dumps.
func (d *device) leaveDumping() error {
	allDumping.mu.Lock()
	defer allDumping.mu.Unlock()
	p := d.dumping
	if p == nil {
		return nil
	}
	if delete(p.devices, d); len(p.devices) > 0 || !d.drv.Info().Simulated {
		return nil
	}
	delete(allDumping.of, d.drv)
	d.drv.SetDumps("")
	return p.Close()
}

// guardAgainstDumps finds out what the context does at a fault. It needs the context bound.
func (d *device) guardAgainstDumps() error {
	settings := d.drv.Dumps(true)
	d.joinDumpingLate()
	switch {
	case d.dumping != nil && settings.On && settings.File == d.dumping.Path:
		if err := d.findOnBus(); err != nil {
			return err
		}
		d.holds, d.inexact = func() bool { return d.dumping.Holding(d.isInDump) }, nil
		if d.config.NoBlame {
			d.inexact = errNoBlame
		}
	case settings.On && settings.Resumes:
		watch, err := dumps.NewWatch(settings.File)
		if d.inexact = errOwnDumps; err == nil {
			d.holds = watch.Holding
		} else if tell := d.config.Unguarded; tell != nil {
			tell(err)
		}
	case d.dumping != nil:
		d.inexact = errContextExists
	}
	return nil
}

// remedy ends the device's fatal error.
func (d *device) remedy() string {
	restart := "CUDA cannot recover from this: restart the process; " + report.See("poisoned")
	if d.config.Exact && d.inexact != nil {
		return "exact blame is not on: " + report.Plain(report.Text(d.inexact)) + "\n" + restart
	}
	return restart
}

// advice says how to get an exact answer, or why the dump gave none.
func (d *device) advice(fault *DriverError) string {
	switch {
	case d.inexact != nil && (d.config.Exact || !d.blame || d.holds != nil):
		return ""
	case d.inexact != nil:
		return "for the exact launch and its source line, run with GPUSINK_BLAME=exact"
	case fault.dump == nil:
		return "the driver wrote no core dump for this fault"
	case fault.dump.Err != nil:
		return "the driver's core dump could not be read: " + report.Text(fault.dump.Err)
	}
	return ""
}
