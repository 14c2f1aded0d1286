package contract

import (
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/driver"
)

var streamCases = []testCase{
	{name: "streams run on their own", run: func(g *rig) {
		open := g.hold(g.s)
		g.launch(g.other, "noop")
		g.ok(g.StreamSynchronize(g.other))
		g.is(driver.NotReady, g.StreamQuery(g.s))
		open()
		g.ok(poll(func() driver.Result { return g.StreamQuery(g.s) }))
	}},
	{name: "default streams do not wait for created ones", run: func(g *rig) {
		p, values := pinned[int32](g, 0, 0, 0)
		g.hold(g.s)
		for i, s := range []driver.Stream{0, driver.StreamLegacy, driver.StreamPerThread} {
			g.launch(s, "store", arg(p+driver.Ptr(4*i)))
			g.ok(g.StreamSynchronize(s))
		}
		assert.Equal(g.t, []int32{1, 1, 1}, values)
		g.is(driver.NotReady, g.StreamQuery(g.s))
	}},
	{name: "a priority is kept, and clamped to a range that ends at the default", run: func(g *rig) {
		got := map[int32]int32{}
		for _, asked := range []int32{-1000, -1, 0, 1000} {
			s, r := g.StreamCreateWithPriority(asked)
			g.ok(r)
			got[asked], r = g.StreamGetPriority(s)
			g.ok(r)
			g.launch(s, "noop")
			g.ok(g.StreamSynchronize(s))
			g.ok(g.StreamDestroy(s))
		}
		assert.Equal(g.t, []int32{-1, 0, 0}, []int32{got[-1], got[0], got[1000]})
		assert.True(g.t, -1000 < got[-1000] && got[-1000] <= -1, got)
	}},
	{name: "a destroyed stream finishes its work", run: func(g *rig) {
		p, value := pinned(g, int32(0))
		done := g.event(false)
		s, r := g.StreamCreate()
		g.ok(r)
		open := g.hold(s)
		g.launch(s, "store", arg(p))
		g.ok(g.EventRecord(done, s))
		g.ok(g.StreamDestroy(s))
		g.is(driver.NotReady, g.EventQuery(done))
		open()
		g.ok(poll(func() driver.Result { return g.EventQuery(done) }))
		assert.Equal(g.t, []int32{1}, value)
	}},
	{name: "a stream takes a thousand launches with their events", run: func(g *rig) {
		event := g.event(false)
		g.hold(g.s)
		for range 1000 {
			g.launch(g.s, "noop")
			g.ok(g.EventRecord(event, g.s))
		}
		g.is(driver.NotReady, g.StreamQuery(g.s))
	}},
	{name: "an event stands for its last record", run: func(g *rig) {
		event := g.event(false)
		g.is(driver.Success, g.EventQuery(event), "never recorded")
		g.hold(g.s)
		g.ok(g.EventRecord(event, g.s))
		g.is(driver.NotReady, g.EventQuery(event))
		g.ok(g.EventRecord(event, g.other))
		g.ok(g.StreamSynchronize(g.other))
		g.is(driver.Success, g.EventQuery(event))
	}},
	{name: "a wait outlasts its event", run: func(g *rig) {
		dst, value := pinned(g, int32(0))
		p := upload(g, int32(0))
		event, r := g.EventCreate(false)
		g.ok(r)
		open := g.hold(g.s)
		g.launch(g.s, "store", arg(p))
		g.ok(g.EventRecord(event, g.s))
		g.ok(g.StreamWaitEvent(g.other, event))
		g.ok(g.EventDestroy(event))
		g.ok(g.MemcpyDtoHAsync(dst, p, 4, g.other))
		g.is(driver.NotReady, g.StreamQuery(g.other))
		open()
		g.ok(g.StreamSynchronize(g.other))
		assert.Equal(g.t, []int32{1}, value)
	}},
	{name: "a launch records its event behind it, unless it is refused", run: func(g *rig) {
		p, value := pinned(g, int32(0))
		open, l := g.hold(g.s), g.config(g.s, "store", arg(p))
		l.Then, l.Block[0] = g.event(false), 1<<20
		g.is(driver.InvalidValue, g.LaunchKernel(l))
		g.is(driver.Success, g.EventQuery(l.Then), "never recorded")
		l.Block[0] = 1
		g.ok(g.LaunchKernel(l))
		g.ok(l.Recorded)
		g.is(driver.NotReady, g.EventQuery(l.Then))
		open()
		g.ok(poll(func() driver.Result { return g.EventQuery(l.Then) }))
		assert.Equal(g.t, []int32{1}, value)
	}},
	{name: "a stream waits for a word that the host sets", run: func(g *rig) {
		g.need(driver.WriteValue)
		p, words := pinned[uint32](g, 0, 0)
		g.launch(g.s, "store", arg(p+4)) // Loading the kernel would wait for the word.
		g.sync()
		words[1] = 0
		defer atomic.StoreUint32(&words[0], 1)
		g.ok(g.StreamWaitValue32(g.s, p, 1))
		g.launch(g.s, "store", arg(p+4))
		g.is(driver.NotReady, g.StreamQuery(g.s))
		atomic.StoreUint32(&words[0], 1)
		g.ok(g.StreamSynchronize(g.s))
		assert.EqualValues(g.t, 1, words[1])
	}},
	{name: "a capture's tail moves only when a node is added", run: func(g *rig) {
		tail := func() driver.CaptureTail {
			now, r := g.StreamCaptureTail(g.s)
			g.ok(r)
			return now
		}
		g.ok(g.StreamBeginCapture(g.s, driver.CaptureRelaxed))
		for range 3 {
			before := tail()
			g.launch(g.other, "noop")
			assert.Equal(g.t, before, tail())
			g.launch(g.s, "noop")
			assert.NotEqual(g.t, before, tail())
		}
		graph, r := g.StreamEndCapture(g.s)
		g.ok(r)
		g.ok(g.GraphDestroy(graph))
	}},
	{name: "elapsed time needs two finished timing events", run: func(g *rig) {
		start, end, untimed := g.event(true), g.event(true), g.event(false)
		g.ok(g.EventRecord(start, g.s))
		g.is(driver.InvalidHandle, result(g.EventElapsedTime(start, end)), "never recorded")
		open := g.hold(g.s)
		g.launch(g.s, "spin", arg(2*time.Millisecond))
		g.ok(g.EventRecord(end, g.s))
		g.ok(g.EventRecord(untimed, g.s))
		g.is(driver.NotReady, result(g.EventElapsedTime(start, end)))
		open()
		g.sync()
		ms, r := g.EventElapsedTime(start, end)
		g.ok(r)
		assert.Greater(g.t, ms, float32(1))
		g.is(driver.InvalidHandle, result(g.EventElapsedTime(start, untimed)))
	}},
	{name: "a word is written in its turn", run: func(g *rig) {
		g.need(driver.WriteValue)
		p, word := pinned(g, uint32(0))
		first := g.event(false)
		g.ok(g.StreamWriteValue32(g.s, p, 1))
		g.ok(g.EventRecord(first, g.s))
		open := g.hold(g.s)
		g.ok(g.StreamWriteValue32(g.s, p, 2))
		g.ok(poll(func() driver.Result { return g.EventQuery(first) }))
		assert.EqualValues(g.t, 1, atomic.LoadUint32(&word[0]))
		open()
		g.sync()
		assert.EqualValues(g.t, 2, atomic.LoadUint32(&word[0]))
	}},
	{name: "callbacks run once and in order before a synchronize returns", run: func(g *rig) {
		ran := make(chan int, 8)
		open := g.hold(g.s)
		for i := range 3 {
			g.ok(g.StreamAddCallback(g.s, func(r driver.Result) {
				g.is(driver.Success, r)
				ran <- i
			}))
		}
		assert.Empty(g.t, ran)
		open()
		g.sync()
		if assert.Len(g.t, ran, 3) {
			assert.Equal(g.t, []int{0, 1, 2}, []int{<-ran, <-ran, <-ran})
		}
	}},
}
