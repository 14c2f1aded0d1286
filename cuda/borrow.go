package cuda

import (
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

// Borrow wraps n elements of device memory that another library owns and keeps
// valid. All of it must be mapped, not just reserved. It is never freed here. done,
// if not nil, is called once the Buffer is closed or collected and the work that
// uses it has ended; it is not called if Borrow fails. Ordering against the owner's
// own work is the caller's business.
func Borrow[T any](dev *Device, addr uintptr, n int, done func(), options ...Option) (*Buffer[T], error) {
	how := settings{}.with(options)
	c := dev.call("borrow buffer", how)
	b := new(Buffer[T])
	err := dev.now(c, func(d *device) error {
		bytes, err := sizeOf[T](n)
		if err == nil && bytes > 0 {
			err = d.checkRange(driver.Ptr(addr), bytes)
		}
		if err != nil {
			return err
		}
		a := &allocation{ptr: driver.Ptr(addr), bytes: bytes}
		a.release, a.hostOnly = telling(done), true
		return b.region.own(dev, a, d.foreign, finalizer.Options{Op: "return", Kind: "borrowed buffer", Label: how.label, PC: c.pc})
	})
	if err != nil {
		return nil, err
	}
	return b, nil
}

// checkRange follows adjacent allocations, since mapped ranges can be joined.
func (d *device) checkRange(start driver.Ptr, bytes int64) error {
	for at := start; int64(at-start) < bytes; {
		base, size, ordinal, r := d.drv.PointerInfo(at)
		end := base + driver.Ptr(size)
		switch {
		case r != driver.Success && r != driver.InvalidValue:
			return d.cu.Check("cuPointerGetAttribute", r)
		case (r != driver.Success || end <= at) && at == start:
			return misuse("%#x is not an address that the driver knows to be mapped", uint64(start))
		case r != driver.Success || end <= at:
			return misuse("%d bytes at %#x go past the end of the allocation, which has %d from there", bytes, uint64(start), at-start)
		case ordinal != d.ordinal:
			return misuse("%#x is memory of device %d, not of device %d", uint64(start), ordinal, d.ordinal)
		}
		at = end
	}
	return nil
}
