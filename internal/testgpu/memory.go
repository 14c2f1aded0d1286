package testgpu

import "github.com/gpusink/gpusink/internal/cu/driver"

// minPinnedLimit is how much can be pinned, unless a device is larger.
const minPinnedLimit = 1 << 30

// mapMemory gives a an address and counts it. A pool counts its own reserve.
func (d *Driver) mapMemory(a *allocation) *allocation {
	d.account(a, 1)
	return d.memory.add(a)
}

func (d *Driver) unmap(a *allocation) {
	if d.memory.live[a.base] == a {
		d.memory.remove(a)
		d.account(a, -1)
	}
}

func (d *Driver) account(a *allocation, sign int) {
	bytes := int64(sign) * a.size
	if a.kind == pinnedMemory {
		d.pinnedBytes += bytes
		return
	}
	if a.pool == nil {
		a.dev.plainBytes += bytes
	}
	if a.kind == deviceMemory {
		a.dev.allocatedBytes += bytes
		a.dev.allocations += sign
	}
}

// freeable finds the allocation that a free names.
func (d *Driver) freeable(op Op, p driver.Ptr, kind memoryKind) (*allocation, driver.Result) {
	a, freed := d.memory.find(p)
	switch {
	case a != nil && a.dev.status != driver.Success:
		return nil, a.dev.status
	case freed, a != nil && a.freedAt != 0:
		return nil, d.violate(driver.InvalidValue, op, "double free of %#x", p)
	case a == nil, a.base != p, a.kind != kind:
		return nil, d.violate(driver.InvalidValue, op, "%#x is not an allocation that this call frees", p)
	}
	return a, d.disturbCaptures()
}

func (d *Driver) checkUnused(op Op, a *allocation) {
	if a.users > 0 {
		d.violate(driver.Success, op, "use after free: %#x is freed under unfinished work that uses it", a.base)
	}
}

// MemGetInfo implements driver.Driver.
func (d *Driver) MemGetInfo() (free, total int64, r driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dev, r := d.current(OpMemGetInfo)
	if r != driver.Success {
		return 0, 0, r
	}
	return dev.room(), d.config.Memory, driver.Success
}

func (d *Driver) allocate(op Op, kind memoryKind, bytes int64) (*allocation, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dev, r := d.current(op)
	if r != driver.Success {
		return nil, r
	}
	if r := d.disturbCaptures(); r != driver.Success {
		return nil, r
	}
	room := dev.room()
	if kind == pinnedMemory {
		room = max(minPinnedLimit, d.config.Memory) - d.pinnedBytes
	}
	switch {
	case bytes == 0 && kind == deviceMemory:
		return nil, d.invalid("cuMemAlloc_v2", "Requested 0 byte allocation")
	case bytes <= 0:
		return nil, driver.InvalidValue
	case bytes > room:
		return nil, driver.OutOfMemory
	}
	a := &allocation{owned: owned{dev}, kind: kind, size: bytes}
	if kind == pinnedMemory {
		a.placeOnHost(d.config.PlainAddresses)
	}
	return d.mapMemory(a), driver.Success
}

// MemAlloc implements driver.Driver.
func (d *Driver) MemAlloc(bytes int64) (driver.Ptr, driver.Result) {
	a, r := d.allocate(OpMemAlloc, deviceMemory, bytes)
	if r != driver.Success {
		return 0, r
	}
	return a.base, driver.Success
}

// MemHostAlloc implements driver.Driver.
func (d *Driver) MemHostAlloc(bytes int64) (driver.Ptr, []byte, driver.Result) {
	a, r := d.allocate(OpMemHostAlloc, pinnedMemory, bytes)
	if r != driver.Success {
		return 0, nil, r
	}
	return a.base, a.bytes(), driver.Success
}

// MemFree implements driver.Driver. It waits for the device, unless the memory
// is a pool's: CUDA leaves that to the caller.
func (d *Driver) MemFree(p driver.Ptr) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.admitAnywhere(OpMemFree); r != driver.Success || p == 0 {
		return r
	}
	a, r := d.freeable(OpMemFree, p, deviceMemory)
	if r != driver.Success {
		return r
	}
	a.freedAt = d.nextSerial()
	if a.pool != nil {
		d.checkUnused(OpMemFree, a)
		a.pool.used -= a.size
		a.pool.takeBack(a.size, nil)
	} else if r := a.dev.blockAll(); r != driver.Success {
		return r
	}
	d.unmap(a)
	return driver.Success
}

// MemFreeHost implements driver.Driver.
func (d *Driver) MemFreeHost(p driver.Ptr) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, r := d.current(OpMemFreeHost); r != driver.Success || p == 0 {
		return r
	}
	a, r := d.freeable(OpMemFreeHost, p, pinnedMemory)
	if r != driver.Success {
		return r
	}
	a.freedAt = d.nextSerial()
	d.checkUnused(OpMemFreeHost, a)
	if r := a.dev.blockAll(); r != driver.Success {
		return r
	}
	d.unmap(a)
	return driver.Success
}

// PointerInfo implements driver.Driver.
func (d *Driver) PointerInfo(p driver.Ptr) (base driver.Ptr, bytes int64, ordinal int, r driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, r := d.current(OpPointerInfo); r != driver.Success {
		return 0, 0, 0, r
	}
	a, _ := d.memory.find(p)
	switch {
	case a == nil:
		return 0, 0, 0, driver.InvalidValue
	case a.dev.status != driver.Success:
		return 0, 0, 0, a.dev.status
	}
	return a.base, a.size, a.dev.ordinal, driver.Success
}
