package testgpu

import (
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// span is memory that a transfer names.
type span struct {
	at     driver.Ptr
	bytes  int64
	align  int
	pinned bool // it must be host memory
}

// checkSpan refuses at once what the driver can tell is wrong with a transfer.
func (d *Driver) checkSpan(op Op, dev *device, m span) driver.Result {
	a, freed := d.memory.find(m.at)
	switch {
	case freed, a != nil && a.freedAt != 0:
		return d.violate(driver.InvalidValue, op, "use after free of %#x", m.at)
	case a == nil:
		return d.violate(driver.InvalidValue, op, "%#x is in no allocation", m.at)
	case !a.holds(m.at, m.bytes):
		return d.violate(driver.InvalidValue, op, "%d bytes at %#x overrun their allocation of %d", m.bytes, m.at, a.size)
	case m.align > 0 && m.at%driver.Ptr(m.align) != 0:
		return d.violate(driver.InvalidValue, op, "%#x is not aligned to %d bytes", m.at, m.align)
	case m.pinned && a.kind != pinnedMemory:
		return d.violate(driver.InvalidValue, op, "%#x is not host memory", m.at)
	case a.kind == pinnedMemory:
		return driver.Success
	}
	return d.sameDevice(op, "memory", a.dev, dev)
}

// transfer queues run, which touches spans of one length.
func (d *Driver) transfer(op Op, on driver.Stream, run func(*Call), spans ...span) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := d.openStream(op, on)
	if r != driver.Success || spans[0].bytes == 0 {
		return r
	}
	c := &command{op: op, run: run}
	for _, m := range spans {
		if r := d.checkSpan(op, s.dev, m); r != driver.Success {
			return r
		}
		c.names = append(c.names, m.at)
	}
	return s.submit(op, c)
}

func (d *Driver) memcpy(op Op, dst, src span, bytes int64, on driver.Stream) driver.Result {
	dst.bytes, src.bytes = bytes, bytes
	return d.transfer(op, on, func(c *Call) { copy(c.touch(dst.at, bytes), c.touch(src.at, bytes)) }, dst, src)
}

// MemcpyHtoDAsync implements driver.Driver.
func (d *Driver) MemcpyHtoDAsync(dst, src driver.Ptr, bytes int64, on driver.Stream) driver.Result {
	return d.memcpy(OpMemcpyHtoDAsync, span{at: dst}, span{at: src, pinned: true}, bytes, on)
}

// MemcpyDtoHAsync implements driver.Driver.
func (d *Driver) MemcpyDtoHAsync(dst, src driver.Ptr, bytes int64, on driver.Stream) driver.Result {
	return d.memcpy(OpMemcpyDtoHAsync, span{at: dst, pinned: true}, span{at: src}, bytes, on)
}

// MemcpyDtoDAsync implements driver.Driver.
func (d *Driver) MemcpyDtoDAsync(dst, src driver.Ptr, bytes int64, on driver.Stream) driver.Result {
	return d.memcpy(OpMemcpyDtoDAsync, span{at: dst}, span{at: src}, bytes, on)
}

// MemsetAsync implements driver.Driver.
func (d *Driver) MemsetAsync(dst driver.Ptr, value uint32, width int, count int64, on driver.Stream) driver.Result {
	if width != 1 && width != 2 && width != 4 {
		return driver.InvalidValue
	}
	m := span{at: dst, bytes: unsignedSize(count) * int64(width), align: width}
	pattern := binary.LittleEndian.AppendUint32(nil, value)[:width]
	return d.transfer(OpMemsetAsync, on, func(c *Call) { fill(c.touch(dst, m.bytes), pattern) }, m)
}

// StreamWriteValue32 implements driver.Driver. The write is atomic, so the host
// may poll the word, and free it once it has seen the write.
func (d *Driver) StreamWriteValue32(on driver.Stream, dst driver.Ptr, value uint32) driver.Result {
	return d.writeWord(OpStreamWriteValue32, on, dst, value)
}

func (d *Driver) writeWord(op Op, on driver.Stream, dst driver.Ptr, value uint32) driver.Result {
	write := func(c *Call) {
		word := &At[uint32](c, dst, 1)[0]
		d.mu.Lock()
		defer d.mu.Unlock()
		c.work.stopUsing()
		atomic.StoreUint32(word, value)
	}
	return d.transfer(op, on, write, span{at: dst, bytes: 4, align: 4})
}

// StreamWaitValue32 implements driver.Driver.
func (d *Driver) StreamWaitValue32(on driver.Stream, p driver.Ptr, value uint32) driver.Result {
	wait := func(c *Call) {
		for word := &At[uint32](c, p, 1)[0]; atomic.LoadUint32(word) < value; {
			select {
			case <-time.After(50 * time.Microsecond):
			case <-c.Done():
				return
			}
		}
	}
	return d.transfer(OpStreamWaitValue32, on, wait, span{at: p, bytes: 4, align: 4})
}
