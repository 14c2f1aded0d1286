package cuda

import (
	"context"
	"time"

	"github.com/gpusink/gpusink/internal/cu/setup"
)

// DeviceOption configures [Open] and [BorrowContext].
type DeviceOption setup.Option

func deviceOption(apply func(*setup.Device)) DeviceOption { return DeviceOption(setup.With(apply)) }

func configure(options []DeviceOption) setup.Device {
	c := setup.Device{KeepDevice: defaultKeepDevice, KeepPinned: defaultKeepPinned, RecoveryTime: defaultRecoveryTime}
	for _, o := range options {
		setup.Option(o).Apply(&c)
	}
	return c
}

const (
	defaultKeepDevice   = 1 << 30
	defaultKeepPinned   = 256 << 20
	defaultRecoveryTime = 2 * time.Second
)

// Handler sends the failures with no owner to fn instead of to whichever
// synchronization point comes next. Those are failed cleanups, and what closed or
// collected streams left behind. fn gets one at a time, on a goroutine of its own.
func Handler(fn func(error)) DeviceOption {
	return deviceOption(func(c *setup.Device) { c.Handler = fn })
}

// NoBlame turns off call sites and suspects, as GPUSINK_BLAME=off does.
func NoBlame() DeviceOption { return deviceOption(func(c *setup.Device) { c.NoBlame = true }) }

// KeepDeviceMemory bounds the freed device memory that is kept for reuse. The
// default is 1 GiB.
func KeepDeviceMemory(bytes int64) DeviceOption {
	return deviceOption(func(c *setup.Device) { c.KeepDevice = notNegative(c, "KeepDeviceMemory", bytes) })
}

// KeepPinnedMemory bounds the freed pinned memory that is kept for reuse. The
// default is 256 MiB. Giving pinned memory back would stall the device's launches until
// its running kernels end, so the surplus stays until the device is idle or memory runs out.
func KeepPinnedMemory(bytes int64) DeviceOption {
	return deviceOption(func(c *setup.Device) { c.KeepPinned = notNegative(c, "KeepPinnedMemory", bytes) })
}

// RecoveryTime bounds how long an allocation spends reclaiming memory before it
// reports that there is none. The default is 2 s; 0 reports at once.
func RecoveryTime(d time.Duration) DeviceOption {
	return deviceOption(func(c *setup.Device) { c.RecoveryTime = notNegative(c, "RecoveryTime", d) })
}

func notNegative[N ~int64](c *setup.Device, option string, n N) N {
	if n < 0 && c.Err == nil {
		c.Err = misuse("%s is negative: %v", option, n)
	}
	return n
}

// settings is the result of applying options.
type settings struct {
	label string
	skip  int
	ctx   context.Context

	priority int32
	guard    *GuardLevel
}

// StreamOption configures a new stream: an [Option], [Context] or [Priority].
type StreamOption interface {
	applyTo(settings) settings
}

// Option says how a resource or a piece of work appears in errors, or how a module is guarded.
type Option struct {
	guard *GuardLevel
	label string
	skip  int
}

// Label names a resource or, given to [Stream.With], work. Under Nsight, the labels of
// streams, work and graphs are NVTX ranges.
func Label(label string) Option { return Option{label: label} }

// CallerSkip moves the Go line in errors n frames out, for the call that it is given to
// or, with [Stream.With], for work. A library that wraps this
// package gives 1 to name its own caller. Skips add up.
func CallerSkip(n int) Option { return Option{skip: max(n, 0)} }

func (o Option) applyTo(s settings) settings {
	if o.label != "" {
		s.label = o.label
	}
	if o.guard != nil {
		s.guard = o.guard
	}
	s.skip += o.skip
	return s
}

func (s settings) with(options []Option) settings {
	for _, o := range options {
		s = o.applyTo(s)
	}
	return s
}

type contextOption struct{ ctx context.Context }

// Context makes a stream skip new work once ctx has ended. Work that is already
// queued goes on, and waits still honour their own contexts.
func Context(ctx context.Context) StreamOption { return contextOption{ctx} }

func (o contextOption) applyTo(s settings) settings {
	s.ctx = o.ctx
	return s
}
