package testgpu

import (
	"fmt"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/rt"
)

// TakeLog implements driver.Driver.
func (d *Driver) TakeLog() []string { return d.log.Take(rt.Goroutine()) }

// invalid logs why a call's value is refused, in the two lines that hardware uses.
func (d *Driver) invalid(symbol, format string, args ...any) driver.Result {
	if d.has[driver.ErrorLog] {
		caller := rt.Goroutine()
		d.log.Add(caller, fmt.Sprintf(format, args...))
		d.log.Add(caller, "Returning 1 (CUDA_ERROR_INVALID_VALUE) from "+symbol)
	}
	return driver.InvalidValue
}
