package testgpu_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

func TestBadAccessFaults(t *testing.T) {
	for name, c := range map[string]struct {
		offset driver.Ptr
		n      int
		want   driver.Result
	}{
		"whole":        {0, 4, driver.Success},
		"empty":        {999, 0, driver.Success},
		"too long":     {0, 5, driver.IllegalAddress},
		"past the end": {16, 1, driver.IllegalAddress},
		"negative":     {0, -1, driver.IllegalAddress},
		"overflowing":  {0, math.MaxInt, driver.IllegalAddress},
		"misaligned":   {2, 1, driver.MisalignedAddress},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, testgpu.Config{}, func(g *sim) {
				p, returned := must(g.MemAlloc(16)), false
				must(g.MemAlloc(16))
				g.run(p+c.offset, func(call *testgpu.Call) { returned = len(testgpu.Slice[int32](call, 0, c.n)) == c.n })
				g.is(c.want, g.StreamSynchronize(g.s))
				assert.Equal(g.t, c.want == driver.Success, returned)
				assert.Empty(g.t, g.Violations())
			})
		})
	}
}

func TestNothingMovesUntilAFaultIsReported(t *testing.T) {
	simulate(t, testgpu.Config{}, func(g *sim) {
		report, release := g.HoldReport(0), g.Hold(g.other)
		done, late := must(g.EventCreate(false)), must(g.EventCreate(false))
		g.ok(g.EventRecord(done, g.s))
		g.launch(g.s, "trap")
		<-g.Faulted(0)

		release()
		told := make(chan driver.Result, 2)
		g.ok(g.EventRecord(late, g.other))
		g.ok(g.StreamAddCallback(g.other, func(r driver.Result) { told <- r }))
		synced := g.begin(func() driver.Result { return g.StreamSynchronize(g.s) })
		g.Wait()
		g.is(driver.Success, g.EventQuery(done))
		g.is(driver.NotReady, g.EventQuery(late))
		assert.Empty(g.t, told)
		assert.Empty(g.t, synced)

		report()
		g.is(driver.LaunchFailed, g.EventQuery(done))
		g.is(driver.LaunchFailed, <-synced)
		g.is(driver.LaunchFailed, <-told)
		report()
		g.Wait()
		assert.Empty(g.t, told)
	})
}

func TestReportDelay(t *testing.T) {
	simulate(t, testgpu.Config{ReportDelay: 330 * time.Millisecond}, func(g *sim) {
		start := time.Now()
		g.launch(g.s, "store", 16)
		g.is(driver.IllegalAddress, g.StreamSynchronize(g.s))
		assert.Equal(g.t, 330*time.Millisecond, time.Since(start))
	})
}

func TestFaultFromOtherCode(t *testing.T) {
	simulate(t, testgpu.Config{Devices: 2}, func(g *sim) {
		stubborn, told := make(chan struct{}), make(chan driver.Result, 2)
		defer close(stubborn)
		g.run(0, func(*testgpu.Call) { <-stubborn })
		release := g.Hold(g.other)
		for _, s := range []driver.Stream{g.s, g.other} {
			g.ok(g.StreamAddCallback(s, func(r driver.Result) { told <- r }))
		}
		p := must(g.MemAlloc(4))
		freed := g.begin(func() driver.Result { return g.MemFree(p) })

		g.Fault(0, driver.ECCUncorrectable)
		g.Fault(0, driver.Assert)
		release()
		for _, r := range []driver.Result{g.StreamQuery(g.s), <-freed, <-told, <-told} {
			g.is(driver.ECCUncorrectable, r)
		}
		g.ok(g.CtxPushCurrent(must(g.PrimaryCtxRetain(1))))
		g.is(driver.Success, result(g.MemAlloc(4)))
	})
}

func TestCloseEndsEverything(t *testing.T) {
	simulate(t, testgpu.Config{ReportDelay: time.Hour}, func(g *sim) {
		start, told := time.Now(), make(chan driver.Result, 1)
		flag, b := g.pinned(4)
		clear(b)
		g.launch(g.s, "spin", driver.Ptr(time.Hour))
		g.launch(g.other, "gate", flag, driver.Ptr(time.Hour))
		g.ok(g.StreamAddCallback(g.s, func(r driver.Result) { told <- r }))
		synced := g.begin(func() driver.Result { return g.StreamSynchronize(g.other) })
		g.Close()
		synctest.Wait()
		assert.Zero(g.t, time.Since(start))
		for _, r := range []driver.Result{<-told, <-synced, g.StreamQuery(g.s)} {
			g.is(driver.Deinitialized, r)
		}
		assert.Empty(g.t, g.Violations())
	})
}
