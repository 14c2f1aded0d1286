package cuda

import (
	"github.com/gpusink/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/report"
)

// busPlace is a GPU's PCI bus and slot, by which a dump names it. The GPUs of a virtual machine can share a bus.
type busPlace [2]uint32

func (d *device) placeOf(handle driver.Device) (place busPlace, err error) {
	for i, attribute := range []driver.Attribute{driver.PCIBus, driver.PCIDevice} {
		value, r := d.drv.DeviceGetAttribute(handle, attribute)
		if r != driver.Success {
			return place, d.cu.Check("cuDeviceGetAttribute", r)
		}
		place[i] = uint32(value)
	}
	return place, nil
}

// checkPlacesDiffer refuses GPUs that differ only in their PCI domain, since one's dump would stop the other for good.
func (d *device) checkPlacesDiffer() error {
	n, err := count(d.drv)
	if n <= 1 {
		return err
	}
	seen := map[busPlace]int{}
	for ordinal := range n {
		handle, r := d.drv.DeviceGet(ordinal)
		if r != driver.Success {
			return d.cu.Check("cuDeviceGet", r)
		}
		place, err := d.placeOf(handle)
		if err != nil {
			return err
		}
		if other, taken := seen[place]; taken {
			return report.Errorf("a dump cannot tell devices %d and %d apart: show only one with CUDA_VISIBLE_DEVICES", other, ordinal)
		}
		seen[place] = ordinal
	}
	return nil
}

func (d *device) findOnBus() error {
	n, err := count(d.drv)
	if d.isInDump = func(coredump.Device) bool { return true }; n <= 1 {
		return err
	}
	place, err := d.placeOf(d.handle)
	d.isInDump = func(other coredump.Device) bool { return place == busPlace{other.PCIBus, other.PCIDevice} }
	return err
}
