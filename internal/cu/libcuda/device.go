package libcuda

import (
	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

func (l *library) DeviceGetCount() (int, driver.Result) { return getInt(l.deviceGetCount) }

func (l *library) DeviceGet(ordinal int) (driver.Device, driver.Result) {
	if !fitsInt(ordinal) {
		return 0, driver.InvalidDevice
	}
	return get[driver.Device](l.deviceGet, uintptr(ordinal))
}

// fitsInt is false for a value that C would take for another one.
func fitsInt(v int) bool { return v == int(int32(v)) }

func (l *library) DeviceGetName(d driver.Device) (string, driver.Result) {
	f := dl.NewFrame()
	defer f.Release()
	name := make([]byte, 256)
	if r := callIn(f, l.deviceGetName, f.Bytes(name), uintptr(len(name)), uintptr(d)); r != driver.Success {
		return "", r
	}
	return dl.StringIn(name), driver.Success
}

func (l *library) DeviceGetAttribute(d driver.Device, a driver.Attribute) (int, driver.Result) {
	return getInt(l.deviceGetAttribute, uintptr(a), uintptr(d))
}

func (l *library) DeviceTotalMem(d driver.Device) (int64, driver.Result) {
	return get[int64](l.deviceTotalMem, uintptr(d))
}

func (l *library) PrimaryCtxRetain(d driver.Device) (driver.Context, driver.Result) {
	return get[driver.Context](l.devicePrimaryCtxRetain, uintptr(d))
}

func (l *library) PrimaryCtxRelease(d driver.Device) driver.Result {
	return call(l.devicePrimaryCtxRelease, uintptr(d))
}

func (l *library) CtxPushCurrent(c driver.Context) driver.Result {
	return call(l.ctxPushCurrent, uintptr(c))
}

func (l *library) CtxPopCurrent() driver.Result {
	_, r := get[driver.Context](l.ctxPopCurrent)
	return r
}

func (l *library) CtxGetCurrent() (driver.Context, driver.Result) {
	return get[driver.Context](l.ctxGetCurrent)
}

func (l *library) CtxGetDevice() (driver.Device, driver.Result) {
	return get[driver.Device](l.ctxGetDevice)
}

const limitStackSize = 0

func (l *library) StackLimit() (int64, driver.Result) {
	return get[int64](l.ctxGetLimit, limitStackSize)
}

func (l *library) SetStackLimit(bytes int64) driver.Result {
	return call(l.ctxSetLimit, limitStackSize, uintptr(bytes))
}

func (l *library) ExchangeCaptureMode(mode driver.CaptureMode) (driver.CaptureMode, driver.Result) {
	f := dl.NewFrame()
	defer f.Release()
	r := callIn(f, l.threadExchangeStreamCaptureMode, f.In(0, uint64(mode)))
	return driver.CaptureMode(f.Int32(0)), r
}
