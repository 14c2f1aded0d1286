package contract

import (
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

func faultCases() []testCase {
	fault := func(name string, code driver.Result, launch func(g *rig, good driver.Ptr)) testCase {
		return testCase{name: name + " is for good", run: func(g *rig) { checkFault(g, code, launch) }}
	}
	return []testCase{
		fault("an illegal address", driver.IllegalAddress, func(g *rig, _ driver.Ptr) {
			g.launch(g.s, "store", arg(driver.Ptr(16)))
		}),
		fault("a misaligned address", driver.MisalignedAddress, func(g *rig, good driver.Ptr) {
			g.launch(g.s, "late_store", arg(good+1), arg(time.Millisecond))
		}),
		fault("a failed assert", driver.Assert, func(g *rig, _ driver.Ptr) {
			g.launch(g.s, "check_index", arg(int32(1)), arg(int32(1)))
		}),
		fault("a trap", driver.LaunchFailed, func(g *rig, _ driver.Ptr) { g.launch(g.s, "trap") }),
	}
}

func checkFault(g *rig, code driver.Result, launch func(*rig, driver.Ptr)) {
	g.need(driver.WriteValue)
	plain, pooled := g.alloc(64), g.allocFrom(g.pool(), 64, g.s)
	host, word := pinned(g, uint32(0))
	before, behind := g.event(false), g.event(false)
	g.ok(g.EventRecord(before, g.s))
	g.sync()

	told := make(chan driver.Result, 2)
	open := g.hold(g.s)
	g.ok(g.StreamWriteValue32(g.s, host, 1))
	launch(g, plain)
	g.ok(g.StreamWriteValue32(g.s, host, 2))
	g.ok(g.StreamAddCallback(g.s, func(r driver.Result) { told <- r }))
	g.ok(g.EventRecord(behind, g.s))
	g.poisoned = true
	open()

	g.is(code, <-told, "the callback, with no driver call made")
	for i, r := range []driver.Result{
		g.StreamQuery(g.other),
		g.StreamSynchronize(g.s),
		g.StreamSynchronize(g.s),
		g.StreamSynchronize(g.other),
		g.EventQuery(before),
		g.EventQuery(behind),
		g.LaunchKernel(g.config(g.other, "noop")),
		g.StreamAddCallback(g.s, func(r driver.Result) { told <- r }),
		result(g.MemAlloc(8)),
		g.MemcpyDtoHAsync(host, plain, 4, g.other),
		g.MemFree(plain),
		g.MemFreeAsync(pooled, g.s),
		g.EventDestroy(before),
		g.StreamDestroy(g.other),
		g.ModuleUnload(g.module),
	} {
		g.is(code, r, "call %d after the fault", i)
	}
	assert.EqualValues(g.t, 1, atomic.LoadUint32(&word[0]), "the word stops before the guilty launch")
	g.is(code, g.MemFreeHost(host))
	assert.Empty(g.t, told)

	g.is(driver.Success, result(g.CtxGetCurrent()))
	g.is(driver.Success, g.CtxPopCurrent())
	g.is(driver.Success, g.PrimaryCtxRelease(g.dev))
	g.is(code, result(g.PrimaryCtxRetain(g.dev)))
}
