// Package setup holds what cuda.Open is configured with. Being internal, it lets
// cudatest and the demo choose the driver without making drivers public.
package setup

import (
	"context"
	"time"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/stream"
)

// Device is the result of applying cuda's device options.
type Device struct {
	Handler      func(error)
	Trace        stream.Trace
	NoBlame      bool
	Guard        *guard.Level // nil leaves it to GPUSINK_GUARD
	KeepDevice   int64        // idle device memory to keep
	KeepPinned   int64        // idle pinned memory to keep
	RecoveryTime time.Duration
	Err          error // the first bad option

	// Driver replaces the real one.
	Driver driver.Driver
	// Callback wraps each function that is given to Stream.Callback.
	Callback func(func(context.Context, error) error) func(context.Context, error) error
	// BeforeRun is called before the function of each Stream.Run. Its error fails the work instead.
	BeforeRun func(name string) error
	// Collected is told of each resource that is released because it was collected.
	Collected func(finalizer.Info)
}

// Option is the underlying type of cuda.DeviceOption. The zero Option does nothing.
type Option struct{ apply func(*Device) }

// With makes an Option.
func With(apply func(*Device)) Option { return Option{apply} }

// WithDriver is the Option that replaces the real driver.
func WithDriver(d driver.Driver) Option { return With(func(c *Device) { c.Driver = d }) }

// Apply changes c.
func (o Option) Apply(c *Device) {
	if o.apply != nil {
		o.apply(c)
	}
}
