package nccl

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/dl"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/setup"
	"github.com/gpusink/gpusink/internal/test/fakecuda"
)

// threadsSource keeps on each thread what release VERSION of NCCL does. It counts what
// would crash the real one.
const threadsSource = `
#include <stdlib.h>

typedef struct { char bytes[128]; } Id;
typedef struct Comm { int size, polls; struct Comm **record; } Comm;

static __thread int depth;
static __thread Comm *queued, *record;
static _Atomic int ids, groups, records, launches, crashes, warnings, stuck;
int fakeGroups(void) { return groups; }
int fakeRecords(void) { return records; }
int fakeLaunches(void) { return launches; }
int fakeCrashes(void) { return crashes; }
int fakeWarnings(void) { return warnings; }
int fakeStick(void) { return stuck = 1; }

static void clear(Comm *c) {
  if (c->record) { *c->record = 0; c->record = 0; records--; }
}
static int inBackground(Comm *c) {
  if (record && record != c) crashes++;
  clear(c);
  record = c, c->record = &record, records++;
  c->polls = stuck ? -1 : 2;
  return 7;
}

int ncclGetVersion(int *version) { *version = VERSION; return 0; }
int ncclGetUniqueId(Id *id) { id->bytes[0] = ++ids; return 0; }
int ncclGroupStart(void) {
  if (VERSION < 21900 && record && !record->polls) clear(record);
  depth++, groups++;
  return 0;
}
int ncclGroupEnd(void) {
  if (!depth) { warnings++; return 5; }
  groups--;
  if (--depth || !queued) return 0;
  Comm *c = queued;
  queued = 0;
  int r = VERSION >= 22300 || stuck ? inBackground(c) : 0;
  launches++;
  return r;
}
int ncclCommInitRankConfig(Comm **comm, int size, Id id, int rank, void *config) {
  *comm = calloc(1, sizeof(Comm));
  (*comm)->size = size;
  return inBackground(*comm);
}
int ncclCommGetAsyncError(Comm *c, int *state) {
  if (c->polls > 0) c->polls--;
  *state = c->polls ? 7 : 0;
  if (VERSION >= 22600 && !c->polls) clear(c);
  return 0;
}
int ncclCommCount(Comm *c, int *size) {
  if (VERSION >= 21900 && !c->polls) clear(c);
  *size = c->size;
  return 0;
}
int ncclCommUserRank(Comm *c, int *rank) { return 0; }
int ncclCommCuDevice(Comm *c, int *device) { return 0; }
int ncclAllReduce(void *from, void *to, size_t n, int type, int op, Comm *c, void *stream) {
  ncclGroupStart();
  queued = c;
  return ncclGroupEnd();
}
int ncclBroadcast(void) { return 4; }
int ncclCommFinalize(Comm *c) { return inBackground(c); }
int ncclCommAbort(Comm *c) {
  if (depth || (VERSION < 21900 && c->polls && record != c)) crashes++;
  clear(c);
  return 0;
}
int ncclCommDestroy(Comm *c) { return ncclCommAbort(c); }
const char *ncclGetLastError(Comm *c) { return ""; }
`

// release is a simulated device with one release of NCCL, whose peers are always there.
type release struct {
	*rig
	file *dl.Library
}

func onRelease(t *testing.T, v version) release {
	r := onSimulated(t)
	path := fakecuda.Library(t, "libnccl.so.2", threadsSource, fmt.Sprintf("-DVERSION=%d", v))
	t.Setenv(libraryVariable, path)
	return release{r, must(dl.Open(path))(r)}
}

func eachRelease(t *testing.T, test func(release)) {
	for _, v := range []version{21403, 21805, 22203, 22501, 22803} {
		t.Run(v.String(), func(t *testing.T) {
			r := onRelease(t, v)
			test(r)
			_ = r.dev.Shutdown(r.ctx) // It repeats the failures that the test has checked.
			assert.Zero(t, r.ask("Crashes"), "crashes")
			r.clean()
		})
	}
}

func (r release) ask(what string) int { return int(dl.Call(r.file.Symbol("fake" + what))) }

func (r release) clean() {
	r.Helper()
	assert.Zero(r, r.ask("Groups"), "open groups")
	assert.Zero(r, r.ask("Records"), "records of calls left on threads")
}

func (r release) joined() *Comm { return must(Join(r.ctx, r.dev, must(NewID())(r.rig), 0, 2))(r.rig) }

func reduceInto(c *Comm, b *cuda.Buffer[float32], comm uintptr, n cuda.Native) int {
	return int(c.lib.allReduce(comm, n.Stream, b.Addr(), b.Addr(), b.Len(), typeFloat32, Sum))
}

func TestNoCallLeavesAnythingOnItsThread(t *testing.T) {
	eachRelease(t, func(r release) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		comms, b := []*Comm{r.joined(), r.joined()}, cuda.Upload(r.s, filled(1, 4))
		r.clean()
		for i := range 4 {
			AllReduce(comms[i%2], r.s, b, b, Sum)
			r.clean()
		}
		assert.Zero(r, r.ask("Warnings"))

		c := comms[0]
		c.Run(r.s, "a whole group", func(comm uintptr, n cuda.Native) int {
			c.lib.groupStart()
			reduceInto(c, b, comm, n)
			return int(c.lib.groupEnd())
		}, b.InOut())
		require.NoError(r, r.s.Sync(r.ctx))
		assert.Equal(r, 4*2+1, r.ask("Launches"), "each AllReduce is followed by its verdict")
		assert.Equal(r, c.lib.version() < launchesInBackground, r.ask("Warnings") > 0)
	})
}

func TestAGroupLeftOpenIsEndedAndIsAFailure(t *testing.T) {
	eachRelease(t, func(r release) {
		for want, leave := range map[string]func() int{
			"group was left open": func() int { return 0 },
			"left open":           func() int { return int(inProgress) },
			"ncclInvalidArgument": func() int { return 4 },
			"panic: oops":         func() int { panic("oops") },
			"Goexit":              func() int { runtime.Goexit(); return 0 },
		} {
			for depth := 1; depth <= 2; depth++ {
				owner := r.joined()
				borrowed := must(Borrow(r.dev, owner.handle, owner.abort, nil))(r.rig)
				for _, c := range []*Comm{r.joined(), borrowed} {
					b := cuda.Upload(r.s, filled(1, 4))
					var caller sync.WaitGroup
					caller.Go(func() {
						c.Run(r.s, "gather", func(comm uintptr, n cuda.Native) int {
							for range depth {
								c.lib.groupStart()
							}
							reduceInto(c, b, comm, n)
							return leave()
						}, b.InOut())
					})
					caller.Wait()
					r.clean()
					assert.ErrorContains(r, c.Err(), want)
					assert.ErrorContains(r, as[*cuda.MarkedError](r.T, b.Download(r.ctx, r.s, make([]float32, 4))), want)
					assert.Zero(r, c.handle, "it was aborted")
				}
			}
		}
	})
}

func TestACollectiveInsideOtherCodesGroupDoesNotReadClean(t *testing.T) {
	r := onRelease(t, 22803)
	c, b := r.joined(), cuda.Upload(r.s, filled(1, 4))
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	c.lib.groupStart()
	AllReduce(c, r.s, b, b, Sum)
	assert.ErrorIs(t, as[*cuda.MarkedError](t, b.Download(r.ctx, r.s, make([]float32, 4))), errOpenGroup)
	r.clean()
}

func TestAnOwnersFunctionsLeaveNoGroupOpen(t *testing.T) {
	r := onRelease(t, 22803)
	owner := r.joined()
	c := must(Borrow(r.dev, owner.handle,
		func() error { owner.lib.groupStart(); return nil },
		func() { owner.lib.groupStart(); panic("oops") }))(r.rig)
	c.Run(r.s, "gather", func(uintptr, cuda.Native) int { return 4 })
	assert.ErrorIs(t, r.s.Sync(r.ctx), errOpenGroup)
	require.NoError(t, c.Close())
	assert.ErrorContains(t, r.dev.Shutdown(r.ctx), "end the loan as rank 0 of 2: panic: oops")
	r.clean()
}

// popWatcher calls popping as a thread gives up a context, which a release does just before it counts as ended.
type popWatcher struct {
	driver.Driver
	popping func()
}

func (d *popWatcher) CtxPopCurrent() driver.Result {
	d.popping()
	return d.Driver.CtxPopCurrent()
}

func TestAFailedReleaseIsOnRecordBeforeAShutdownCanEnd(t *testing.T) {
	r := onSimulated(t)
	owner := must(Join(r.ctx, r.dev, must(NewID())(r), 0, 1))(r)
	var dev *cuda.Device
	var failed atomic.Bool
	recorded := make(chan uint64, 1)
	watcher := &popWatcher{graphDriver{r.lib.sim, r.lib}, func() {
		if failed.Swap(false) {
			recorded <- dev.Stats().Recorded
		}
	}}
	dev = must(cuda.Open(0, cuda.DeviceOption(setup.With(func(c *setup.Device) { c.Driver = watcher }))))(r)
	c := must(Borrow(dev, owner.handle, func() error { return nil }, func() { failed.Store(true); panic("oops") }))(r)
	require.NoError(t, c.Close())
	assert.EqualValues(t, 1, <-recorded)
	assert.ErrorContains(t, dev.Shutdown(r.ctx), "panic: oops")
	assert.EqualValues(t, 1, dev.Stats().Recorded)
}

func TestACallInProgressIsAbortedFromItsOwnThread(t *testing.T) {
	eachRelease(t, func(r release) {
		c, b := r.joined(), cuda.Upload(r.s, filled(1, 4))
		r.ask("Stick")
		var caller sync.WaitGroup
		caller.Go(func() { AllReduce(c, r.s, b, b, Sum) })
		r.until("the call is in progress", func() bool { return r.ask("Launches") == 1 })
		cause := errors.New("given up")
		r.s.Fail(cause)
		caller.Wait()
		assert.ErrorIs(r, c.Err(), cause)

		_, err := Join(context.Background(), r.dev, must(NewID())(r.rig), 0, 2, Timeout(time.Millisecond))
		assert.ErrorIs(r, err, context.DeadlineExceeded)
	})
}
