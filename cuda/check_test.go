package cuda_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	layout "github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

const vocabulary, tokens = 1000, 512

// embedder looks tokens up in a table whose row i holds i+1.
type embedder struct {
	*rig
	mod         *cuda.Module
	plain, trap *cuda.Kernel
	table       *cuda.Buffer[float32]
}

func (r *rig) embedder() *embedder {
	mod := must(r.dev.LoadModule(r.ctx, kernels.ChecksPTX))(r)
	return &embedder{r, mod, must(mod.Kernel("embed"))(r), must(mod.Kernel("embed_fatal"))(r), cuda.Upload(r.s, ramp(vocabulary))}
}

// ids has token i at place i, but for a bad one at each of the given places.
func (e *embedder) ids(s *cuda.Stream, bad int32, places ...int) *cuda.Buffer[int32] {
	ids := make([]int32, tokens)
	for i := range ids {
		ids[i] = int32(i)
	}
	for _, place := range places {
		ids[place] = bad
	}
	return cuda.Upload(s, ids)
}

func (e *embedder) embed(s *cuda.Stream, k *cuda.Kernel, ids *cuda.Buffer[int32], out cuda.Arg) {
	s.With(cuda.CallerSkip(1)).Launch(k, cuda.Grid1D(tokens, 128),
		cuda.Check(), ids.In(), e.table.In(), cuda.Value(int32(vocabulary)), out, cuda.Value(int32(tokens)))
}

func outputs(s *cuda.Stream) *cuda.Buffer[float32] { return cuda.AllocOn[float32](s, tokens) }

func TestAFailedCheckFailsOneLaunchAndWhatWasComputedFromIt(t *testing.T) {
	inBothModes(t, func(r *rig) {
		e, other := r.embedder(), r.stream()
		good, bad := e.ids(r.s, 0), e.ids(r.s, 99999, 3*128+37)
		before, failed, derived, after := outputs(r.s), outputs(r.s), outputs(other), outputs(r.s)
		release := r.hold(r.s)
		e.embed(r.s, e.plain, good, before.Out())
		e.embed(r.s, e.plain, bad, failed.Out())
		launched := line(-1)
		r.scale(other, failed, derived, 2)
		e.embed(r.s, e.plain, good, after.Out())
		told := make(chan error, 1)
		r.s.Callback(func(_ context.Context, status error) error { told <- status; return nil })
		release()

		err := r.s.Sync(r.ctx)
		require.Len(r, as[*cuda.SyncError](r, err).Work, 1)
		assert.Equal(r, &cuda.CheckError{
			File: "checks.cu", Line: 17, Block: cuda.Dim{X: 3}, Thread: cuda.Dim{X: 37},
			Message: "token 99999 is outside a vocabulary of 1000", Values: []slog.Value{slog.IntValue(99999), slog.IntValue(vocabulary)},
		}, as[*cuda.CheckError](r, err))
		assert.ErrorContains(r, err, `kernel "embed", launch 3 on stream "main"`)
		assert.ErrorContains(r, err, ": check failed at checks.cu:17, block 3, thread 37: token 99999 is outside a vocabulary of 1000")
		assert.Contains(r, []string{launched, ""}, as[*cuda.WorkError](r, err).Work.Site)
		is[*cuda.CheckError](r, <-told)

		assert.Equal(r, ramp(tokens), download(r, r.s, before))
		assert.Equal(r, ramp(tokens), download(r, r.s, after))
		for _, marked := range []*cuda.Buffer[float32]{failed, derived} {
			err := tryDownload(r, other, marked)
			is[*cuda.MarkedError](r, err)
			is[*cuda.CheckError](r, err)
		}
		assert.NoError(r, r.dev.Err())
	})
}

func TestEachFailingLaunchGivesOneErrorAndAReusedSlotNone(t *testing.T) {
	everywhere(t, func(r *rig) {
		e := r.embedder()
		good, out := e.ids(r.s, 0), outputs(r.s)
		for _, access := range []cuda.Arg{out.Out(), out.InOut()} {
			first, second := e.ids(r.s, -1, 0, 1, 200, 511), e.ids(r.s, -2, 7)
			release := r.hold(r.s)
			e.embed(r.s, e.plain, first, access)
			e.embed(r.s, e.plain, second, access)
			release()
			work := as[*cuda.SyncError](r, r.s.Sync(r.ctx)).Work
			require.Len(r, work, 2)
			assert.ErrorContains(r, work[0], "token -1 is")
			assert.ErrorContains(r, work[1], "token -2 is")

			for range 600 {
				e.embed(r.s, e.plain, good, out.Out())
			}
			assert.Equal(r, ramp(tokens), download(r, r.s, out))
		}
	})
}

func TestACheckTakesEveryKindOfValueAndKeepsItsTextAsText(t *testing.T) {
	everywhere(t, func(r *rig) {
		e, passed := r.embedder(), cuda.AllocOn[int32](r.s, 1)
		r.s.Launch(must(e.mod.Kernel("every_value"))(r), cuda.Grid1D(64, 64), cuda.Check(), cuda.Value(int32(100)), passed.Out())
		failed := as[*cuda.CheckError](r, r.s.Sync(r.ctx))
		assert.EqualError(r, failed, "check failed at checks.cu:8, block 0, thread 1: -100, 4000000000, -1099511627776, ffffffffffffffff, 1.50, 0.001, 97 and 0x10")
		require.NoError(r, passed.ClearMark())
		assert.Equal(r, []int32{63}, download(r, r.s, passed), "every thread went on to the barrier")

		r.s.Launch(must(e.mod.Kernel("long_text"))(r), one, cuda.Check())
		failed = as[*cuda.CheckError](r, r.s.Sync(r.ctx))
		assert.Equal(r, ("\x1b[2J\n" + strings.Repeat("0123456789", 30))[:256]+"...", failed.Message)
		assert.ErrorContains(r, failed, `checks.cu:40, block 0, thread 0: "\x1b[2J\n0123`)
	})
}

func TestOneBadTokenAmongBusyStreamsFailsAlone(t *testing.T) {
	const width, depth = 32, 8
	everywhere(t, func(r *rig) {
		trials := 200
		if r.sim != nil {
			trials = 5
		}
		e, random := r.embedder(), rand.New(rand.NewPCG(1, 1))
		good, streams := e.ids(r.s, 0), make([]*cuda.Stream, width)
		for i := range streams {
			streams[i] = r.stream(cuda.Label(fmt.Sprint("request ", i)))
		}
		for trial := range trials {
			guilty, step, place := random.IntN(width), random.IntN(depth), random.IntN(tokens)
			bad := e.ids(r.s, vocabulary+int32(trial), place)
			var requests sync.WaitGroup
			for i, s := range streams {
				requests.Go(func() {
					out, got := outputs(s), make([]float32, tokens)
					for n := range depth {
						if i == guilty && n == step {
							e.embed(s, e.plain, bad, out.InOut())
						} else {
							e.embed(s, e.plain, good, out.InOut())
						}
					}
					err := out.Download(r.ctx, s, got)
					assert.NoError(r, out.Close())
					if i != guilty {
						assert.NoError(r, err)
						assert.Equal(r, ramp(tokens), got)
						return
					}
					assert.ErrorContains(r, err, fmt.Sprintf(`launch %d on stream "request %d", from %s: check failed at checks.cu:17, block %d, thread %d: token %d is`,
						trial*depth+step+1, i, line(-13), place/128, place%128, vocabulary+trial))
				})
			}
			requests.Wait()
			require.False(r, r.Failed(), "trial %d", trial)
		}
		r.Logf("the guilty launch was named, and the other %d streams were right, in %d of %[2]d", width-1, trials)
		assert.NoError(r, r.dev.Err())
	})
}

func TestAFatalCheckNamesItsLaunchAmongBusyStreams(t *testing.T) {
	for name, option := range map[string]cuda.DeviceOption{"blame": {}, "noblame": cuda.NoBlame()} {
		t.Run(name, func(t *testing.T) {
			everywhereFatal(t, func(r *rig) {
				e, streams := r.embedder(), make([]*cuda.Stream, 32)
				good, bad := e.ids(r.s, 0), e.ids(r.s, -5, 130, 131, 400)
				second := r.device(0)
				outs := make([]*cuda.Buffer[float32], len(streams))
				for i := range streams {
					streams[i] = r.stream(cuda.Label(fmt.Sprint("request ", i)))
					outs[i] = outputs(streams[i])
				}
				for launch := range 20 * len(streams) {
					ids, i := good, launch%len(streams)
					if launch == 11*len(streams)+7 {
						ids = bad
					}
					e.embed(streams[i], e.trap, ids, outs[i].Out())
				}
				for _, err := range []error{r.dev.Sync(r.ctx), second.Sync(r.ctx)} {
					dead := as[*cuda.PoisonedError](r, err)
					require.True(r, dead.Exact, err)
					assert.Regexp(r, `\n  kernel "embed_fatal", launch 12 on stream "request 7".*\n  check failed at checks.cu:24, block [13], thread \d+: token -5 is`, err)
					assert.Equal(r, 24, as[*cuda.CheckError](r, err).Line)
					assert.ErrorIs(r, err, code(driver.LaunchFailed))
				}
			}, option)
		})
	}
}

func TestAFailedCheckIsNotLostToAFaultBehindIt(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	e := r.embedder()
	bad, out := e.ids(r.s, -1, 0), outputs(r.s)
	release := r.hold(r.s)
	e.embed(r.s, e.plain, bad, out.Out())
	r.fault(r.s)
	release()
	err := r.s.Sync(r.ctx)
	is[*cuda.PoisonedError](r, err)
	is[*cuda.CheckError](r, err)
}

func TestAMisplacedCheckIsRefused(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	e := r.embedder()
	for want, work := range map[string]func(){
		"argument 1 is a Check, but the kernel takes 8 bytes there": func() { r.s.Launch(r.kernel("store"), one, cuda.Check()) },
		"it takes 1 argument, not 0":                                func() { r.s.Launch(must(e.mod.Kernel("long_text"))(r), one) },
		"it is a Check, which only a kernel takes":                  func() { r.s.Run("library", func(cuda.Native) error { return nil }, cuda.Check()) },
		"make room for its checks": func() {
			dev := r.device(0)
			s, k := must(dev.NewStream())(r), must(must(dev.LoadModule(r.ctx, kernels.ChecksPTX))(r).Kernel("long_text"))(r)
			r.failNext(testgpu.OpMemAlloc)
			s.Launch(k, one, cuda.Check())
			r.s.Refuse("other", s.Sync(r.ctx))
		},
	} {
		work()
		assert.ErrorContains(r, r.s.Sync(r.ctx), want)
	}
}

func TestACheckCanBeFourWords(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	r.sim.Register("scalars", func(c *testgpu.Call) {
		p := layout.Param{Claims: testgpu.Arg[uint64](c, 1), Records: testgpu.Arg[uint64](c, 2), Tag: testgpu.Arg[uint64](c, 3)}
		layout.Write(p, testgpu.Slice[uint64](c, 1, 3), testgpu.Slice[byte](c, 2, layout.SlotRecordBytes), layout.Ordinary,
			layout.Record{Format: "%d", Values: []slog.Value{slog.IntValue(int(testgpu.Arg[int32](c, 0) + testgpu.Arg[int32](c, 5)))}})
	})
	ptx := strings.Replace(string(tinyPTX), "k()", "scalars(.param .u32 a, .param .u64 b, .param .u64 c, .param .u64 d, .param .u64 e, .param .u32 f)", 1)
	k := must(must(r.dev.LoadModule(r.ctx, []byte(ptx)))(r).Kernel("scalars"))(r)
	r.s.Launch(k, one, cuda.Value(int32(40)), cuda.Check(), cuda.Value(int32(2)))
	assert.ErrorContains(t, r.s.Sync(r.ctx), "check failed: 42")
	r.s.Launch(k, one, cuda.Value(int32(40)), cuda.Check())
	assert.ErrorContains(t, r.s.Sync(r.ctx), "it takes 3 arguments, not 2")
}

func TestRoomForChecksIsReclaimedAsForAnAllocation(t *testing.T) {
	for _, op := range []testgpu.Op{testgpu.OpMemAlloc, testgpu.OpMemHostAlloc} {
		r := simulated(t, testgpu.Config{})
		e := r.embedder()
		ids, out := e.ids(r.s, 0), outputs(r.s)
		r.sync(r.s)
		require.NoError(t, r.dev.Trim(r.ctx))
		r.faults.Add(testgpu.Rule{Ops: []testgpu.Op{op}, Nth: 1, Code: driver.OutOfMemory})
		e.embed(r.s, e.plain, ids, out.Out())
		assert.Len(t, r.faults.Injected(), 1)
		assert.Equal(t, ramp(tokens), download(r, r.s, out))
	}
}
