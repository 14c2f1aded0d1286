package libcuda

import (
	"cmp"

	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

func (l *library) MemGetInfo() (free, total int64, r driver.Result) {
	f := dl.NewFrame()
	defer f.Release()
	r = callIn(f, l.memGetInfo, f.Out(0), f.Out(1))
	return int64(f.Word(0)), int64(f.Word(1)), r
}

func (l *library) MemAlloc(bytes int64) (driver.Ptr, driver.Result) {
	return get[driver.Ptr](l.memAlloc, uintptr(bytes))
}

func (l *library) MemFree(p driver.Ptr) driver.Result { return call(l.memFree, uintptr(p)) }

// PointerInfo asks for one attribute at a time, because the call that takes a list
// succeeds for an unknown address.
func (l *library) PointerInfo(p driver.Ptr) (base driver.Ptr, bytes int64, ordinal int, r driver.Result) {
	if ordinal, r = getInt(l.pointerGetAttribute, pointerDeviceOrdinal, uintptr(p)); r != driver.Success {
		return 0, 0, 0, r
	}
	if base, bytes, r = l.mappedRange(p); r != driver.Success {
		return 0, 0, 0, r
	}
	return base, bytes, ordinal, driver.Success
}

// mappedRange trusts the range attributes last. For memory from cuMemMap they give
// the whole reservation, of which any part may have nothing behind it.
func (l *library) mappedRange(p driver.Ptr) (base driver.Ptr, bytes int64, r driver.Result) {
	f := dl.NewFrame()
	defer f.Release()
	r = callIn(f, l.memGetAddressRange, f.Out(0), f.Out(1), uintptr(p))
	if r != driver.NotFound && r != driver.InvalidValue {
		return driver.Ptr(f.Word(0)), int64(f.Word(1)), r
	}
	// That call is promised only for device memory, and p may be the host's.
	if mapped, r := getInt(l.pointerGetAttribute, pointerMapped, uintptr(p)); mapped == 0 {
		return 0, 0, cmp.Or(r, driver.InvalidValue)
	}
	if base, r = get[driver.Ptr](l.pointerGetAttribute, pointerRangeStart, uintptr(p)); r == driver.Success {
		bytes, r = get[int64](l.pointerGetAttribute, pointerRangeSize, uintptr(p))
	}
	return base, bytes, r
}

// MemHostAlloc relies on unified addressing: the device uses the host's address.
func (l *library) MemHostAlloc(bytes int64) (driver.Ptr, []byte, driver.Result) {
	p, r := get[driver.Ptr](l.memHostAlloc, uintptr(bytes), hostAllocPortable|hostAllocDeviceMap)
	return p, dl.Bytes(uintptr(p), int(bytes)), r
}

func (l *library) MemFreeHost(p driver.Ptr) driver.Result { return call(l.memFreeHost, uintptr(p)) }

func (l *library) MemPoolCreate(d driver.Device) (driver.Pool, driver.Result) {
	f := dl.NewFrame()
	defer f.Release()
	props := &poolProps{allocType: allocationPinned, locationType: locationDevice, locationID: int32(d)}
	return get[driver.Pool](l.memPoolCreate, dl.Ref(f, props))
}

func (l *library) MemPoolSetThreshold(p driver.Pool, bytes int64) driver.Result {
	f := dl.NewFrame()
	defer f.Release()
	return callIn(f, l.memPoolSetAttribute, uintptr(p), poolReleaseThreshold, f.In(0, uint64(bytes)))
}

func (l *library) MemPoolUsage(p driver.Pool) (reserved, used int64, r driver.Result) {
	if reserved, r = getLast[int64](l.memPoolGetAttribute, uintptr(p), poolReservedNow); r == driver.Success {
		used, r = getLast[int64](l.memPoolGetAttribute, uintptr(p), poolUsedNow)
	}
	return reserved, used, r
}

func (l *library) MemPoolTrimTo(p driver.Pool, bytes int64) driver.Result {
	return call(l.memPoolTrimTo, uintptr(p), uintptr(bytes))
}

func (l *library) MemPoolDestroy(p driver.Pool) driver.Result {
	return call(l.memPoolDestroy, uintptr(p))
}

func (l *library) MemAllocAsync(p driver.Pool, bytes int64, s driver.Stream) (driver.Ptr, driver.Result) {
	return get[driver.Ptr](l.memAllocFromPoolAsync, uintptr(bytes), uintptr(p), uintptr(s))
}

func (l *library) MemFreeAsync(p driver.Ptr, s driver.Stream) driver.Result {
	return call(l.memFreeAsync, uintptr(p), uintptr(s))
}

func (l *library) MemcpyHtoDAsync(dst, src driver.Ptr, bytes int64, s driver.Stream) driver.Result {
	return call(l.memcpyHtoDAsync, uintptr(dst), uintptr(src), uintptr(bytes), uintptr(s))
}

func (l *library) MemcpyDtoHAsync(dst, src driver.Ptr, bytes int64, s driver.Stream) driver.Result {
	return call(l.memcpyDtoHAsync, uintptr(dst), uintptr(src), uintptr(bytes), uintptr(s))
}

func (l *library) MemcpyDtoDAsync(dst, src driver.Ptr, bytes int64, s driver.Stream) driver.Result {
	return call(l.memcpyDtoDAsync, uintptr(dst), uintptr(src), uintptr(bytes), uintptr(s))
}

func (l *library) MemsetAsync(dst driver.Ptr, value uint32, width int, count int64, s driver.Stream) driver.Result {
	// C may assume that the caller has cut a narrow argument to size.
	switch width {
	case 1:
		return call(l.memsetD8Async, uintptr(dst), uintptr(uint8(value)), uintptr(count), uintptr(s))
	case 2:
		return call(l.memsetD16Async, uintptr(dst), uintptr(uint16(value)), uintptr(count), uintptr(s))
	case 4:
		return call(l.memsetD32Async, uintptr(dst), uintptr(value), uintptr(count), uintptr(s))
	}
	return driver.InvalidValue
}
