package streamtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/stream"
)

var rules = []rule{
	{name: "empty queue", test: emptyQueue, text: "a marker in an empty queue is reached"},
	{name: "unfinished work", test: unfinishedWork,
		text: "while the work before a marker is unfinished, Reached says so and does not wait"},
	{name: "progress", test: progress,
		text: "the work before a marker finishes with no further call but Reached, so Place or Reached must flush the queue"},
	{name: "later work", test: laterWork, text: "a marker does not wait for work that was queued after it was placed"},
	{name: "placed again", test: placedAgain, text: "a marker that is placed again forgets its last position"},
	{name: "same answer", test: sameAnswer,
		text: "a marker that is reached stays so until it is placed again, for several goroutines at once"},
	{name: "failed work", test: failedWork,
		text: "the marker behind work that failed gives an error made by stream.Failed, until it is placed again"},
	{name: "placed after a failure", test: placedAfterFailure,
		text: "a marker answers for the work just before it, even if that failed before the marker was placed"},
	{name: "order after a failure", test: orderAfterFailure,
		text: "work behind a failure fails, or waits for the work ahead of the failure, on its own queue and through After"},
	{name: "sticky failure", test: stickyFailure,
		text: "with Config.Sticky, no marker, stamp or Idle looks good behind failed work, on its own queue or through After"},
	{name: "After", test: after, text: "After does not wait, and makes later work wait for the marker"},
	{name: "After and Place", test: afterAndPlace, text: "placing a marker again does not move a wait that After has queued"},
	{name: "Idle", test: idle, text: "Idle does not wait, and is true just when all work has finished"},
	{name: "Stamp", test: stamp, text: "the progress word starts as 0, and is written once the work before the stamp has finished"},
	{name: "Notify", test: notify, text: "Notify does not wait, and signals once the work before it has finished"},
	{name: "Admit", test: admit, text: "a queue that nobody else is using admits work"},
	{name: "stream", test: underStream, text: "a stream over the backend times out, syncs and shuts down"},
	{name: "fault", test: deviceFault, kills: true,
		text: "the marker behind work that killed the device gives an error that Config.Fatal accepts, for good"},
}

func emptyQueue(c *trial) { c.becomes(reached, c.placed(c.backend()), "the marker") }

func unfinishedWork(c *trial) {
	b := c.backend()
	c.hold(b)
	c.stays(notReached, c.placed(b), "the marker behind held work")
	c.stays(notReached, c.placed(b), "a second marker behind the same work")
}

func progress(c *trial) {
	b := c.backend()
	for range 3 {
		release := c.hold(b)
		m := c.placed(b)
		release()
		c.becomes(reached, m, "the marker behind released work")
	}
}

func laterWork(c *trial) {
	b := c.backend()
	release := c.hold(b)
	first := c.placed(b)
	c.hold(b)
	second := c.placed(b)
	release()
	c.becomes(reached, first, "the marker between released work and held work")
	c.stays(notReached, second, "the marker behind the held work")
}

func placedAgain(c *trial) {
	b := c.backend()
	m := c.placed(b)
	c.becomes(reached, m, "the marker in an empty queue")
	first := c.hold(b)
	c.place(m)
	c.stays(notReached, m, "the marker, placed again behind held work,")
	second := c.hold(b)
	c.place(m)
	first()
	c.stays(notReached, m, "the marker, placed again before it was reached,")
	second()
	c.becomes(reached, m, "the marker, once all work was released,")
}

func sameAnswer(c *trial) {
	b := c.backend()
	release := c.hold(b)
	m := c.placed(b)
	release()
	c.becomes(reached, m, "the marker behind released work")
	c.hold(b)
	c.stays(reached, m, "the same marker, asked again,")
	var polls []<-chan error
	for range 4 {
		polls = append(polls, c.start(func() error {
			for range 100 {
				if done, err := m.Reached(); !done || err != nil {
					return cmp.Or(err, errors.New("the marker was not reached"))
				}
			}
			return nil
		}))
	}
	for _, poll := range polls {
		if err := c.finish("Reached", poll); err != nil {
			c.fail("when several goroutines asked at once, %w", err)
		}
	}
}

func failedWork(c *trial) {
	b := c.backend()
	releaseGood := c.hold(b)
	before := c.placed(b)
	releaseBad := c.queue("Fail", c.Fail, b)
	m := c.placed(b)
	releaseGood()
	c.becomes(reached, before, "the marker before the work that is to fail")
	releaseBad()
	c.becomes(failed, m, "the marker behind the failed work")
	c.stays(failed, m, "the same marker, asked again,")
	c.stays(reached, before, "the marker before the failed work, asked again,")

	release := c.hold(b)
	c.place(m)
	release()
	if !c.Config.Sticky {
		c.becomes(reached, m, "the marker, placed again behind good work,")
	} else if a, _ := c.await(m, "the marker, placed again,"); a == reached {
		c.fail("Config.Sticky is set, but later work looks good")
	}
}

func placedAfterFailure(c *trial) {
	b := c.backend()
	c.queue("Fail", c.Fail, b)()
	watch(func() {}) // The work gets time to fail. The answer must be the same if it has not.
	c.becomes(failed, c.placed(b), "the marker behind the failed work")
}

func orderAfterFailure(c *trial) {
	b, other := c.backend(), c.backend()
	c.hold(b)
	c.placed(b)
	release := c.queue("Fail", c.Fail, b)
	m := c.placed(b)
	release()
	mustNotSucceed := func(b stream.Backend, where string) {
		c.hold(b)()
		later := c.placed(b)
		watch(func() {
			if a, _ := c.ask("Reached", later.Reached); a == reached {
				c.fail("later work %s succeeded while the first was still held", where)
			}
		})
	}
	mustNotSucceed(b, "on the same queue")
	if orderer, ok := other.(stream.Orderer); ok {
		c.must("After", func() error { return orderer.After(m) })
		mustNotSucceed(other, "on a queue that waits for the failed work")
	}
}

// follow makes a new queue wait for a marker behind held work on another.
func follow(c *trial) (held stream.Backend, m stream.Marker, release func(), waiting stream.Marker) {
	b, orderer := backendWith[stream.Orderer](c)
	held = c.backend()
	release = c.hold(held)
	m = c.placed(held)
	c.must("After", func() error { return orderer.After(m) })
	c.hold(b)()
	return held, m, release, c.placed(b)
}

func after(c *trial) {
	_, _, release, waiting := follow(c)
	c.stays(notReached, waiting, "the marker behind the wait")
	release()
	c.becomes(reached, waiting, "the marker behind the wait, with only its own queue polled,")
}

func afterAndPlace(c *trial) {
	held, m, release, waiting := follow(c)
	c.hold(held)
	c.place(m)
	release()
	c.becomes(reached, waiting, "the marker behind the wait")
}

func idle(c *trial) {
	b, idler := backendWith[stream.Idler](c)
	release := c.hold(b)
	watch(func() {
		if a, words := c.ask("Idle", idler.Idle); a != notReached {
			c.fail("with held work, Idle gave: %s", words)
		}
	})
	release()
	c.eventually("the queue was still not idle", func() bool {
		var isIdle bool
		c.must("Idle", func() (err error) { isIdle, err = idler.Idle(); return err })
		return isIdle
	})
}

func word(c *trial, stamper stream.Stamper) (n uint32) {
	c.must("Stamped", func() error { n = stamper.Stamped(); return nil })
	return n
}

func stamp(c *trial) {
	b, stamper := backendWith[stream.Stamper](c)
	release := c.hold(b)
	c.optional("Stamp", func() error { return stamper.Stamp(7) })
	m := c.placed(b)
	watch(func() {
		if n := word(c, stamper); n != 0 {
			c.fail("the word was %d while the work before its first stamp was held", n)
		}
	})
	release()
	c.becomes(reached, m, "the marker behind the stamp")
	if n := word(c, stamper); n != 7 {
		c.fail("the word was %d once the marker behind a stamp of 7 was reached", n)
	}
}

func notify(c *trial) {
	b, notifier := backendWith[stream.Notifier](c)
	var signalled atomic.Bool
	release := c.hold(b)
	c.optional("Notify", func() error { return notifier.Notify(func() { signalled.Store(true) }) })
	watch(func() {
		if signalled.Load() {
			c.fail("the signal came while the work was held")
		}
	})
	release()
	c.eventually("there was still no signal", signalled.Load)
}

func admit(c *trial) {
	_, admitter := backendWith[stream.Admitter](c)
	c.must("Admit", admitter.Admit)
}

func underStream(c *trial) {
	config := c.Config
	config.Handler = nil
	dev, err := stream.NewDevice(config)
	if err != nil {
		c.fail("%w", err)
	}
	b := c.backend()
	s, err := dev.NewStream(b, stream.Options{Exclusive: true})
	if err != nil {
		c.fail("%w", err)
	}
	c.backends = nil // The stream closes it.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	submit := func() (release func() error) {
		release = func() error { return nil }
		c.must("Submit", func() error {
			s.Submit(&stream.Work{Name: "Hold"}, func() error {
				end, err := c.Hold(b)
				if err == nil {
					release = sync.OnceValue(end)
				}
				return err
			})
			return nil
		})
		c.releases = append(c.releases, release)
		return release
	}

	release := submit()
	soon, stop := context.WithTimeout(ctx, watchFor)
	defer stop()
	if err := c.call("Sync", func() error { return s.Sync(soon) }); !errors.As(err, new(*stream.TimeoutError)) {
		c.fail("a Sync behind held work gave %s; want a timeout", fmt.Sprint(err))
	}
	const pieces = 40 // These are enough for the stream to use stamps, and markers again.
	for range pieces {
		c.must("the release of the work", release)
		c.must("Sync", func() error { return s.Sync(ctx) })
		release = submit()
	}
	c.must("the release of the work", release)
	c.must("Shutdown", func() error { return dev.Shutdown(ctx) })
}

func deviceFault(c *trial) {
	b, other := c.backend(), c.backend()
	release := c.queue("Fault", c.Fault, b)
	m, check := c.placed(b), func() {}
	if c.Config.Sticky {
		check = behind(c, m, b, other)
	}
	release()
	c.becomes(fatal, m, "the marker behind the fault")
	c.stays(fatal, m, "the same marker, asked again,")
	check()
}

func stickyFailure(c *trial) {
	if !c.Config.Sticky {
		c.skip("Config.Sticky is not set")
	}
	b, other := c.backend(), c.backend()
	release := c.queue("Fail", c.Fail, b)
	check := behind(c, c.placed(b), b, other)
	release()
	check()
}

// behind queues all that shows progress behind m, which is in b. Once the work before m has
// failed, check makes sure that none of it looks good.
func behind(c *trial, m stream.Marker, b, other stream.Backend) (check func()) {
	queues := []stream.Backend{b}
	if orderer, ok := other.(stream.Orderer); ok {
		c.must("After", func() error { return orderer.After(m) })
		queues = append(queues, other)
	}
	var markers []stream.Marker
	for _, q := range queues {
		if stamper, ok := q.(stream.Stamper); ok {
			_ = c.call("Stamp", func() error { return stamper.Stamp(7) }) // One that fails cannot look good.
		}
		markers = append(markers, c.placed(q))
	}
	return func() {
		for i, q := range queues {
			where := []string{"the queue", "a queue that waits for it"}[i]
			if a, _ := c.await(markers[i], "a later marker in "+where); a == reached {
				c.fail("Config.Sticky is set, but a later marker in %s looks good", where)
			}
			watch(func() { looksBad(c, q, where) })
		}
	}
}

func looksBad(c *trial, b stream.Backend, where string) {
	if idler, ok := b.(stream.Idler); ok {
		if a, _ := c.ask("Idle", idler.Idle); a == reached {
			c.fail("Config.Sticky is set, but %s looks idle", where)
		}
	}
	if stamper, ok := b.(stream.Stamper); ok && word(c, stamper) != 0 {
		c.fail("Config.Sticky is set, but a later stamp in %s was written", where)
	}
}
