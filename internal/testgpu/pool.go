package testgpu

import "github.com/gpusink/gpusink/internal/cu/driver"

// pool counts bytes, not blocks: it never fragments. Each reserved byte is
// used, in a backlog, unobserved or spare.
type pool struct {
	owned
	threshold int64
	destroyed bool

	reserved int64
	used     int64
	backlogs map[*stream]*backlog
	// unobserved bytes are free and can be reused, but not given back until a
	// synchronize of the stream that freed them has seen that. Then they are spare.
	unobserved map[*stream]int64
	spare      int64
}

// backlog is a pool's frees that are still queued on one stream.
type backlog struct {
	// bytes are on offer; claimed ones are promised to later allocations.
	bytes, claimed int64
	last           *mark
}

// take moves as much of *need as it can out of *from.
func take(from, need *int64) int64 {
	n := min(*from, *need)
	*from -= n
	*need -= n
	return n
}

// reserve finds bytes for an allocation on s. As a last resort it claims what
// other streams have yet to free, and makes s wait for them as the driver does.
func (p *pool) reserve(bytes int64, s *stream) bool {
	if bytes > p.reserved-p.used+p.dev.room() {
		return false
	}
	p.used += bytes
	for freer, n := range p.unobserved {
		if take(&n, &bytes); n > 0 {
			p.unobserved[freer] = n
			break
		}
		delete(p.unobserved, freer)
	}
	take(&p.spare, &bytes)
	if b := p.backlogs[s]; b != nil {
		b.claimed += take(&b.bytes, &bytes)
	}
	room := p.dev.room()
	p.resize(take(&room, &bytes))
	for _, b := range p.backlogs {
		if bytes == 0 {
			break
		}
		if n := take(&b.bytes, &bytes); n > 0 {
			b.claimed += n
			s.push(&work{after: b.last})
		}
	}
	return true
}

func (p *pool) resize(by int64) {
	p.reserved += by
	p.dev.poolBytes += by
}

// queueFree adds bytes to the backlog of s, and returns what to do in their turn.
func (p *pool) queueFree(bytes int64, s *stream) func() {
	b := p.backlogs[s]
	if b == nil {
		b = new(backlog)
		p.backlogs[s] = b
	}
	done := new(mark)
	p.used -= bytes
	b.bytes += bytes
	b.last = done
	return func() {
		take(&b.claimed, &bytes)
		b.bytes -= bytes
		p.takeBack(bytes, s)
		if b.last == done {
			delete(p.backlogs, s)
		}
		done.reach()
	}
}

// takeBack takes bytes that s has freed. A nil s freed them synchronously.
func (p *pool) takeBack(bytes int64, s *stream) {
	switch {
	case p.destroyed:
		p.resize(-bytes)
	case s == nil:
		p.spare += bytes
	default:
		p.unobserved[s] += bytes
	}
}

// observe is the effect of destroying or synchronizing s, or an event in it: the
// device's pools see the frees that s has finished, and trim to their thresholds.
func (d *Driver) observe(s *stream) {
	for _, p := range d.pools {
		if p.dev == s.dev {
			p.spare += p.unobserved[s]
			delete(p.unobserved, s)
			p.trim(p.threshold)
		}
	}
}

func (p *pool) trim(keep int64) {
	excess := max(0, p.reserved-keep)
	p.resize(-take(&p.spare, &excess))
}

// MemPoolCreate implements driver.Driver.
func (d *Driver) MemPoolCreate(h driver.Device) (driver.Pool, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dev, r := d.device(OpMemPoolCreate, h)
	if r != driver.Success {
		return 0, r
	}
	if dev.status != driver.Success {
		return 0, dev.status
	}
	handle := driver.Pool(d.nextSerial())
	d.pools[handle] = &pool{owned: owned{dev}, backlogs: map[*stream]*backlog{}, unobserved: map[*stream]int64{}}
	return handle, driver.Success
}

// MemPoolSetThreshold implements driver.Driver.
func (d *Driver) MemPoolSetThreshold(h driver.Pool, bytes int64) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	p, r := resolve(d, OpMemPoolSetThreshold, d.pools, h)
	if r == driver.Success {
		p.threshold = unsignedSize(bytes)
	}
	return r
}

// unsignedSize reads a size as the driver does: a negative one is huge.
func unsignedSize(bytes int64) int64 { return int64(min(uint64(bytes), maxAllocation+1)) }

// MemPoolUsage implements driver.Driver.
func (d *Driver) MemPoolUsage(h driver.Pool) (reserved, used int64, r driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p, r := resolve(d, OpMemPoolUsage, d.pools, h)
	if r != driver.Success {
		return 0, 0, r
	}
	return p.reserved, p.used, driver.Success
}

// MemPoolTrimTo implements driver.Driver.
func (d *Driver) MemPoolTrimTo(h driver.Pool, bytes int64) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	p, r := resolve(d, OpMemPoolTrimTo, d.pools, h)
	if r != driver.Success {
		return r
	}
	if r := d.disturbCaptures(); r != driver.Success {
		return r
	}
	p.trim(unsignedSize(bytes))
	return driver.Success
}

// MemPoolDestroy implements driver.Driver. Allocations outlive their pool.
func (d *Driver) MemPoolDestroy(h driver.Pool) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	p, r := resolve(d, OpMemPoolDestroy, d.pools, h)
	if r != driver.Success {
		return r
	}
	if r := d.disturbCaptures(); r != driver.Success {
		return r
	}
	delete(d.pools, h)
	p.destroyed = true
	for _, bytes := range p.unobserved {
		p.spare += bytes
	}
	clear(p.unobserved)
	p.trim(0)
	return driver.Success
}

// MemAllocAsync implements driver.Driver.
func (d *Driver) MemAllocAsync(h driver.Pool, bytes int64, on driver.Stream) (driver.Ptr, driver.Result) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := d.uncapturedStream(OpMemAllocAsync, on)
	if r != driver.Success {
		return 0, r
	}
	p, r := resolve(d, OpMemAllocAsync, d.pools, h)
	if r != driver.Success {
		return 0, r
	}
	if r := d.sameDevice(OpMemAllocAsync, "pool", p.dev, s.dev); r != driver.Success {
		return 0, r
	}
	if r := d.disturbCaptures(); r != driver.Success || bytes == 0 {
		return 0, r
	}
	if !p.reserve(unsignedSize(bytes), s) {
		return 0, driver.OutOfMemory
	}
	a := d.mapMemory(&allocation{owned: p.owned, size: bytes, pool: p, early: true})
	s.push(&work{then: func() { a.early = false }})
	return a.base, driver.Success
}

// MemFreeAsync implements driver.Driver.
func (d *Driver) MemFreeAsync(p driver.Ptr, on driver.Stream) driver.Result {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, r := d.uncapturedStream(OpMemFreeAsync, on)
	if r != driver.Success || p == 0 {
		return r
	}
	a, r := d.freeable(OpMemFreeAsync, p, deviceMemory)
	if r != driver.Success {
		return r
	}
	if r := d.sameDevice(OpMemFreeAsync, "memory", a.dev, s.dev); r != driver.Success {
		return r
	}
	a.freedAt = d.nextSerial()
	s.push(&work{then: func() {
		if a.early {
			d.violate(driver.Success, OpMemFreeAsync, "%#x is freed before its allocation on another stream has run", p)
		}
		d.checkUnused(OpMemFreeAsync, a)
		d.unmap(a)
	}})
	if a.pool != nil {
		s.push(&work{then: a.pool.queueFree(a.size, s)})
	}
	return driver.Success
}
