package libcuda

import "github.com/gpusink/gpusink/internal/cu/driver"

func (l *library) StreamCreate() (driver.Stream, driver.Result) {
	return get[driver.Stream](l.streamCreate, streamNonBlocking)
}

func (l *library) StreamCreateWithPriority(priority int32) (driver.Stream, driver.Result) {
	return get[driver.Stream](l.streamCreateWithPriority, streamNonBlocking, uintptr(priority))
}

func (l *library) StreamGetPriority(s driver.Stream) (int32, driver.Result) {
	return getLast[int32](l.streamGetPriority, uintptr(s))
}

func (l *library) StreamDestroy(s driver.Stream) driver.Result {
	return call(l.streamDestroy, uintptr(s))
}

func (l *library) StreamQuery(s driver.Stream) driver.Result { return call(l.streamQuery, uintptr(s)) }

func (l *library) StreamSynchronize(s driver.Stream) driver.Result {
	return call(l.streamSynchronize, uintptr(s))
}

func (l *library) StreamWaitEvent(s driver.Stream, e driver.Event) driver.Result {
	return call(l.streamWaitEvent, uintptr(s), uintptr(e), 0)
}

func (l *library) StreamWriteValue32(s driver.Stream, dst driver.Ptr, value uint32) driver.Result {
	return call(l.streamWriteValue32, uintptr(s), uintptr(dst), uintptr(value), 0)
}

func (l *library) StreamGetCtx(s driver.Stream) (driver.Context, driver.Result) {
	return getLast[driver.Context](l.streamGetCtx, uintptr(s))
}

func (l *library) StreamIsCapturing(s driver.Stream) (driver.CaptureStatus, driver.Result) {
	return getLast[driver.CaptureStatus](l.streamIsCapturing, uintptr(s))
}

func (l *library) StreamWaitValue32(s driver.Stream, p driver.Ptr, value uint32) driver.Result {
	return call(l.streamWaitValue32, uintptr(s), uintptr(p), uintptr(value), 0)
}
