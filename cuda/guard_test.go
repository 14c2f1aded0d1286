package cuda_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/test/ptxrun"
	"github.com/gpusink/gpusink/internal/test/samples"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

var guardLevels = []cuda.GuardLevel{cuda.GuardOn, cuda.GuardFull}

// guardRig has the kernels of samples.GuardedSource.
type guardRig struct {
	*rig
	level cuda.GuardLevel
}

func interpreted(t *testing.T, options ...cuda.DeviceOption) *rig {
	sim := testgpu.New(testgpu.Config{})
	t.Cleanup(sim.Close)
	return (&rig{T: t, sim: sim, base: ptxrun.Driver{Driver: sim}}).open(options)
}

// guarded runs a test at each level: with the PTX interpreted, and on a real GPU.
func guarded(t *testing.T, test func(guardRig), more ...cuda.DeviceOption) {
	start := func(r *rig, level cuda.GuardLevel) {
		r.mod = must(r.dev.LoadModule(r.ctx, samples.GuardedPTX))(r)
		test(guardRig{r, level})
	}
	for _, level := range guardLevels {
		options := append([]cuda.DeviceOption{cuda.Guard(level)}, more...)
		t.Run("interpreted-"+level.String(), func(t *testing.T) { start(interpreted(t, options...), level) })
		t.Run("gpu-"+level.String(), func(t *testing.T) {
			plantsFault(t)
			isolate.Run(t, func() { start(onGPU(t, options...), level) })
		})
	}
}

// arena is four parts of 64 ints in one allocation. The kernels get the middle two.
type arena struct{ all, p, in *cuda.Buffer[int32] }

func arenaValues() (values []int32) {
	for i := range int32(4 * 64) {
		values = append(values, i%64)
	}
	return values
}

func (r *rig) arena(s *cuda.Stream) arena {
	all := cuda.Upload(s, arenaValues(), cuda.Label("arena"))
	parts := must(all.Split(64, 64, 64, 64))(r)
	return arena{all, parts[1], parts[2]}
}

func (a arena) launch(s *cuda.Stream, k *cuda.Kernel, g cuda.Grid, at int64) {
	s.Launch(k, g, a.p.InOut(), a.in.In(), cuda.Value(at))
}

func blocksOf(blocks, each, shared int) cuda.Grid {
	return cuda.Grid{Blocks: cuda.Dim{X: blocks, Y: 1, Z: 1}, Threads: cuda.Dim{X: each, Y: 1, Z: 1}, SharedBytes: shared}
}

// plantedLine finds the line whose comment names a kernel.
func plantedLine(kernel string) int { return lineIn(samples.GuardedSource, kernel) }

func lineIn(source, kernel string) int {
	return 1 + slices.IndexFunc(strings.Split(source, "\n"), func(line string) bool {
		_, names, _ := strings.Cut(line, "  // ")
		return line != "" && !strings.HasPrefix(line, "  //") && slices.Contains(strings.Fields(names), kernel)
	})
}

const (
	fullOnly = 1 << iota
	gpuOnly
)

const (
	inArena   = `of a slice of buffer "arena", which has 64`
	pastArena = "4 bytes at element 64 " + inArena
)

type plantedBug struct {
	kernel    string
	grid      cuda.Grid
	good, bad int64
	text      string // The error says this at GuardFull.
	needs     int
}

var plantedBugs = []plantedBug{
	{"store", one, 63, 64, "wrote " + pastArena, 0},
	{"store", one, 0, -1, "wrote 4 bytes at element -1 " + inArena, 0},
	{"store", one, 0, 1 << 40, "wrote 4 bytes at element 1099511627776 " + inArena, 0},
	{"load", one, 63, 64, "read " + pastArena, 0},
	{"lastThread", blocksOf(3, 24, 0), 63, 64, "block 2, thread 16 wrote " + pastArena, 0},
	{"earlyReturn", blocksOf(1, 64, 0), 24, 25, "thread 39 read " + pastArena, 0},
	{"vector", one, 60, 64, "wrote 16 bytes at element 64", 0},
	{"vector", one, 4, 1, "where the address is no multiple of 16", 0},
	{"bytes", one, 255, 257, "wrote 1 byte at byte 257 of a slice of buffer \"arena\", which has 256 bytes", 0},
	{"add", one, 63, 64, "wrote " + pastArena + " (inlined from device_atomic_functions.hpp:", 0},
	{"swap", one, 0, 1 << 33, "wrote 4 bytes at element 8589934592", 0},
	{"input", one, 0, 1, "at element 3 of a slice of buffer \"arena\", which was passed with In", 0},
	{"gather", one, 63, 1 << 30, "read 4 bytes at element 1073741824", 0},
	{"stencil", one, 62, 63, "read " + pastArena, 0},
	{"sum", one, 64, 65, "read " + pastArena, 0},
	{"sum", one, 63, 1 << 20, "read " + pastArena, 0},
	{"column", one, 4, 5, "read 4 bytes at element 65", 0},
	{"backwards", one, 0, -1, "wrote 4 bytes at element -1", 0},
	{"endless", one, 64, 1 << 60, "wrote " + pastArena, 0},
	{"sentinel", one, 63, -7, "read " + pastArena, 0},
	{"stride", blocksOf(1, 33, 0), 1, 64, "read " + pastArena, 0},
	{"handoff", blocksOf(2, 1, 0), 0, 64, "wrote " + pastArena, 0},
	{"either", one, 63, 64, "wrote " + pastArena, 0},
	{"pingPong", one, 63, 64, "read " + pastArena, 0},
	{"called", one, 63, 64, "wrote " + pastArena, 0},
	{"recursion", one, 8, 9, "read " + pastArena, 0},
	{"search", one, 56, -7, "read " + pastArena, 0},
	{"pointer", one, 63, 64, "wrote " + pastArena, 0},
	{"noFunction", one, 0, 2, "called through a pointer that is to no function", 0},
	{"global", one, 15, 16, `wrote 4 bytes at byte 64 of global variable "counters", which has 64 bytes`, 0},
	{"constant", one, 3, 4, `read 4 bytes at byte 16 of const variable "primes"`, 0},
	{"copy", one, 60, 64, "read 16 bytes at element 64", 0},
	{"partCopy", one, 0, 4, "at element 64", 0},
	{"asserts", blocksOf(1, 64, 0), 0, 1, "thread 63 failed an assert: T + at < 64", 0},
	{"traps", blocksOf(1, 64, 0), 0, 1, "thread 63 ran a trap", 0},
	{"shared", blocksOf(1, 64, 0), 63, 64, "wrote 4 bytes at byte 256 of shared variable", fullOnly},
	{"shared", blocksOf(1, 64, 0), 0, 1 << 20, "at byte 4194304 of shared variable", fullOnly},
	{"sharedRow", blocksOf(1, 64, 0), 60, 61, "read 4 bytes at byte 256 of shared variable", fullOnly},
	{"dynamic", blocksOf(1, 64, 256), 0, 1, "thread 63 wrote 4 bytes at byte 256 of dynamic shared memory", fullOnly},
	{"local", one, 31, 32, "wrote 4 bytes at byte 128 of the function's local arrays", fullOnly},
	{"sharedPointer", one, 15, 16, "wrote 4 bytes at byte 64 of a variable, which has 64 bytes", fullOnly},
	{"localPointer", one, 15, 1 << 40, "wrote 4 bytes outside a variable", fullOnly},
	{"shuffle", blocksOf(1, 32, 0), 32, 33, "thread 31 read " + pastArena, gpuOnly},
	{"arrival", blocksOf(1, 64, 0), 0, 1, "thread 63 failed an assert", gpuOnly},
	{"matrix", blocksOf(1, 64, 256), 8, 9, "read 16 bytes at byte 256 of dynamic shared memory", gpuOnly | fullOnly},
}

func TestPlantedBugsFailOnlyTheirLaunch(t *testing.T) {
	guarded(t, func(r guardRig) { r.catches(plantedBugs, "guarded.cu", samples.GuardedSource, samples.GuardedPTX) })
}

// catches runs each kernel of the rig's module plain, then guarded, and then with its bug.
func (r guardRig) catches(bugs []plantedBug, file, source string, code []byte) {
	plain := must(r.dev.LoadModule(r.ctx, code, cuda.GuardModule(cuda.GuardOff)))(r.rig)
	caught := 0
	for _, c := range bugs {
		if c.needs&fullOnly != 0 && r.level != cuda.GuardFull || c.needs&gpuOnly != 0 && r.sim != nil {
			continue
		}
		name, k := fmt.Sprintf("%s at %d", c.kernel, c.bad), r.kernel(c.kernel)
		want, good, bad := r.arena(r.s), r.arena(r.s), r.arena(r.s)
		want.launch(r.s, must(plain.Kernel(c.kernel))(r.rig), c.grid, c.good)
		good.launch(r.s, k, c.grid, c.good)
		if assert.NoError(r, r.s.Sync(r.ctx), name) {
			assert.Equal(r, download(r.rig, r.s, want.all), download(r.rig, r.s, good.all), name)
		}

		bad.launch(r.s, k, c.grid, c.bad)
		err, e := r.s.Sync(r.ctx), new(cuda.GuardError)
		require.NoError(r, r.dev.Err(), name)
		if !assert.ErrorAs(r, err, &e, name) {
			continue
		}
		caught++
		assert.Equal(r, fmt.Sprint(file, ":", lineIn(source, c.kernel)), fmt.Sprint(e.File, ":", e.Line), name)
		if r.level == cuda.GuardFull {
			assert.ErrorContains(r, e, c.text, name)
		}
		is[*cuda.MarkedError](r, tryDownload(r.rig, r.s, bad.p))
		require.NoError(r, bad.p.ClearMark())
		got, before := download(r.rig, r.s, bad.all), arenaValues()
		assert.Equal(r, slices.Concat(before[:64], before[128:]), slices.Concat(got[:64], got[128:]), name)
		assert.NotContains(r, got, int32(1<<22), "%s: a loop ran to its bound", name)
	}
	r.Logf("%d planted bugs were caught", caught)
}

func TestWhatEachLevelSays(t *testing.T) {
	guarded(t, func(r guardRig) {
		hidden := cuda.Upload(r.s, make([]int32, 1001), cuda.Label("hidden"))
		r.s.Launch(r.kernel("lastThread"), blocksOf(4, 256, 0), hidden.Out(), hidden.In(), cuda.Value(int64(1001)))
		at, err := line(-1), r.s.Sync(r.ctx)
		assert.ErrorIs(r, err, cuda.ErrOutOfBounds)
		assert.ErrorContains(r, err, fmt.Sprintf("from %s: guarded.cu:%d, block 3, thread 233 wrote 4 bytes %s", at, plantedLine("lastThread"), map[cuda.GuardLevel]string{
			cuda.GuardOn: `outside buffer "hidden", which has 1001 elements`, cuda.GuardFull: `at element 1001 of buffer "hidden", which has 1001`,
		}[r.level]))
		e := as[*cuda.GuardError](r, err)
		assert.Equal(r, []any{true, 1, r.level == cuda.GuardFull}, []any{e.Write, e.Argument, e.Located && e.Offset == 4004})

		a := r.arena(r.s)
		r.s.Launch(r.kernel("vector"), one, must(a.p.Slice(1, 64))(r.rig).InOut(), a.in.In(), cuda.Value(int64(0)))
		assert.Error(r, r.s.Sync(r.ctx))
		r.s.Launch(r.kernel("store"), one, cuda.Value(uintptr(0)), a.in.In(), cuda.Value(int64(0)))
		assert.ErrorIs(r, r.s.Sync(r.ctx), cuda.ErrUnnamed)
		r.arena(r.s).launch(r.s, r.kernel("input"), one, 1)
		assert.ErrorIs(r, r.s.Sync(r.ctx), cuda.ErrReadOnly)
	})
}

func TestSoundKernelsThatLookWild(t *testing.T) {
	guarded(t, func(r guardRig) {
		for _, name := range []string{"outAndBack", "distance", "prints"} {
			a := r.arena(r.s)
			a.launch(r.s, r.kernel(name), one, 1<<35)
			assert.NoError(r, r.s.Sync(r.ctx), name)
		}
		r.arena(r.s).launch(r.s, r.kernel("prints"), one, 77)
		odd := must(cuda.Upload(r.s, make([]byte, 16)).Slice(0, 7))(r.rig)
		r.s.Launch(r.kernel("byteAtomic"), one, odd.InOut(), cuda.Value(int32(6)))
		assert.Equal(r, []byte{0, 0, 0, 0, 0, 0, 1}, download(r.rig, r.s, odd))
		r.s.Launch(r.kernel("byteAtomic"), one, odd.InOut(), cuda.Value(int32(8)))
		is[*cuda.GuardError](r, r.s.Sync(r.ctx))

		// Work in place reads what it overwrites, so that is not filled first.
		x := cuda.Upload(r.s, []int32{5, 6})
		r.s.Launch(r.kernel("load"), one, x.Out(), x.In(), cuda.Value(int64(1)))
		assert.Equal(r, []int32{6, 6}, download(r.rig, r.s, x))
	})
}

func TestALaunchThatFittedStillFits(t *testing.T) {
	guarded(t, func(r guardRig) {
		// The plain function has room for this depth in the driver's default stack, and the twin has not.
		r.s.Launch(r.kernel("recursion"), one, r.arena(r.s).p.InOut(), cuda.Upload(r.s, make([]int32, 8*28)).In(), cuda.Value(int64(28)))
		r.sync(r.s)
		if r.sim == nil {
			out, in := cuda.AllocOn[float32](r.s, 46*1024), cuda.Upload(r.s, make([]float32, 1024))
			r.s.Launch(r.kernel("wide"), blocksOf(1, 1024, 0), out.Out(), in.In(), cuda.Value(int32(8)))
			r.sync(r.s)
			coverage, why := r.kernel("wide").Coverage()
			assert.Equal(r, cuda.WhollyGuarded, coverage, why)
		}
	})
}

func TestAddressesInValuesAndTables(t *testing.T) {
	guarded(t, func(r guardRig) {
		type view struct{ N, P uintptr }
		fresh := func() *cuda.Buffer[int32] { return cuda.Upload(r.s, make([]int32, 100), cuda.Label("row")) }
		outcome := func(kernel string, args ...cuda.Arg) error {
			r.s.Launch(r.kernel(kernel), one, args...)
			return r.s.Sync(r.ctx)
		}
		row := fresh()
		assert.NoError(r, outcome("inStruct", cuda.Value(view{1, row.Addr() + 40}), cuda.Value(int64(-10))))
		assert.NoError(r, outcome("inStruct", cuda.Value(view{1, row.Addr() + 400}), cuda.Value(int64(-1))), "a pointer to the end")
		assert.ErrorContains(r, outcome("inStruct", cuda.Value(view{1, row.Addr() + 40}), cuda.Value(int64(90))), `buffer "row"`)
		assert.ErrorIs(r, outcome("inStruct", cuda.Value(view{1, row.Addr()}), cuda.Value(int64(0)), cuda.Indirect(row.In())), cuda.ErrReadOnly)

		table := cuda.Upload(r.s, []uintptr{row.Addr()})
		assert.NoError(r, outcome("inTable", table.In(), cuda.Value(int64(99)), cuda.Indirect(row.InOut())))
		assert.ErrorIs(r, outcome("inTable", table.In(), cuda.Value(int64(0)), cuda.Indirect(row.In())), cuda.ErrReadOnly)
		assert.NoError(r, outcome("rowSum", table.In(), cuda.Value(int32(100)), fresh().InOut(), cuda.Indirect(row.In())))
		assert.ErrorContains(r, outcome("rowSum", table.In(), cuda.Value(int32(101)), fresh().InOut(), cuda.Indirect(row.In())), `element 100 of buffer "row"`)
		if err := outcome("inTable", table.In(), cuda.Value(int64(0))); r.level == cuda.GuardFull {
			assert.ErrorIs(r, err, cuda.ErrUnnamed)
			assert.ErrorContains(r, err, "pass that with Indirect")
			assert.ErrorIs(r, outcome("inStruct", cuda.Value(view{1, 1 << 40}), cuda.Value(int64(0))), cuda.ErrUnnamed)
		} else {
			assert.NoError(r, err)
		}
		assert.ErrorContains(r, outcome("inTable", table.In(), cuda.Value(int64(1<<30)), cuda.Indirect(row.InOut())), `element 1073741824 of buffer "row"`)

		pinned := must(cuda.AllocPinned[int32](r.ctx, r.dev, 3))(r.rig)
		assert.NoError(r, outcome("store", cuda.Value(pinned.Addr()), table.In(), cuda.Value(int64(2))))
		assert.ErrorContains(r, outcome("store", pinned.InOut(), table.In(), cuda.Value(int64(3))), "the pinned memory in argument 1")
	})
}

func TestAnotherLibrarysMemoryIsLetThrough(t *testing.T) {
	guarded(t, func(r guardRig) {
		var theirs driver.Ptr
		r.raw(func() {
			var result driver.Result
			theirs, result = r.base.MemAlloc(16)
			r.ok(result)
		})
		defer r.raw(func() { r.ok(r.base.MemFree(theirs)) })
		row := cuda.Upload(r.s, make([]int32, 100), cuda.Label("row"))
		rows := cuda.Value([4]uintptr{row.Addr(), 0, uintptr(theirs)})
		r.s.Launch(r.kernel("store"), one, cuda.Value(uintptr(theirs)), row.In(), cuda.Value(int64(3)))
		r.s.Launch(r.kernel("inArray"), one, rows, cuda.Value(int32(2)), cuda.Value(int64(3)))
		r.s.Launch(r.kernel("inArray"), one, rows, cuda.Value(int32(0)), cuda.Value(int64(99)))
		r.sync(r.s)
		r.s.Launch(r.kernel("inArray"), one, rows, cuda.Value(int32(0)), cuda.Value(int64(100)))
		assert.ErrorContains(r, r.s.Sync(r.ctx), `buffer "row"`)
	})
}

func TestWorkBehindAFailureMeetsWildValues(t *testing.T) {
	guarded(t, func(r guardRig) {
		index, a, other := cuda.Upload(r.s, []int32{0, 1 << 30}), r.arena(r.s), r.arena(r.s)
		release := r.hold(r.s)
		// The first launch should have put a small number in place of the wild one.
		r.s.Launch(r.kernel("store"), one, index.InOut(), a.in.In(), cuda.Value(int64(2)))
		r.s.Launch(r.kernel("gather"), one, a.p.InOut(), index.In(), cuda.Value(int64(1)))
		other.launch(r.s, r.kernel("store"), one, 5)
		release()
		first := as[*cuda.GuardError](r, r.s.Sync(r.ctx))
		assert.Equal(r, plantedLine("store"), first.Line)
		require.NoError(r, r.dev.Err())
		is[*cuda.MarkedError](r, tryDownload(r.rig, r.s, a.p))
		assert.EqualValues(r, 7, download(r.rig, r.s, other.p)[5])
	})
}

func TestAGraphNamesThePieceThatTheGuardFailed(t *testing.T) {
	guarded(t, func(r guardRig) {
		a, b, index := r.arena(r.s), r.arena(r.s), cuda.Upload(r.s, []int32{0, 1})
		var at string
		g := must(r.dev.Capture(r.ctx, func(s *cuda.Stream) error {
			a.launch(s, r.kernel("store"), one, 0)
			s.Launch(r.kernel("gather"), one, a.p.InOut(), index.In(), cuda.Value(int64(1)))
			at = line(-1)
			s.Launch(r.kernel("gather"), one, b.p.InOut(), index.In(), cuda.Value(int64(1)))
			return nil
		}))(r.rig)
		for _, bad := range []bool{false, true, false} {
			require.NoError(r, errors.Join(a.p.ClearMark(), b.p.ClearMark()))
			index.Fill(r.s, map[bool]int32{true: 1 << 30}[bad])
			if r.s.Replay(g); !bad {
				r.sync(r.s)
				continue
			}
			e := as[*cuda.GuardError](r, r.s.Sync(r.ctx))
			assert.Equal(r, []any{at, uint64(2), 1, plantedLine("gather")}, []any{e.Piece.Site, e.Piece.Launch, e.Later, e.Line})
		}
	})
}

func TestOneWildPointerAmongBusyStreams(t *testing.T) {
	guarded(t, func(r guardRig) {
		const streams = 32
		rounds, k := map[bool]int{true: 200, false: 2}[r.sim == nil], r.kernel("column")
		all := make([]*cuda.Stream, streams)
		for i := range all {
			all[i] = r.stream(cuda.Label(fmt.Sprint("request ", i)))
		}
		for range rounds {
			guilty, wg := rand.IntN(streams), new(sync.WaitGroup)
			for i, s := range all {
				a := r.arena(s)
				wg.Go(func() {
					for turn := range 8 {
						a.launch(s, k, one, map[bool]int64{true: 1 << 26, false: 4}[i == guilty && turn == 3])
					}
					sum := make([]int32, 64)
					if err, e := s.Sync(r.ctx), new(cuda.WorkError); i != guilty {
						assert.NoError(r, errors.Join(err, a.p.Download(r.ctx, s, sum)))
						assert.EqualValues(r, 480, sum[0])
					} else if assert.ErrorAs(r, err, &e) {
						assert.ErrorIs(r, e, cuda.ErrOutOfBounds)
						assert.Equal(r, []any{fmt.Sprint("request ", i), uint64(4)}, []any{e.Work.Stream, (e.Work.Launch-1)%8 + 1})
					}
					assert.NoError(r, a.all.Close())
				})
			}
			wg.Wait()
		}
		r.Logf("%d rounds", rounds)
	})
}

func TestAThreadThatCannotLeaveTraps(t *testing.T) {
	for _, c := range []plantedBug{
		{"counted", blocksOf(1, 32, 0), 32, 33, "block 0, thread 31 read", 0},
		{"locked", one, 63, 64, "block 0, thread 0 failed an assert", 0},
	} {
		t.Run(c.kernel, func(t *testing.T) {
			guarded(t, func(r guardRig) { r.traps(c, "guarded.cu", samples.GuardedSource) })
		})
	}
}

// traps runs a kernel of the rig's module, and then its bug, which must poison the device.
func (r guardRig) traps(c plantedBug, file, source string) {
	r.arena(r.s).launch(r.s, r.kernel(c.kernel), c.grid, c.good)
	r.sync(r.s)
	r.arena(r.s).launch(r.s, r.kernel(c.kernel), c.grid, c.bad)
	p := as[*cuda.PoisonedError](r, r.s.Sync(r.ctx))
	assert.True(r, p.Exact)
	assert.ErrorContains(r, p, fmt.Sprintf("%s:%d, %s", file, lineIn(source, c.kernel), c.text))
	assert.NotContains(r, p.Error(), "as does grid.sync()")
	assert.Equal(r, r.level != cuda.GuardFull, strings.Contains(p.Error(), "GPUSINK_GUARD=full"))
}

// countedLoop reads in[scale*i+offset] for i from start by step, while i compares so with bound.
const countedLoop = `.version 7.0
.target sm_80
.address_size 64
.visible .entry k(.param .u64 in, .param .u32 start, .param .u32 step, .param .u32 bound, .param .u32 scale, .param .u32 offset) {
	.reg .b64 a, b; .reg .b32 i, s, n, x, y, at, v; .reg .pred p;
	ld.param.u64 b, [in]; cvta.to.global.u64 b, b;
	ld.param.u32 i, [start]; ld.param.u32 s, [step]; ld.param.u32 n, [bound]; ld.param.u32 x, [scale]; ld.param.u32 y, [offset];
turn:
	mad.lo.s32 at, i, x, y; mad.wide.s32 a, at, 4, b; ld.global.u32 v, [a]; add.s32 i, i, s;
	setp.%s.s32 p, i, n; @p bra turn;
	ret;
}`

func TestChecksMadeBeforeALoopAgreeWithEachAccess(t *testing.T) {
	r, random := interpreted(t, cuda.Guard(cuda.GuardFull)), rand.New(rand.NewPCG(1, 2))
	in := cuda.Upload(r.s, make([]int32, 64))
	for name, stays := range map[string]func(i, n int32) bool{
		"lt": func(i, n int32) bool { return i < n }, "le": func(i, n int32) bool { return i <= n }, "ne": func(i, n int32) bool { return i != n },
		"gt": func(i, n int32) bool { return i > n }, "ge": func(i, n int32) bool { return i >= n },
	} {
		k := must(must(r.dev.LoadModule(r.ctx, fmt.Appendf(nil, countedLoop, name)))(r).Kernel("k"))(r)
		for range 200 {
			// The counter starts near a place where it wraps round, and the index ends near an end of the buffer.
			start := []int32{0, math.MaxInt32, math.MinInt32}[random.IntN(3)] + random.Int32N(41) - 20
			step, turns := random.Int32N(7)-3, random.Int32N(12)
			scale := []int32{-2, -1, 1, 2, 1 << 30, math.MinInt32}[random.IntN(6)]
			bound := start + turns*step + random.Int32N(3) - 1
			offset := []int32{0, 63}[random.IntN(2)] + random.Int32N(5) - 2 - scale*(start+turns*step)
			i, bad := start, false
			for n := 0; n == 0 || !bad && n < 100 && stays(i, bound); n, i = n+1, i+step {
				bad = uint32(i*scale+offset) >= 64
			}
			if !bad && stays(i, bound) { // The loop has no end in sight.
				continue
			}
			r.s.Launch(k, one, in.In(), cuda.Value(start), cuda.Value(step), cuda.Value(bound), cuda.Value(scale), cuda.Value(offset))
			err := r.s.Sync(r.ctx)
			require.NoError(t, r.dev.Err())
			require.Equal(t, bad, err != nil, "%s %d %d %d %d %d: %v", name, start, step, bound, scale, offset, err)
		}
	}
}
