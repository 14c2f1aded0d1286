package model_test

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

// loan is what the release function of a handle knows.
type loan struct {
	name     string
	fails    bool
	releases atomic.Int32

	mu    sync.Mutex
	users []int
}

type handle struct {
	*loan
	real  *cuda.Handle
	waits holds
}

func (h *handle) usedBy(o *op) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.users, h.waits = append(h.users, o.id), h.waits|o.waits.must
}

func (w *world) attach() {
	l := &loan{name: fmt.Sprint("handle ", len(w.loans)), fails: w.oneIn(2)}
	w.Logf("attach %s, fails: %v", l.name, l.fails)
	v, sim := w.witness, w.sim
	attached, err := w.dev.Attach(func() error {
		l.releases.Add(1)
		l.mu.Lock()
		defer l.mu.Unlock()
		if !v.faulting.Load() {
			v.expectRun("the release of "+l.name, l.users)
			if current, _ := sim.CtxGetCurrent(); current == 0 || sim.Live().Contexts < 2 {
				v.complain("%s was released without its device", l.name)
			}
		}
		if l.fails {
			return planted(l.name)
		}
		return nil
	})
	require.NoError(w, err)
	if l.fails {
		w.owe(l.name, debt{due: shutdown})
	}
	w.loans, w.handles = append(w.loans, l), append(w.handles, &handle{loan: l, real: attached})
}

func (w *world) leaveHandle() {
	if len(w.handles) == 0 {
		return
	}
	h := take(w, &w.handles)
	require.Zero(w, h.releases.Load(), "%s was released while it was reachable", h.name)
	w.reachIf(w.blocked(h.waits), handleLeftUnderWork)
	if w.oneIn(2) {
		w.Logf("drop %s", h.name)
		return
	}
	w.Logf("close %s", h.name)
	if err := h.real.Close(); err != nil {
		require.ErrorIs(w, err, planted(h.name))
		delete(w.debts, h.name)
		w.reach(closeFailedAtOnce)
	} else if h.fails {
		w.owe(h.name, debt{due: deviceSync})
	}
	require.NoError(w, h.real.Close(), "a second Close")
}

func (w *world) recordOnDevice() {
	w.made++
	name := fmt.Sprint("cleanup ", w.made)
	w.Logf("record %s", name)
	w.dev.Record(planted(name))
	w.owe(name, debt{})
}

func (w *world) collect() {
	w.Logf("collect")
	require.NoError(w, finalizer.Collect(w.ctx))
}

// readBack reads every part of every buffer, so that no mark goes unchecked.
func (w *world) readBack() {
	w.release(w.held)
	s := w.newStream()
	w.streams = append(w.streams, s)
	for _, b := range w.buffers {
		for lo := 0; lo < cells && openOnDevice(b); lo = b.boundary(lo+1, 1) {
			w.downloadFrom(s, b, span{lo, b.boundary(lo+1, 1)})
		}
	}
}

func (w *world) checkCapture() {
	require.Equal(w, driver.Success, w.endCapture(), "another thread's capture was ruined")
	w.reachIf(w.capture, captureSurvived)
}

func (w *world) shutDown() {
	w.Logf("shut down")
	ended, err := false, error(nil)
	for !ended {
		ended, err = w.await(w.everything(), shutdownTimedOut, w.dev.Shutdown)
	}
	found := w.drained(shutdown, nil, err)
	w.checkRuns()
	w.checkStatuses()
	w.balance()
	for _, l := range w.loans {
		require.EqualValues(w, 1, l.releases.Load(), "releases of %s", l.name)
	}
	for _, a := range w.abandoned {
		require.Equal(w, a.was, a.dst, "written after its read was given up")
	}
	require.Empty(w, w.sim.Violations())
	if w.poison != nil { // a dead device takes nothing back
		require.Same(w, w.poison, found.Result)
		return
	}
	require.NoError(w, found.Result)
	w.checkGraphs(shutdown)
	w.sim.Wait()
	require.Empty(w, w.sim.Violations())
	require.Equal(w, testgpu.Usage{Contexts: 1}, w.sim.Live(), "left behind")
	st := w.dev.Stats()
	require.Zero(w, st.Live+st.PendingReleases+st.Unfinished+st.Callbacks, "%+v", st)
	w.reach(nothingLeft)
}
