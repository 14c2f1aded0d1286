package finalizer_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/sink"
)

// An empty queue has no worker.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBusy = errors.New("busy")

type owner struct{ res *finalizer.Resource }

// fixture is a queue that logs its releases. Owners live until drop.
type fixture struct {
	*finalizer.Queue
	*releases
	t    *testing.T
	ctx  context.Context
	errs *sink.Sink

	mu     sync.Mutex
	owners []*owner
}

// releases is apart from the fixture, so that a release function reaches no owner.
type releases struct {
	mu     sync.Mutex
	labels []string
}

func newFixture(t *testing.T, o finalizer.QueueOptions) *fixture {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	f := &fixture{releases: new(releases), t: t, ctx: ctx, errs: sink.New(0)}
	f.Queue = finalizer.NewQueue(f.errs, o)
	t.Cleanup(func() {
		defer cancel()
		require.NoError(t, f.Shutdown(ctx))
		require.Zero(t, f.Stats().Live)
	})
	return f
}

func plain(t *testing.T) *fixture { return newFixture(t, finalizer.QueueOptions{}) }

// attach makes a resource whose release runs fn, if not nil, and is then logged.
func (f *fixture) attach(label string, parent *finalizer.Resource, fn func() error) *finalizer.Resource {
	o, log := new(owner), f.releases
	res, err := finalizer.Attach(f.Queue, o, label, func(label string) error {
		defer log.note(label)
		if fn == nil {
			return nil
		}
		return fn()
	}, finalizer.Options{Kind: "thing", Label: label, Bytes: 10, Parent: parent, NoSite: true})
	require.NoError(f.t, err)
	o.res = res
	f.mu.Lock()
	defer f.mu.Unlock()
	f.owners = append(f.owners, o)
	return res
}

func (r *releases) note(label string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.labels = append(r.labels, label)
}

func (f *fixture) drop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.owners = nil
}

// released flushes, and gives the releases so far.
func (f *fixture) released() []string {
	require.NoError(f.t, f.Flush(f.ctx))
	f.releases.mu.Lock()
	defer f.releases.mu.Unlock()
	return slices.Clone(f.labels)
}

// collected is released, after the owners have been dropped and collected.
func (f *fixture) collected() []string {
	f.drop()
	require.NoError(f.t, finalizer.Collect(f.ctx))
	return f.released()
}

// queue hands a release to the worker.
func (f *fixture) queue(r *finalizer.Resource) {
	require.True(f.t, r.Retain())
	require.NoError(f.t, r.Close())
	r.Release()
}

// gate is a release function that blocks until it is opened.
type gate struct{ entered, opened chan struct{} }

func newGate() gate { return gate{make(chan struct{}), make(chan struct{})} }

func (g gate) pass() error {
	close(g.entered)
	<-g.opened
	return nil
}

func (g gate) open() { close(g.opened) }

func fails() error  { return errBusy }
func panics() error { panic(errBusy) }
func exits() error  { runtime.Goexit(); return nil }

func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// nextLine gives the end of the site of the line after its caller's.
func nextLine() string {
	_, _, line, _ := runtime.Caller(1)
	return fmt.Sprint("_test.go:", line+1)
}

// cancelInRuntime hides the owner's type from gpusinkvet, since the tests make this mistake on purpose.
func cancelInRuntime(obj any) { runtime.SetFinalizer(obj, nil) }
