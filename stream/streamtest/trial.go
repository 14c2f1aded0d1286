package streamtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/testkit"
	"github.com/gpusink/gpusink/stream"
)

// watchFor is how long something is watched that must not happen. A slow machine can
// only make the suite miss a mistake.
const watchFor = 30 * time.Millisecond

// rule is one sentence of the contract, and its test.
type rule struct {
	name, text string
	test       func(*trial)
	kills      bool
}

// stuck is a wait that ran out of patience.
type stuck struct{ error }

// trial is one test of a rule. A method that finds the rule broken ends the goroutine.
type trial struct {
	Subject
	patience time.Duration

	releases []func() error
	markers  []stream.Marker // They are closed before the backends.
	backends []stream.Backend
	skipped  string
	broken   error
}

func (r rule) check(s Subject, patience time.Duration) (skipped string, _ error) {
	if s.NewBackend == nil || s.Hold == nil {
		return "", errors.New("the Subject needs NewBackend and Hold")
	}
	c := &trial{Subject: s, patience: patience}
	c.run(func() { r.test(c) })
	for _, release := range c.releases {
		c.run(func() { c.must("the release of the work", release) })
	}
	c.run(func() { c.closeAll(r.kills) })
	if c.broken != nil {
		return "", fmt.Errorf("the backend breaks this rule: %s\nwhat happened: %w", r.text, c.broken)
	}
	return c.skipped, nil
}

func (c *trial) run(fn func()) {
	var done sync.WaitGroup
	done.Go(fn)
	done.Wait()
}

// closeAll keeps to stream's side of the contract, and closes nothing under unfinished work.
func (c *trial) closeAll(dead bool) {
	if c.broken != nil {
		return
	}
	if !dead {
		for _, b := range c.backends {
			c.await(c.placed(b), "a marker behind all the work")
		}
		for _, m := range c.markers { // One behind a failure can answer before an earlier one.
			c.await(m, "a marker behind released work")
		}
	}
	closeOne := func(name string, closer io.Closer) {
		if err := c.call(name, closer.Close); err != nil && !dead {
			c.fail("%s failed: %w", name, err)
		}
	}
	for _, m := range c.markers {
		closeOne("Marker.Close", m)
	}
	for _, b := range slices.Backward(c.backends) {
		if closer, ok := b.(io.Closer); ok {
			closeOne("Close", closer)
		}
	}
}

func (c *trial) fail(format string, args ...any) {
	c.broken = cmp.Or(c.broken, fmt.Errorf(format, args...))
	runtime.Goexit()
}

func (c *trial) skip(reason string) {
	c.skipped = reason
	runtime.Goexit()
}

// start makes a call as package stream would: on any thread, under Config.Bind.
func (c *trial) start(fn func() error) <-chan error {
	result := make(chan error, 1)
	go report.Guard(func() error {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if c.Config.Bind != nil {
			unbind, err := c.Config.Bind()
			if err != nil {
				return err
			}
			if unbind != nil {
				defer unbind()
			}
		}
		return fn()
	}, func(err error, _ bool) { result <- err })
	return result
}

func (c *trial) finish(name string, result <-chan error) (err error) {
	select {
	case err = <-result:
	case <-time.After(c.patience):
		c.fail("%w", stuck{fmt.Errorf("%s did not return within %v", name, c.patience)})
	}
	return err
}

func (c *trial) call(name string, fn func() error) error { return c.finish(name, c.start(fn)) }

func (c *trial) must(name string, fn func() error) {
	if err := c.call(name, fn); err != nil {
		c.fail("%s failed: %w", name, err)
	}
}

// optional is must for a call that the backend may turn out not to support.
func (c *trial) optional(name string, fn func() error) {
	if err := c.call(name, fn); errors.Is(err, errors.ErrUnsupported) {
		c.skip(name + " is not supported")
	} else if err != nil {
		c.fail("%s failed: %w", name, err)
	}
}

func (c *trial) backend() (b stream.Backend) {
	c.must("NewBackend", func() (err error) { b, err = c.NewBackend(); return err })
	c.backends = append(c.backends, b)
	return b
}

// backendWith gives a backend that has the optional interface I, or skips the rule.
func backendWith[I any](c *trial) (stream.Backend, I) {
	b := c.backend()
	able, ok := b.(I)
	if !ok {
		c.skip("the backend is no " + reflect.TypeFor[I]().String())
	}
	return b, able
}

// queue puts one of the Subject's kinds of work on b.
func (c *trial) queue(name string, work func(stream.Backend) (func() error, error), b stream.Backend) (release func()) {
	if work == nil {
		c.skip("the Subject has no " + name)
	}
	var end func() error
	c.must(name, func() (err error) { end, err = work(b); return err })
	end = sync.OnceValue(end)
	c.releases = append(c.releases, end)
	return func() { c.must("the release of the work", end) }
}

func (c *trial) hold(b stream.Backend) (release func()) { return c.queue("Hold", c.Hold, b) }

func (c *trial) place(m stream.Marker) { c.must("Place", m.Place) }

// placed makes a marker and places it.
func (c *trial) placed(b stream.Backend) (m stream.Marker) {
	c.must("NewMarker", func() (err error) { m, err = b.NewMarker(); return err })
	if m == nil {
		c.fail("NewMarker returned nil")
	}
	c.markers = append(c.markers, m)
	c.place(m)
	return m
}

// answer is what a poll means to package stream.
type answer string

const (
	notReached answer = "not reached"
	reached    answer = "reached"
	failed     answer = "an error made by stream.Failed"
	fatal      answer = "a fatal error"
	unanswered answer = "an error that only says that the poll failed"
)

var failedType = reflect.TypeOf(stream.Failed(ErrInjected))

func (c *trial) meaning(done bool, err error) answer {
	switch {
	case err == nil && done:
		return reached
	case err == nil:
		return notReached
	case c.Config.Fatal != nil && c.Config.Fatal(err):
		return fatal
	case errors.As(err, reflect.New(failedType).Interface()):
		return failed
	}
	return unanswered
}

// ask gives the meaning of a poll, and words for it.
func (c *trial) ask(name string, poll func() (bool, error)) (answer, string) {
	var done bool
	err := c.call(name, func() (err error) { done, err = poll(); return err })
	a := c.meaning(done, err)
	if err != nil {
		return a, fmt.Sprintf("%s (%v)", a, err)
	}
	return a, string(a)
}

// eventually polls until done is true.
func (c *trial) eventually(complaint string, done func() bool) {
	ctx, cancel := context.WithTimeout(context.Background(), c.patience)
	defer cancel()
	if testkit.Until(ctx, done) != nil {
		c.fail("%w", stuck{fmt.Errorf("%s after %v", complaint, c.patience)})
	}
}

// await polls until a marker gives some other answer than "not reached".
func (c *trial) await(m stream.Marker, what string) (a answer, words string) {
	c.eventually(what+" was still not reached", func() bool {
		a, words = c.ask("Reached", m.Reached)
		return a != notReached
	})
	return a, words
}

func (c *trial) becomes(want answer, m stream.Marker, what string) {
	if a, words := c.await(m, what); a != want {
		c.fail("%s gave: %s; want: %s", what, words, want)
	}
}

// watch calls look again and again for a moment.
func watch(look func()) {
	ctx, cancel := context.WithTimeout(context.Background(), watchFor)
	defer cancel()
	_ = testkit.Until(ctx, func() bool { look(); return false }) // It can only time out.
}

func (c *trial) stays(want answer, m stream.Marker, what string) {
	watch(func() {
		if a, words := c.ask("Reached", m.Reached); a != want {
			c.fail("%s gave: %s; want: %s", what, words, want)
		}
	})
}
