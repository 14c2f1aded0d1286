package model_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// patience ends a program that hangs. No verdict depends on how long it is.
const patience = 20 * time.Second

const deviceBytes = 64 << 20

// settings is what stays fixed during a program.
type settings struct {
	blame, handler, pools bool
	capture               bool // another thread captures a graph throughout
	calm                  bool // failures are rare, so that good data gets far
	fatal                 bool // it ends in a fault
}

// world is a simulated device beside the model of it.
type world struct {
	*rapid.T
	settings
	model
	ledger
	tally
	dice *rand.Rand
	ctx  context.Context

	sim     *testgpu.Driver
	faults  *testgpu.Injector
	witness *witness
	execs   *execs
	dev     *cuda.Device
	kernels map[string]*cuda.Kernel

	// What the program still refers to. Removing something drops it.
	streams []*stream
	buffers []*buffer
	events  []*marker
	handles []*handle
	graphs  []*graph

	queues     []*queue
	loans      []*loan
	releases   []func() // by hold
	abandoned  []abandoned
	endCapture func() driver.Result
	poison     *cuda.PoisonedError
}

func newWorld(t *rapid.T, how settings, reached tally) *world {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	w := &world{T: t, settings: how, tally: reached, ctx: ctx, kernels: map[string]*cuda.Kernel{}}
	w.debts, w.witness = map[string]debt{}, &witness{told: map[int]error{}}
	w.endCapture = func() driver.Result { return driver.Success }

	config := testgpu.Config{Memory: deviceBytes}
	if !how.pools {
		config.Without = []driver.Feature{driver.Pools}
	}
	w.sim = testgpu.New(config)
	w.witness.register(w.sim)
	w.execs = watchExecs(w.sim, w.witness)
	w.faults = testgpu.Inject(w.execs)
	t.Cleanup(func() { // for a program that failed half way
		defer cancel()
		w.endCapture()
		w.release(w.held)
		_ = w.dev.Shutdown(ctx)
		w.sim.Close()
	})
	// The context is held so that its last release cannot hide a leak.
	primary, result := w.sim.PrimaryCtxRetain(0)
	require.Equal(w, driver.Success, result)

	options := []cuda.DeviceOption{cuda.DeviceOption(setup.WithDriver(w.faults))}
	if !how.blame {
		options = append(options, cuda.NoBlame())
	}
	if how.handler {
		options = append(options, cuda.Handler(w.witness.handle))
	}
	var err error
	w.dev, err = cuda.Open(0, options...)
	require.NoError(w, err)
	module, err := w.dev.LoadModule(ctx, ptx)
	require.NoError(w, err)
	for _, name := range []string{"mix", "tick", "last", "fault"} {
		w.kernels[name], err = module.Kernel(name)
		require.NoError(w, err)
	}
	if how.capture {
		w.endCapture = capture(w.sim, primary)
	}
	w.reachEither(how.blame, blameOn, blameOff)
	w.reachEither(how.handler, withHandler, withoutHandler)
	w.reachEither(how.pools, withPools, withoutPools)
	return w
}

// capture has another thread begin a capture that any careless call would ruin.
func capture(sim *testgpu.Driver, primary driver.Context) (end func() driver.Result) {
	begun, stop, ended := make(chan struct{}), make(chan struct{}), make(chan driver.Result)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		// If any of these fails, so does the end of the capture.
		sim.CtxPushCurrent(primary)
		s, _ := sim.StreamCreate()
		sim.StreamBeginCapture(s, driver.CaptureGlobal)
		close(begun)
		<-stop
		graph, result := sim.StreamEndCapture(s)
		sim.GraphDestroy(graph)
		sim.StreamDestroy(s)
		sim.CtxPopCurrent()
		ended <- result
	}()
	<-begun
	return sync.OnceValue(func() driver.Result {
		close(stop)
		return <-ended
	})
}

func (w *world) oneIn(n int) bool { return w.dice.IntN(n) == 0 }

// mishap decides whether something goes wrong.
func (w *world) mishap() bool {
	if w.calm {
		return w.oneIn(60)
	}
	return w.oneIn(10)
}

func pick[T any](w *world, from []T) T { return from[w.dice.IntN(len(from))] }

// take removes a random element, and leaves no reference to it behind.
func take[T any](w *world, from *[]T) T {
	i := w.dice.IntN(len(*from))
	taken := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return taken
}

// inject makes the first of the given driver calls fail during call, if wanted.
func (w *world) inject(wanted bool, code driver.Result, call func(), ops ...testgpu.Op) (failed bool) {
	before := len(w.faults.Injected())
	if wanted {
		defer w.faults.Add(testgpu.Rule{Ops: ops, Nth: 1, Code: code})()
	}
	call()
	failed = len(w.faults.Injected()) > before
	if failed {
		w.Logf("  the driver gave %v", code)
		w.reach(faultInjected)
	}
	return failed
}

// agree compares a status with what the model says of it.
func (w *world) agree(want level, err error, what string) {
	switch want {
	case good:
		require.NoError(w, err, "%s is good, but was reported bad", what)
	case bad:
		require.Error(w, err, "%s is bad, but looks clean", what)
	}
}
