package cuda_test

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

// exactTrials is how often each kind of fault is tried on hardware, for each number of streams. It is
// no flag, since each trial's own process must see it too.
func exactTrials() int {
	n, _ := strconv.Atoi(os.Getenv("GPUSINK_EXACT_TRIALS"))
	return max(n, 1)
}

var exact = cuda.ExactBlame(cuda.ExactOptions{})

// noContextYet is simulated for a process that has not used CUDA.
func noContextYet(t *testing.T, config testgpu.Config, options ...cuda.DeviceOption) *rig {
	return unopened(t, config).open(options)
}

func unopened(t *testing.T, config testgpu.Config) *rig {
	if runtime.GOOS != "linux" {
		t.Skip("exact blame works only on Linux")
	}
	sim := testgpu.New(config)
	kernels.Register(sim)
	t.Cleanup(sim.Close)
	return &rig{T: t, sim: sim, base: sim}
}

func firstOnGPU(t *testing.T, test func(*rig), env []string, options ...cuda.DeviceOption) {
	plantsFault(t)
	isolate.Run(t, func() { test((&rig{T: t, base: hardware.Driver(t)}).open(options)) }, env...)
}

func withExactBlame(t *testing.T, test func(*rig), options ...cuda.DeviceOption) {
	options = append([]cuda.DeviceOption{exact}, options...)
	on := func(r *rig) {
		require.NoError(r, r.dev.Exact())
		test(r)
	}
	t.Run("simulated", func(t *testing.T) { on(noContextYet(t, testgpu.Config{}, options...)) })
	t.Run("gpu", func(t *testing.T) { firstOnGPU(t, on, nil, options...) })
}

// stepper launches a kernel that counts its launches, and faults in one of them.
type stepper struct {
	*rig
	k     *cuda.Kernel
	fault kernels.Fault
}

func (r *rig) stepper(fault kernels.Fault) stepper {
	return stepper{r, must(must(r.dev.LoadModule(r.ctx, kernels.StepPTX))(r).Kernel("step"))(r), fault}
}

func counter(s *cuda.Stream) *cuda.Buffer[int32] {
	return cuda.Upload(s, make([]int32, 3), cuda.Label("count"))
}

// step faults if count is at, and gives its line.
func (st stepper) step(s *cuda.Stream, count *cuda.Buffer[int32], at int) string {
	s.Launch(st.k, cuda.Grid1D(128, 128), count.InOut(), cuda.Value(int32(at)), cuda.Value(st.fault.How))
	return line(-1)
}

// askers are all the ways to hear that the work which wrote b is good.
var askers = []func(r *rig, s *cuda.Stream, b *cuda.Buffer[int32]) error{
	func(r *rig, s *cuda.Stream, _ *cuda.Buffer[int32]) error { return s.Sync(r.ctx) },
	tryDownload[int32],
	func(r *rig, s *cuda.Stream, _ *cuda.Buffer[int32]) error { return s.RecordEvent().Wait(r.ctx) },
	func(r *rig, s *cuda.Stream, _ *cuda.Buffer[int32]) error {
		told := make(chan error, 1)
		s.Callback(func(_ context.Context, status error) error { told <- status; return nil })
		select {
		case err := <-told:
			return err
		case <-r.ctx.Done():
			return r.ctx.Err()
		}
	},
	func(r *rig, s *cuda.Stream, b *cuda.Buffer[int32]) error {
		copied := cuda.AllocOn[int32](r.s, b.Len())
		cuda.Copy(r.s, copied, b)
		return tryDownload(r, r.s, copied)
	},
	func(r *rig, s *cuda.Stream, b *cuda.Buffer[int32]) error {
		p, err := cuda.AllocPinned[int32](r.ctx, r.dev, b.Len())
		cuda.Copy(s, p, b)
		return cmp.Or(err, p.Access(r.ctx, func([]int32) error { return nil }))
	},
	func(r *rig, s *cuda.Stream, _ *cuda.Buffer[int32]) error {
		for {
			if idle, err := s.Poll(); idle || err != nil || r.ctx.Err() != nil {
				return err
			}
		}
	},
}

// faultAmong has one launch fault among busy streams that all run one kernel from one line. It
// checks that nothing behind it reads clean, and gives the error and the start of the right answer.
func (st stepper) faultAmong(width int, seed uint64) (dead *cuda.PoisonedError, guilty string) {
	const launches = 60
	random, r := rand.New(rand.NewPCG(seed, 17)), st.rig
	streams, counts := make([]*cuda.Stream, width), make([]*cuda.Buffer[int32], width)
	for i := range streams {
		streams[i] = r.stream(cuda.Label(fmt.Sprint("request ", i)))
		counts[i] = counter(streams[i])
	}
	require.NoError(r, r.dev.Sync(r.ctx))
	which, at := random.IntN(width), random.IntN(launches)
	last := []int{at, launches - 1}[random.IntN(2)] // In half of the trials nothing follows the fault.
	var site string
	for n := range launches {
		for i, s := range streams {
			if i != which {
				st.step(s, counts[i], -1)
			} else if n <= last {
				site = st.step(s, counts[i], at)
			}
		}
	}
	asked := int(seed) % len(askers)
	told := askers[asked](r, streams[which], counts[which])
	require.NoError(r, r.ctx.Err(), "asker %d hung", asked)
	require.Error(r, told, "FALSE SUCCESS from asker %d", asked)
	dead = as[*cuda.PoisonedError](r, r.dev.Sync(r.ctx))
	require.NoError(r, r.ctx.Err(), "the device's Sync hung")
	return dead, fmt.Sprintf(`kernel "step", launch %d on stream "request %d", from %s`, at+1, which, site)
}

func suspects(dead *cuda.PoisonedError) (list []string) {
	for _, e := range dead.Suspects {
		list = append(list, e.String())
	}
	return list
}

func TestExactBlameNamesTheGuiltyLaunchAndNothingReadsClean(t *testing.T) {
	seed := uint64(0)
	for _, fault := range []kernels.Fault{kernels.BadLoad, kernels.Misaligned, kernels.Assert, kernels.Trap, kernels.LastStore} {
		trial := func(r *rig, width int, seed uint64) {
			require.NoError(r, r.dev.Exact())
			dead, guilty := r.stepper(fault).faultAmong(width, seed)
			r.Log(dead)
			assert.ErrorIs(r, dead, code(fault.Code))
			assert.LessOrEqual(r, strings.Count(dead.Error(), "\n"), 19)
			require.Contains(r, suspects(dead), guilty, "WRONG LAUNCH")
			place := as[*cuda.DumpError](r, dead)
			assert.Equal(r, "step", place.Kernel)
			if r.sim == nil {
				assert.Equal(r, fmt.Sprint("step.cu:", fault.Line), fmt.Sprint(filepath.Base(place.File), ":", place.Line))
			}
			if fault != kernels.LastStore {
				require.True(r, dead.Exact, "NOT ALONE")
				assert.ErrorContains(r, dead, "\n  "+guilty+"\n  at ")
				assert.Regexp(r, fmt.Sprintf(`\n  arguments: buffer "count" \(12 bytes\), \d+, %d\n`, fault.How), dead)
			}
		}
		for _, width := range []int{1, 8, 32} {
			for n := range max(exactTrials(), 2) {
				seed++
				name, seed := fmt.Sprintf("%s/%d streams/%d", fault.Name, width, n), 1000*seed+uint64(n+width)
				if n < 2 {
					t.Run(name+"/simulated", func(t *testing.T) { trial(noContextYet(t, testgpu.Config{}, exact), width, seed) })
				}
				if n < exactTrials() {
					t.Run(name+"/gpu", func(t *testing.T) {
						firstOnGPU(t, func(r *rig) { trial(r, width, seed) }, []string{"GPUSINK_BLAME=exact"})
					})
				}
			}
		}
	}
}

// This shows that the tests above can fail.
func TestTheDriverReportsSuccessBehindADump(t *testing.T) {
	withExactBlame(t, func(r *rig) {
		st, count := r.stepper(kernels.BadLoad), counter(r.s)
		if r.sim != nil {
			defer r.sim.HoldReport(0)()
		}
		st.step(r.s, count, 0)
		r.s.Run("a wait of its own", func(n cuda.Native) error {
			result := driver.NotReady
			for result == driver.NotReady {
				result = r.base.StreamQuery(driver.Stream(n.Stream))
			}
			if r.Log("the driver's own query gave", result); r.sim != nil {
				assert.Equal(r, driver.Success, result)
			}
			return nil
		})
		assert.Error(r, r.s.Sync(soon(r)))
	})
}

func TestEveryWayOfAskingSeesThroughAFalseSuccess(t *testing.T) {
	own := func(t *testing.T) testgpu.Config { return ownDumps(filepath.Join(t.TempDir(), "core[1]")) }
	for _, fault := range []kernels.Fault{kernels.BadLoad, kernels.LastStore} {
		for seed := range uint64(2 * len(askers)) {
			for name, open := range map[string]func(*testing.T) *rig{
				"exact":             func(t *testing.T) *rig { return noContextYet(t, testgpu.Config{}, exact) },
				"own dumps":         func(t *testing.T) *rig { return noContextYet(t, own(t)) },
				"own dumps noblame": func(t *testing.T) *rig { return noContextYet(t, own(t), cuda.NoBlame()) },
			} {
				t.Run(fmt.Sprint(fault.Name, "/", name, "/", seed), func(t *testing.T) {
					dead, guilty := open(t).stepper(fault).faultAmong(2, seed)
					assert.Equal(t, !strings.Contains(name, "noblame"), slices.Contains(suspects(dead), guilty))
				})
			}
		}
	}
}

func TestAUsersOwnDumpsGiveNoCleanResult(t *testing.T) {
	for seed, fault := range []kernels.Fault{kernels.BadLoad, kernels.Assert, kernels.LastStore} {
		for n := range min(exactTrials(), 7) {
			t.Run(fmt.Sprint(fault.Name, "/", n), func(t *testing.T) {
				firstOnGPU(t, func(r *rig) {
					assert.ErrorContains(r, r.dev.Exact(), "settings of its own")
					dead, guilty := r.stepper(fault).faultAmong(1, uint64(seed+n))
					assert.Contains(r, suspects(dead), guilty)
					assert.ErrorContains(r, dead, "exact blame is not on: this process has core dump settings of its own")
				}, ownDumpSettings(t), exact)
			})
		}
	}
}

func TestATimeoutUnderExactBlameGivesAllThatMayBeRunning(t *testing.T) {
	withExactBlame(t, func(r *rig) {
		var release func()
		g := must(r.dev.Capture(r.ctx, func(s *cuda.Stream) error { release = r.holdKeeping(s); return nil }, cuda.Label("step")))(r)
		r.s.Launch(r.kernel("noop"), one)
		r.s.Replay(g)
		// The first launch has a marker of its own only if a poll came between the two.
		r.until("a timeout names the graph and its piece", func() bool {
			text := as[*cuda.TimeoutError](r, r.s.Sync(soon(r))).Error()
			return strings.Contains(text, `graph "step", launch 2`) && strings.Contains(text, `: kernel "gate", launch 1`)
		})
		assert.Contains(r, r.dev.Stats().Oldest, `graph "step", launch 2`)
		release()
		r.sync(r.s)
	})
}

func TestExactBlameInsideAGraph(t *testing.T) {
	withExactBlame(t, func(r *rig) {
		st, count, other := r.stepper(kernels.BadLoad), counter(r.s), counter(r.s)
		g := r.capture(func(s *cuda.Stream) {
			for n := 1; n <= 40; n++ {
				st.step(s, map[bool]*cuda.Buffer[int32]{true: count, false: other}[n == 23], map[bool]int{true: 5, false: -1}[n == 23])
			}
		})
		for range 10 {
			r.s.Replay(g)
		}
		dead := as[*cuda.PoisonedError](r, r.s.Sync(r.ctx))
		require.True(r, dead.Exact, dead)
		assert.Regexp(r, `\n  graph "step", launch 6 on stream "main".*\n    inside it: kernel "step", launch 23, from .*\n  at `, dead)
	})
}

func TestExactBlameNamesTheKernelOfForeignWork(t *testing.T) {
	withExactBlame(t, func(r *rig) {
		st, count, busy := r.stepper(kernels.BadLoad), counter(r.s), r.stream()
		innocent := counter(busy)
		require.NoError(r, r.dev.Sync(r.ctx))
		for range 50 {
			st.step(busy, innocent, -1)
		}
		r.s.Run("their graph", func(n cuda.Native) error {
			s := driver.Stream(n.Stream)
			params := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(count.Addr())), 0)
			r.ok(r.base.StreamBeginCapture(s, driver.CaptureThreadLocal))
			r.ok(r.base.LaunchKernel(&driver.Launch{Function: driver.Function(st.k.Raw()), Grid: [3]uint32{1, 1, 1}, Block: [3]uint32{64, 1, 1}, Stream: s, Params: params}))
			graph, result := r.base.StreamEndCapture(s)
			r.ok(result)
			exec, result := r.base.GraphInstantiate(graph)
			r.ok(result)
			r.ok(r.base.GraphLaunch(exec, s))
			return nil
		}, count.InOut())
		dead := as[*cuda.PoisonedError](r, r.dev.Sync(r.ctx))
		assert.False(r, dead.Exact)
		assert.Regexp(r, `most likely call "their graph"(?s:.*)the fault is in kernel "step", at .*\n  1 block of 64 threads`, dead)
		assert.Len(r, dead.Suspects, 1)
	})
}

func TestASecondLibraryGetsTheExactAnswerToo(t *testing.T) {
	withExactBlame(t, func(r *rig) {
		second := r.device(0)
		assert.NoError(r, second.Exact())
		_, guilty := r.stepper(kernels.Assert).faultAmong(2, 0)
		dead := as[*cuda.PoisonedError](r, second.Sync(r.ctx))
		assert.Equal(r, []string{guilty}, suspects(dead))
		assert.ErrorIs(r, dead, code(driver.Assert))
	})
}

func TestAnotherGPUGoesOnAfterADump(t *testing.T) {
	r := noContextYet(t, testgpu.Config{Devices: 3}, exact)
	sameBus, sameSlot := must(r.device(1).NewStream())(r), must(r.device(2).NewStream())(r)
	dead, _ := r.stepper(kernels.BadLoad).faultAmong(1, 0)
	assert.True(t, dead.Exact)
	for _, s := range []*cuda.Stream{sameBus, sameSlot} {
		assert.Equal(t, ramp(4), download(r, s, cuda.Upload(s, ramp(4))))
	}
}

func TestADumpIsKeptOnlyIfAskedAndValuesCanBeHidden(t *testing.T) {
	dir := t.TempDir()
	withExactBlame(t, func(r *rig) {
		dead, _ := r.stepper(kernels.Misaligned).faultAmong(1, 0)
		assert.ErrorContains(r, dead, `arguments: buffer "count" (12 bytes), 4 bytes, 4 bytes`)
		kept := must(os.Open(as[*cuda.DumpError](r, dead).Kept))(r)
		defer func() { assert.NoError(r, kept.Close()) }()
		info := must(kept.Stat())(r)
		assert.Equal(r, dir, filepath.Dir(kept.Name()))
		assert.Equal(r, os.FileMode(0o600), info.Mode().Perm())
		assert.Equal(r, "step", must(coredump.Read(kept, info.Size()))(r).Faults[0].Kernel)
	}, cuda.ExactBlame(cuda.ExactOptions{KeepIn: dir, HideValues: true}))

	sim := testgpu.New(testgpu.Config{})
	missing := cuda.ExactBlame(cuda.ExactOptions{KeepIn: filepath.Join(dir, "missing")})
	assert.ErrorContains(t, second(cuda.Open(0, using(sim), missing)), "which is not a directory")
	t.Setenv("GPUSINK_ARGUMENTS", "no")
	assert.ErrorContains(t, second(cuda.Open(0, using(sim), exact)), "want show or hide")
}

func TestWhereExactBlameCannotWorkTheErrorSaysWhy(t *testing.T) {
	for want, open := range map[string]func(*testing.T) *rig{
		"run with GPUSINK_BLAME=exact": func(t *testing.T) *rig { return noContextYet(t, testgpu.Config{}) },
		"a CUDA context existed":       func(t *testing.T) *rig { return simulated(t, testgpu.Config{}, exact) },
		"CUDA 12.5 or later":           func(t *testing.T) *rig { return noContextYet(t, testgpu.Config{Version: 12020}, exact) },
		"settings of its own": func(t *testing.T) *rig {
			return noContextYet(t, testgpu.Config{Dumps: driver.DumpSettings{On: true}}, exact)
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := open(t)
			require.Error(t, r.dev.Exact())
			dead, guilty := r.stepper(kernels.BadLoad).faultAmong(2, 0)
			assert.Contains(t, suspects(dead), guilty)
			assert.ErrorContains(t, dead, want)
		})
	}
	t.Run("gpu", func(t *testing.T) {
		assert.ErrorContains(t, onGPU(t, exact).dev.Exact(), "a CUDA context existed")
	})
}

func TestBlameWhileTheProcessIsStopped(t *testing.T) {
	for _, mode := range []string{"on", "exact"} {
		t.Run(mode, func(t *testing.T) {
			firstOnGPU(t, func(r *rig) {
				st, count := r.stepper(kernels.BadLoad), counter(r.s)
				r.sync(r.s)
				r.s.Launch(r.kernel("spin"), one, cuda.Value(300*time.Millisecond))
				for range 10 {
					st.step(r.s, count, 6)
				}
				require.NoError(r, exec.CommandContext(r.ctx, "sh", "-c", "kill -STOP $PPID; sleep 2; kill -CONT $PPID").Run())
				dead := as[*cuda.PoisonedError](r, r.s.Sync(r.ctx))
				r.Log(dead)
				if assert.Equal(r, mode == "exact", dead.Exact); dead.Likely {
					assert.EqualValues(r, 8, dead.Suspects[0].Launch)
				}
			}, []string{"GPUSINK_BLAME=" + mode})
		})
	}
}

// untilFalseSuccess waits as another library would, until the dump is over and the GPU has gone on.
func (r *rig) untilFalseSuccess(s *cuda.Stream) {
	s.Run("a wait of its own", func(n cuda.Native) error {
		r.until("the GPU goes on", func() bool { return r.base.StreamQuery(driver.Stream(n.Stream)) == driver.Success })
		return nil
	})
}

func TestWorkThatIsQueuedAfterTheDumpIsNoSuspect(t *testing.T) {
	r := noContextYet(t, testgpu.Config{}, exact)
	st, count, idle := r.stepper(kernels.BadLoad), counter(r.s), r.stream()
	report := r.sim.HoldReport(0)
	site := st.step(r.s, count, 0)
	r.untilFalseSuccess(r.s)
	st.step(idle, count, 0)
	report()
	assert.Equal(t, []string{`kernel "step", launch 1 on stream "main", from ` + site}, suspects(as[*cuda.PoisonedError](r, r.dev.Sync(r.ctx))))
}

func TestAReplayThatWaitsForAnotherIsNoSuspect(t *testing.T) {
	withExactBlame(t, func(r *rig) {
		st, count, other := r.stepper(kernels.BadLoad), counter(r.s), r.stream()
		g := r.capture(func(s *cuda.Stream) { st.step(s, count, 0) })
		release := r.hold(r.s)
		r.s.Replay(g)
		other.Replay(g)
		release()
		dead := as[*cuda.PoisonedError](r, r.dev.Sync(r.ctx))
		assert.True(r, dead.Exact, dead)
		assert.Equal(r, "main", dead.Suspects[0].Stream)
	})
}

func TestAnEventThatWasNotRecordedClearsNoLaterLaunch(t *testing.T) {
	r := noContextYet(t, testgpu.Config{}, exact)
	st, count := r.stepper(kernels.BadLoad), counter(r.s)
	release := r.hold(r.s)
	r.s.Run("unfollowed", func(cuda.Native) error { r.failNext(testgpu.OpEventRecord); return nil })
	site := st.step(r.s, count, 0)
	release()
	assert.Contains(t, suspects(as[*cuda.PoisonedError](r, r.dev.Sync(r.ctx))), `kernel "step", launch 3 on stream "main", from `+site)
}

func TestAKernelsNameAloneDoesNotConvictBesideWorkThatIsNotKnown(t *testing.T) {
	theirs := func(r *rig, s *cuda.Stream, k *cuda.Kernel) {
		s.Run("library", func(n cuda.Native) error {
			one := [3]uint32{1, 1, 1}
			r.ok(r.base.LaunchKernel(&driver.Launch{Function: driver.Function(k.Raw()), Grid: one, Block: one, Stream: driver.Stream(n.Stream), Params: make([]byte, 16)}))
			return nil
		})
	}
	for name, guilty := range map[string]func(*rig, *cuda.Kernel) func(){
		"a device that has blame off": func(r *rig, _ *cuda.Kernel) func() {
			peer := r.device(0, cuda.NoBlame())
			s, k := must(peer.NewStream())(r), must(must(peer.LoadModule(r.ctx, kernels.StepPTX))(r).Kernel("step"))(r)
			return func() { s.Launch(k, one, cuda.Value(uint64(0)), cuda.Value(int32(0)), cuda.Value(int32(0))) }
		},
		"a Run": func(r *rig, k *cuda.Kernel) func() { return func() { theirs(r, r.stream(), k) } },
		"a Run in a graph": func(r *rig, k *cuda.Kernel) func() {
			g := r.capture(func(s *cuda.Stream) { theirs(r, s, k) })
			return func() { r.stream().Replay(g) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := noContextYet(t, testgpu.Config{}, exact)
			r.sim.Register("step", func(c *testgpu.Call) {
				if testgpu.Arg[int32](c, 1) < 0 {
					<-c.Done()
					return
				}
				c.LastAct()
				c.Fail(driver.IllegalAddress)
			})
			st := r.stepper(kernels.LastStore)
			fault, count := guilty(r, st.k), counter(r.s)
			r.sync(r.s)
			st.step(r.s, count, -1)
			fault()
			dead := as[*cuda.PoisonedError](r, r.dev.Sync(r.ctx))
			assert.False(t, dead.Likely, dead)
			assert.ErrorContains(t, dead, `the fault is in kernel "step"`)
			assert.Len(t, dead.Suspects, map[bool]int{true: 1, false: 2}[strings.Contains(name, "blame off")])
		})
	}
}

func TestAGraphThatWentOnAfterADumpNamesNoWrongPieces(t *testing.T) {
	r := noContextYet(t, ownDumps(filepath.Join(t.TempDir(), "core")))
	g := r.capture(func(s *cuda.Stream) {
		for n := 1; n <= 40; n++ {
			if n == 23 {
				r.fault(s)
			} else {
				s.Launch(r.kernel("noop"), one)
			}
		}
	})
	report := r.sim.HoldReport(0)
	r.s.Replay(g)
	r.untilFalseSuccess(r.s)
	report()
	replay := as[*cuda.PoisonedError](r, r.s.Sync(r.ctx)).Suspects[0]
	assert.Equal(t, "graph", replay.Op)
	assert.Empty(t, replay.Pieces)
}

func TestExactBlameWhileOtherGoroutinesQueueWorkAndShutDown(t *testing.T) {
	for round := range 6 {
		r := noContextYet(t, testgpu.Config{}, exact)
		e, st, count := r.embedder(), r.stepper(kernels.BadLoad), counter(r.s)
		ids, out, noop := e.ids(r.s, 0), outputs(r.s), r.kernel("noop")
		g := r.capture(func(s *cuda.Stream) { e.embed(s, e.plain, ids, out.Out()) })
		var others sync.WaitGroup
		for _, work := range []func(*cuda.Stream){
			func(s *cuda.Stream) { s.Launch(noop, one) },
			func(s *cuda.Stream) { s.Replay(g) },
			func(s *cuda.Stream) { e.embed(s, e.plain, ids, out.Out()) },
			func(s *cuda.Stream) { s.Run("library", func(cuda.Native) error { return nil }) },
			func(s *cuda.Stream) {
				if g, err := r.tryCapture(func(s *cuda.Stream) { e.embed(s, e.plain, ids, outputs(s).Out()) }); err == nil {
					s.Replay(g)
					_ = g.Close()
				}
			},
		} {
			s := r.stream()
			others.Go(func() {
				for _, err := s.Poll(); err == nil && r.ctx.Err() == nil; _, err = s.Poll() {
					work(s)
					time.Sleep(time.Millisecond) // This only spares the processor.
				}
			})
		}
		site := ""
		for range 50 {
			site = st.step(r.s, count, 49+round%2)
		}
		err := r.dev.Shutdown(r.ctx)
		others.Wait()
		require.NoError(t, r.ctx.Err())
		if r.dirty = true; round%2 == 0 {
			assert.Equal(t, []string{`kernel "step", launch 50 on stream "main", from ` + site}, suspects(as[*cuda.PoisonedError](r, err)))
		} else {
			assert.Empty(t, r.sim.Violations())
			assert.Equal(t, testgpu.Usage{}, r.sim.Live())
		}
	}
}

func TestALaunchThatTookTheGuiltyWarpsSlotIsOnlyLikely(t *testing.T) {
	r := noContextYet(t, testgpu.Config{}, exact)
	other := r.stream(cuda.Label("other"))
	count, running := counter(r.s), make(chan struct{})
	r.sim.Register("step", func(c *testgpu.Call) {
		if testgpu.Arg[int32](c, 1) < 0 {
			close(running)
			<-c.Done()
			return
		}
		params := binary.LittleEndian.AppendUint64(nil, uint64(count.Addr()))
		c.Succeeded(binary.LittleEndian.AppendUint32(append(params, 0xff, 0xff, 0xff, 0xff), uint32(kernels.LastStore.How)))
		c.Fail(driver.IllegalAddress)
	})
	st, guilty := r.stepper(kernels.LastStore), counter(other)
	require.NoError(t, r.dev.Sync(r.ctx))
	site := st.step(r.s, count, -1)
	<-running
	st.step(other, guilty, 0)
	dead := as[*cuda.PoisonedError](r, r.dev.Sync(r.ctx))
	assert.False(t, dead.Exact)
	assert.True(t, dead.Likely)
	assert.Equal(t, []string{
		`kernel "step", launch 1 on stream "main", from ` + site, `kernel "step", launch 1 on stream "other", from ` + site,
	}, suspects(dead))
	assert.ErrorContains(t, dead, "probably block 0")
}

func TestADeadContextIsKeptAfterAUsersOwnDump(t *testing.T) {
	r := noContextYet(t, ownDumps(filepath.Join(t.TempDir(), "core")))
	dead, _ := r.stepper(kernels.BadLoad).faultAmong(1, 0)
	r.failNext(testgpu.OpPrimaryCtxRelease)
	assert.NotContains(t, fmt.Sprint(r.dev.Shutdown(r.ctx)), "release the context", dead)
}

func TestAFaultOfOtherCodeClearsOurWork(t *testing.T) {
	r := noContextYet(t, testgpu.Config{}, exact)
	st, count, theirs, noop := r.stepper(kernels.BadLoad), counter(r.s), r.stream(), r.kernel("noop")
	var raw driver.Stream
	theirs.Run("lend", func(n cuda.Native) error { raw = driver.Stream(n.Stream); return nil })
	require.NoError(t, r.dev.Sync(r.ctx))
	params := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(count.Addr())), 0)
	require.NoError(t, r.dev.Do(func(cuda.Native) error {
		grid, block := [3]uint32{1, 1, 1}, [3]uint32{128, 1, 1}
		r.ok(r.base.LaunchKernel(&driver.Launch{Function: driver.Function(st.k.Raw()), Grid: grid, Block: block, Stream: raw, Params: params}))
		return nil
	}))
	r.until("the fault is found", func() bool { r.s.Launch(noop, one); return r.s.Sync(r.ctx) != nil })
	assert.ErrorContains(t, r.dev.Err(), "none of our work fits")
}

func ownDumps(file string) testgpu.Config {
	return testgpu.Config{Dumps: driver.DumpSettings{On: true, Resumes: true, File: file}}
}

func ownDumpSettings(t *testing.T) []string {
	return []string{
		"CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1", "CUDA_COREDUMP_GENERATION_FLAGS=skip_abort,skip_global_memory,skip_local_memory",
		"CUDA_COREDUMP_FILE=" + filepath.Join(t.TempDir(), "core.%h.%p.%t"),
	}
}

func withOwnDumps(t *testing.T, test func(*rig)) {
	t.Run("own dumps/simulated", func(t *testing.T) { test(noContextYet(t, ownDumps(filepath.Join(t.TempDir(), "core")))) })
	t.Run("own dumps/gpu", func(t *testing.T) { firstOnGPU(t, test, ownDumpSettings(t)) })
}

func TestAFatalCheckBehindTheFaultIsNotBlamed(t *testing.T) {
	// The faulting kernel would have overwritten the bad index.
	test := func(r *rig, inGraph bool) {
		e, st, count := r.embedder(), r.stepper(kernels.BadLoad), counter(r.s)
		ids, out := e.ids(r.s, 99999, 0), outputs(r.s)
		both := func(s *cuda.Stream) {
			s.Launch(st.k, cuda.Grid1D(128, 128), count.InOut(), cuda.Value(int32(0)), cuda.Value(st.fault.How), cuda.Indirect(ids.Out()))
			e.embed(s, e.trap, ids, out.Out())
		}
		if r.sync(r.s); inGraph {
			r.s.Replay(r.capture(both))
		} else {
			release := r.hold(r.s)
			both(r.s)
			release()
		}
		dead := as[*cuda.PoisonedError](r, r.s.Sync(r.ctx))
		assert.ErrorIs(r, dead, code(st.fault.Code))
		assert.Equal(r, r.dev.Exact() == nil, dead.Exact, dead)
		assert.Contains(r, dead.Error(), `kernel "step"`)
		assert.NotContains(r, dead.Error(), "check failed")
	}
	t.Run("launches", func(t *testing.T) { withExactBlame(t, func(r *rig) { test(r, false) }) })
	t.Run("a graph", func(t *testing.T) { withExactBlame(t, func(r *rig) { test(r, true) }) })
	withOwnDumps(t, func(r *rig) { test(r, false) })
}

func TestAFatalCheckIsNamedWithDumpsOn(t *testing.T) {
	test := func(r *rig) {
		e := r.embedder()
		e.embed(r.s, e.trap, e.ids(r.s, 99999, 0), outputs(r.s).Out())
		dead := as[*cuda.PoisonedError](r, r.s.Sync(r.ctx))
		assert.True(r, dead.Exact, dead)
		assert.Contains(r, as[*cuda.CheckError](r, dead).Message, "99999")
	}
	withExactBlame(t, test)
	withOwnDumps(t, test)
}

// readsNoFaultAsClean waits for faulted work while the driver still calls it a success.
func (r *rig) readsNoFaultAsClean() {
	st, count := r.stepper(kernels.BadLoad), counter(r.s)
	defer r.sim.HoldReport(0)()
	st.step(r.s, count, 0)
	r.untilFalseSuccess(r.s)
	assert.Error(r, count.Download(soon(r), r.s, make([]int32, 3)))
}

// slowToStart lets something else happen before the first context is made.
type slowToStart struct {
	driver.Driver
	meanwhile func()
}

func (s *slowToStart) PrimaryCtxRetain(d driver.Device) (driver.Context, driver.Result) {
	if meanwhile := s.meanwhile; meanwhile != nil {
		s.meanwhile = nil
		meanwhile()
	}
	return s.Driver.PrimaryCtxRetain(d)
}

func TestAnOpenThatOverlapsTheOneWithExactBlameIsGuarded(t *testing.T) {
	r := unopened(t, testgpu.Config{})
	r.base = &slowToStart{r.sim, func() { require.NoError(t, r.device(0, exact).Exact()) }}
	require.NoError(t, r.open(nil).dev.Exact())
	r.readsNoFaultAsClean()
}

// oneSlot has GPUs that differ only in their PCI domain.
type oneSlot struct{ driver.Driver }

func (d oneSlot) DeviceGetAttribute(h driver.Device, a driver.Attribute) (int, driver.Result) {
	if a == driver.PCIBus || a == driver.PCIDevice {
		return 0, driver.Success
	}
	return d.Driver.DeviceGetAttribute(h, a)
}

func TestGPUsThatADumpCannotTellApartKeepOrdinaryBlame(t *testing.T) {
	r := unopened(t, testgpu.Config{Devices: 2})
	r.base = oneSlot{r.sim}
	healthy := must(r.open([]cuda.DeviceOption{exact}).device(1).NewStream())(r)
	dead, _ := r.stepper(kernels.BadLoad).faultAmong(1, 0)
	assert.ErrorContains(t, dead, "a dump cannot tell devices 0 and 1 apart")
	assert.Equal(t, ramp(4), download(r, healthy, cuda.Upload(healthy, ramp(4))))
}

func TestOwnDumpsAreSeenAfterAChangeOfDirectory(t *testing.T) {
	t.Chdir(t.TempDir())
	r := noContextYet(t, ownDumps("gpu.core"))
	t.Chdir(t.TempDir())
	r.readsNoFaultAsClean()
}

func TestWorkThatADumpHoldsBackIsNotCalledLikely(t *testing.T) {
	file := filepath.Join(t.TempDir(), "core")
	require.NoError(t, os.WriteFile(file, []byte("an old dump"), 0o600))
	r := noContextYet(t, ownDumps(file))
	st, count := r.stepper(kernels.BadLoad), counter(r.s)
	r.sync(r.s)
	require.NoError(t, os.Remove(file))
	for range 10 {
		st.step(r.s, count, 6)
	}
	dead := as[*cuda.PoisonedError](r, r.s.Sync(r.ctx))
	assert.False(t, dead.Likely, dead)
	assert.NotContains(t, dead.Error(), "GPUSINK_BLAME=exact", "that cannot work here")
}

func TestARefusedLaunchDoesNotFitTheDump(t *testing.T) {
	r := noContextYet(t, testgpu.Config{}, exact)
	st, count, spare := r.stepper(kernels.LastStore), counter(r.s), counter(r.s)
	release := r.hold(r.s)
	r.failNext(testgpu.OpLaunchKernel)
	st.step(r.s, spare, -1)
	st.step(r.s, count, 0)
	release()
	dead := as[*cuda.PoisonedError](r, r.dev.Sync(r.ctx))
	assert.Len(t, dead.Suspects, 1, dead)
}
