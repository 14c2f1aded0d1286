package cuda

import (
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/stream"
)

// Trace has the functions in t hear of the work on all of the device's streams, each time with
// that work's context. They never delay the work: if they fall behind, events are lost and counted
// in [Stats].
func Trace(t stream.Trace) DeviceOption { return deviceOption(func(c *setup.Device) { c.Trace = t }) }
