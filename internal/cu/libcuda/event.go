package libcuda

import (
	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

func (l *library) EventCreate(timing bool) (driver.Event, driver.Result) {
	if timing {
		return get[driver.Event](l.eventCreate, 0)
	}
	return get[driver.Event](l.eventCreate, eventDisableTiming)
}

func (l *library) EventDestroy(e driver.Event) driver.Result { return call(l.eventDestroy, uintptr(e)) }

func (l *library) EventRecord(e driver.Event, s driver.Stream) driver.Result {
	return call(l.eventRecord, uintptr(e), uintptr(s))
}

func (l *library) EventQuery(e driver.Event) driver.Result { return call(l.eventQuery, uintptr(e)) }

func (l *library) EventElapsedTime(start, end driver.Event) (float32, driver.Result) {
	f := dl.NewFrame()
	defer f.Release()
	r := callIn(f, l.eventElapsedTime, f.Out(0), uintptr(start), uintptr(end))
	return f.Float32(0), r
}

func (l *library) EventSynchronize(e driver.Event) driver.Result {
	return call(l.eventSynchronize, uintptr(e))
}
