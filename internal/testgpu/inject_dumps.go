package testgpu

import "github.com/gpusink/gpusink/internal/cu/driver"

// PrimaryCtxActive implements driver.Driver.
func (in *Injector) PrimaryCtxActive(d driver.Device) (bool, driver.Result) {
	if r := in.before(OpPrimaryCtxActive); r != driver.Success {
		return false, r
	}
	return in.inner.PrimaryCtxActive(d)
}

// Dumps implements driver.Driver.
func (in *Injector) Dumps(ofContext bool) driver.DumpSettings {
	if in.before(OpDumps) != driver.Success {
		return driver.DumpSettings{}
	}
	return in.inner.Dumps(ofContext)
}

// SetDumps implements driver.Driver.
func (in *Injector) SetDumps(file string) driver.Result {
	if r := in.before(OpSetDumps); r != driver.Success {
		return r
	}
	return in.inner.SetDumps(file)
}
