package contract

import (
	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

// block is a multiple of the unit in which a real pool grows.
const block int64 = 64 << 20

func (g *rig) usage(p driver.Pool) (reserved, used int64) {
	reserved, used, r := g.MemPoolUsage(p)
	g.ok(r)
	return reserved, used
}

func (g *rig) reserved(p driver.Pool) int64 {
	reserved, _ := g.usage(p)
	return reserved
}

var poolCases = []testCase{
	{name: "a pool keeps what is freed and reuses it on any stream", run: func(g *rig) {
		pool := g.pool()
		p := g.allocFrom(pool, block, g.s)
		g.ok(g.MemsetAsync(p, 5, 4, 2, g.s))
		assert.Equal(g.t, []int32{5, 5}, download[int32](g, p, 2))
		reserved, used := g.usage(pool)
		assert.Equal(g.t, block, used)
		assert.GreaterOrEqual(g.t, reserved, block)

		g.ok(g.MemFreeAsync(p, g.s))
		g.sync()
		kept, used := g.usage(pool)
		assert.Zero(g.t, used)
		assert.Equal(g.t, reserved, kept)

		g.ok(g.MemFreeAsync(g.allocFrom(pool, block, g.other), g.other))
		assert.Equal(g.t, reserved, g.reserved(pool))
	}},
	{name: "a stream reuses a block whose free is still queued on it", run: func(g *rig) {
		pool := g.pool()
		p := g.allocFrom(pool, block, g.s)
		reserved := g.reserved(pool)
		g.hold(g.s)
		g.ok(g.MemFreeAsync(p, g.s))
		g.ok(g.MemFreeAsync(g.allocFrom(pool, block, g.s), g.s))
		assert.Equal(g.t, reserved, g.reserved(pool))
	}},
	{name: "a trim needs a synchronize of the stream that freed", run: func(g *rig) {
		trimAfterSync(g, func(driver.Event) driver.Result { return g.StreamSynchronize(g.s) })
	}},
	{name: "a synchronize of a later event also allows a trim", run: func(g *rig) { trimAfterSync(g, g.EventSynchronize) }},
	{name: "destroying an idle stream lets a trim give its frees back", run: func(g *rig) {
		pool := g.pool()
		s, r := g.StreamCreate()
		g.ok(r)
		g.ok(g.MemFreeAsync(g.allocFrom(pool, block, s), s))
		g.ok(poll(func() driver.Result { return g.StreamQuery(s) }))
		g.ok(g.StreamDestroy(s))
		g.ok(g.StreamSynchronize(g.other))
		g.ok(g.MemPoolTrimTo(pool, 0))
		assert.Zero(g.t, g.reserved(pool))
	}},
	{name: "a synchronize trims to the threshold", run: func(g *rig) {
		pool := g.pool()
		g.ok(g.MemPoolSetThreshold(pool, 0))
		g.ok(g.MemFreeAsync(g.allocFrom(pool, block, g.s), g.s))
		assert.GreaterOrEqual(g.t, g.reserved(pool), block)
		g.ok(g.StreamSynchronize(g.s))
		assert.Zero(g.t, g.reserved(pool))
	}},
	{name: "a pool accepts zero bytes and refuses a terabyte", run: func(g *rig) {
		pool := g.pool()
		g.is(driver.Success, result(g.MemAllocAsync(pool, 0, g.s)))
		g.is(driver.OutOfMemory, result(g.MemAllocAsync(pool, 1<<40, g.s)))
		g.ok(g.MemFreeAsync(g.allocFrom(pool, 8, g.s), g.s))
		g.sync()
	}},
	{name: "a second stream-ordered free is refused", misuses: 1, run: func(g *rig) {
		p := g.allocFrom(g.pool(), 1024, g.s)
		g.ok(g.MemFreeAsync(p, g.s))
		g.is(driver.InvalidValue, g.MemFreeAsync(p, g.s))
	}},
}

// trimAfterSync frees a block on g.s, and only after that is done synchronizes.
func trimAfterSync(g *rig, synchronize func(later driver.Event) driver.Result) {
	pool := g.pool()
	later, r := g.EventCreate(false)
	g.ok(r)
	g.release(func() driver.Result { return g.EventDestroy(later) })
	g.ok(g.MemFreeAsync(g.allocFrom(pool, block, g.s), g.s))
	g.ok(g.EventRecord(later, g.s))
	g.ok(poll(func() driver.Result { return g.StreamQuery(g.s) }))
	g.ok(g.StreamSynchronize(g.other))
	g.ok(g.MemPoolTrimTo(pool, 0))
	assert.GreaterOrEqual(g.t, g.reserved(pool), block, "after a query, and a synchronize of another stream")

	g.ok(synchronize(later))
	g.ok(g.MemPoolTrimTo(pool, 0))
	assert.Zero(g.t, g.reserved(pool), "after a synchronize")
}
