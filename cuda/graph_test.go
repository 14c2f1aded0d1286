package cuda_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
	"github.com/gpusink/gpusink/stream"
)

func (r *rig) tryCapture(fn func(*cuda.Stream)) (*cuda.Graph, error) {
	return r.dev.Capture(r.ctx, func(s *cuda.Stream) error { fn(s); return nil }, cuda.Label("step"))
}

func (r *rig) capture(fn func(*cuda.Stream)) *cuda.Graph {
	r.Helper()
	return must(r.tryCapture(fn))(r)
}

// add queues y += x.
func (r *rig) add(s *cuda.Stream, x, y *cuda.Buffer[float32]) {
	s.With(cuda.CallerSkip(1)).Launch(r.kernel("saxpy"), cuda.Grid1D(y.Len(), 128), cuda.Value(int32(y.Len())), cuda.Value(float32(1)), x.In(), y.InOut())
}

func TestAReplayDoesWhatTheSameCodeDoesEagerly(t *testing.T) {
	inBothModes(t, func(r *rig) {
		input := must(cuda.AllocPinned[float32](r.ctx, r.dev, 4))(r)
		step := func(s *cuda.Stream, total *cuda.Buffer[float32]) {
			x, ones, zeroed := cuda.AllocOn[float32](s, 4), cuda.AllocOn[float32](s, 4), cuda.AllocOn[float32](s, 4)
			pairs, constant := cuda.AllocOn[[3]float32](s, 2), cuda.Upload(s, ramp(4))
			cuda.Copy(s, x, input)
			ones.Fill(s, 1)
			pairs.Fill(s, [3]float32{1, 2, 3})
			s.Run("library", func(n cuda.Native) error {
				r.ok(r.base.MemsetAsync(driver.Ptr(zeroed.Addr()), 0, 4, 4, driver.Stream(n.Stream)))
				return nil
			}, zeroed.Out())
			for range 10 {
				for _, b := range []*cuda.Buffer[float32]{x, ones, zeroed, constant} {
					r.add(s, b, total)
				}
			}
			for _, b := range []*cuda.Buffer[float32]{x, ones, zeroed, constant} {
				require.NoError(r, b.Close())
			}
		}
		eager, replayed := cuda.Upload(r.s, make([]float32, 4)), cuda.Upload(r.s, make([]float32, 4))
		g := r.capture(func(s *cuda.Stream) { step(s, replayed) })
		assert.Equal(r, make([]float32, 4), download(r, r.s, replayed), "a capture runs nothing")
		r.collect()
		for round := range 3 {
			require.NoError(r, input.Access(r.ctx, func(values []float32) error { copy(values, slices.Repeat([]float32{float32(round)}, 4)); return nil }))
			step(r.s, eager)
			r.s.Replay(g)
			assert.Equal(r, download(r, r.s, eager), download(r, r.s, replayed))
		}
		assert.Equal(r, []float32{90, 120, 150, 180}, download(r, r.s, replayed))
	})
}

func TestAMistakeInAPieceFailsTheCaptureAndLeaksNothing(t *testing.T) {
	everywhere(t, func(r *rig) {
		b, closed, event := cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4)), r.s.RecordEvent()
		inner := r.capture(func(s *cuda.Stream) { b.Fill(s, 1) })
		host := must(cuda.AllocPinned[float32](r.ctx, r.dev, 4, cuda.Label("tokens")))(r)
		require.NoError(r, closed.Close())
		const refused = "it cannot be captured"
		for _, c := range []struct {
			op, want string
			piece    func(*cuda.Stream)
			line     string
		}{
			{`kernel "store"`, "it takes 1 argument, not 0", func(s *cuda.Stream) { s.Launch(r.kernel("store"), one) }, line(0)},
			{`kernel "store"`, "is closed", func(s *cuda.Stream) { s.Launch(r.kernel("store"), one, closed.Out()) }, line(0)},
			{`kernel "noop"`, "each dimension", func(s *cuda.Stream) { s.Launch(r.kernel("noop"), cuda.Grid{}) }, line(0)},
			{"kernel", "the kernel is nil", func(s *cuda.Stream) { s.Launch(nil, one) }, line(0)},
			{"copy", "overlap", func(s *cuda.Stream) { cuda.Copy(s, b, b) }, line(0)},
			{"upload", "the source has 1 element", func(s *cuda.Stream) { b.Upload(s, ramp(1)) }, line(0)},
			{"allocation", "negative", func(s *cuda.Stream) { cuda.AllocOn[byte](s, -1).Fill(s, 0) }, line(0)},
			{"allocation", "out of memory", func(s *cuda.Stream) { cuda.AllocOn[[1 << 10]byte](s, 1<<30) }, line(0)},
			{`call "gemm"`, "panic: oops", func(s *cuda.Stream) { s.Run("gemm", func(cuda.Native) error { panic("oops") }) }, line(0)},
			{`call "gemm"`, "shapes", func(s *cuda.Stream) { s.Refuse("gemm", fmt.Errorf("shapes")) }, line(0)},
			{`call "gemm"`, "cannot be captured", func(s *cuda.Stream) { s.Run("gemm", r.synchronize) }, line(0)},
			{"fill", "from inside a Run", func(s *cuda.Stream) { s.Run("gemm", func(cuda.Native) error { b.Fill(s, 0); return nil }) }, line(0)},
			{"sync", refused, func(s *cuda.Stream) { assert.Error(r, s.Sync(r.ctx)) }, line(0)},
			{"sync device", refused, func(s *cuda.Stream) { assert.Error(r, s.Device().Sync(r.ctx)) }, line(0)},
			{`access pinned memory "tokens"`, refused, func(s *cuda.Stream) { cuda.Copy(s, host, b); assert.Error(r, host.Access(r.ctx, untouched)) }, line(0)},
			{"poll", refused, func(s *cuda.Stream) { assert.Error(r, second(s.Poll())) }, line(0)},
			{"download", refused, func(s *cuda.Stream) { assert.Error(r, b.Download(r.ctx, s, ramp(4))) }, line(0)},
			{"callback", refused, func(s *cuda.Stream) { s.Callback(func(context.Context, error) error { return nil }) }, line(0)},
			{"record event", refused, func(s *cuda.Stream) { assert.Error(r, s.RecordEvent().Wait(r.ctx)) }, line(0)},
			{"wait for event", refused, func(s *cuda.Stream) { s.WaitEvent(event) }, line(0)},
			{"watch", refused, func(s *cuda.Stream) { assert.Error(r, second(s.Watch(stream.Source{}))) }, line(0)},
			{`graph "step"`, refused, func(s *cuda.Stream) { s.Replay(inner) }, line(0)},
		} {
			require.NoError(r, r.dev.Sync(r.ctx))
			live := r.dev.Stats().Live
			g, err := r.tryCapture(func(s *cuda.Stream) {
				cuda.AllocOn[float32](s, 4).Fill(s, 2)
				c.piece(s)
				b.Fill(s, 3)
			})
			assert.Nil(r, g)
			assert.ErrorContains(r, err, c.op+", from "+c.line+": ")
			assert.ErrorContains(r, err, c.want)
			assert.Equal(r, ramp(4), download(r, r.s, b))
			require.NoError(r, r.dev.Sync(r.ctx))
			assert.LessOrEqual(r, r.dev.Stats().Live, live)
		}
		runtime.KeepAlive(inner)
	})
}

func untouched([]float32) error { return nil }

func (r *rig) synchronize(n cuda.Native) error {
	assert.NotEqual(r, driver.Success, r.base.StreamSynchronize(driver.Stream(n.Stream)))
	return nil
}

func TestACaptureEndsHoweverItsFunctionDoes(t *testing.T) {
	everywhere(t, func(r *rig) {
		b := cuda.Upload(r.s, ramp(4))
		var escaped *cuda.Stream
		capture := func(end func() error) error {
			return second(r.dev.Capture(r.ctx, func(s *cuda.Stream) error {
				escaped = s
				r.add(s, cuda.Upload(s, ramp(4)), b)
				return end()
			}))
		}
		assert.ErrorIs(r, capture(func() error { return assert.AnError }), assert.AnError)
		assert.ErrorContains(r, capture(func() error { panic("oops") }), "panic: oops")
		for _, end := range []func() error{
			func() error { return errors.Join(escaped.Sync(r.ctx), assert.AnError) },
			func() error { _ = escaped.Sync(r.ctx); return assert.AnError },
		} {
			err := capture(end)
			assert.ErrorIs(r, err, assert.AnError)
			assert.Equal(r, 1, strings.Count(err.Error(), "cannot be captured"), err)
		}
		assert.ErrorContains(r, capture(func() error { return r.dev.Shutdown(r.ctx) }), "wait for itself")
		onAnotherGoroutine(func() { _ = capture(func() error { runtime.Goexit(); return nil }) })
		assert.ErrorContains(r, second(r.tryCapture(func(*cuda.Stream) {})), "nothing was captured")
		assert.Equal(r, ramp(4), download(r, r.s, b))

		b.Fill(escaped, 0)
		assert.ErrorContains(r, tryDownload(r, r.s, b), `stream "capture" is closed`)
	})
}

func TestAGraphSurvivesEachFailureOfTheDriver(t *testing.T) {
	for nth, failed := 1, true; failed; nth++ {
		t.Run(fmt.Sprint(nth), func(t *testing.T) {
			r := simulated(t, testgpu.Config{})
			e := r.embedder()
			ids, out := e.ids(r.s, 0), outputs(r.s)
			r.sync(r.s)
			remove := r.faults.Add(testgpu.Rule{Nth: nth, Ops: []testgpu.Op{
				testgpu.OpStreamCreate, testgpu.OpStreamBeginCapture, testgpu.OpLaunchKernel, testgpu.OpStreamWriteValue32, testgpu.OpStreamEndCapture,
				testgpu.OpGraphInstantiate, testgpu.OpMemAllocAsync, testgpu.OpMemAlloc, testgpu.OpMemHostAlloc, testgpu.OpMemcpyHtoDAsync, testgpu.OpGraphLaunch,
			}})
			g, err := r.tryCapture(func(s *cuda.Stream) {
				for range 17 {
					e.embed(s, e.plain, ids, out.Out())
				}
			})
			got := make([]float32, tokens)
			if err == nil {
				r.s.Replay(g)
				err = out.Download(r.ctx, r.s, got)
			}
			remove()
			if failed = len(r.faults.Injected()) > 0; failed {
				assert.ErrorIs(r, err, code(driver.InvalidValue))
			} else {
				assert.NoError(r, err)
				assert.Equal(r, ramp(tokens), got)
			}
		})
	}
}

func TestACaptureIsEndedThoughTheFirstTryFails(t *testing.T) {
	for _, op := range []testgpu.Op{testgpu.OpCtxPushCurrent, testgpu.OpStreamEndCapture} {
		t.Run(fmt.Sprint(op), func(t *testing.T) {
			r := simulated(t, testgpu.Config{})
			streams := r.sim.Live().Streams
			_, err := r.tryCapture(func(s *cuda.Stream) {
				s.Launch(r.kernel("noop"), one)
				r.failNext(op)
			})
			assert.ErrorIs(t, err, code(driver.InvalidValue))
			assert.Equal(t, streams, r.sim.Live().Streams)
		})
	}
}

func TestACaptureLeftOpenByRunIsEndedThoughTheFirstTryFails(t *testing.T) {
	for _, op := range []testgpu.Op{testgpu.OpStreamIsCapturing, testgpu.OpStreamEndCapture} {
		r := simulated(t, testgpu.Config{})
		r.s.Run("leaves it open", func(n cuda.Native) error {
			r.ok(r.base.StreamBeginCapture(driver.Stream(n.Stream), driver.CaptureRelaxed))
			r.failNext(op)
			return nil
		})
		assert.ErrorContains(t, r.s.Sync(r.ctx), "the capture was discarded")
		r.s.Launch(r.kernel("noop"), one)
		r.sync(r.s)
	}
}

func TestACaptureIsSafeBesideEverythingElse(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.skipIfSanitized(ruinsCapture)
		ctx, stop := context.WithCancel(r.ctx)
		var others sync.WaitGroup
		for _, busy := range []func(*cuda.Stream){
			func(s *cuda.Stream) { s.Launch(r.kernel("noop"), one); assert.NoError(r, s.Sync(r.ctx)) },
			func(s *cuda.Stream) { assert.NoError(r, cuda.Upload(s, ramp(1<<12)).Close()) },
			func(*cuda.Stream) { must(cuda.AllocPinned[byte](r.ctx, r.dev, 2<<20))(r); runtime.GC() },
			func(*cuda.Stream) { assert.NoError(r, r.dev.Trim(r.ctx)) },
			func(*cuda.Stream) { assert.NoError(r, must(r.dev.LoadModule(r.ctx, tinyPTX))(r).Close()) },
			func(*cuda.Stream) { assert.NoError(r, r.dev.Sync(r.ctx)); assert.NoError(r, r.dev.Probe(r.ctx)) },
			func(s *cuda.Stream) { s.Replay(r.capture(func(s *cuda.Stream) { s.Launch(r.kernel("noop"), one) })) },
		} {
			s := r.stream()
			others.Go(func() {
				for ; ctx.Err() == nil; runtime.Gosched() {
					busy(s)
				}
			})
		}
		defer others.Wait()
		defer stop()
		x := cuda.Upload(r.s, ramp(1))
		for range 5 {
			y := cuda.Upload(r.s, []float32{0})
			r.s.Replay(r.capture(func(s *cuda.Stream) {
				for i := range 20 {
					r.add(s, x, y)
					if trims := r.faults.Calls(testgpu.OpMemPoolTrimTo); i == 10 {
						r.until("the others have had a turn", func() bool { return r.faults.Calls(testgpu.OpMemPoolTrimTo) > trims+1 })
					}
				}
			}))
			assert.Equal(r, []float32{20}, download(r, r.s, y))
		}
	}, cuda.KeepPinnedMemory(0))
}

func TestAGraphIsReleasedOnceAndBehindItsLastReplay(t *testing.T) {
	everywhere(t, func(r *rig) {
		for i, byHand := range []bool{true, false} {
			y := cuda.Upload(r.s, make([]float32, 4))
			release := func() func() {
				mod := must(r.dev.LoadModule(r.ctx, kernels.PTX))(r)
				x, saxpy := cuda.Upload(r.s, ramp(4)), must(mod.Kernel("saxpy"))(r)
				g := r.capture(func(s *cuda.Stream) {
					copied := cuda.AllocOn[float32](s, 4)
					cuda.Copy(s, copied, x)
					s.Launch(saxpy, cuda.Grid1D(4, 4), cuda.Value(int32(4)), cuda.Value(float32(1)), copied.In(), y.InOut())
				})
				r.sync(r.s)
				r.collect() // The graph alone keeps the module and x.
				release := r.hold(r.s)
				r.s.Replay(g)
				if byHand {
					require.NoError(r, g.Close())
					require.NoError(r, g.Close())
					r.s.Replay(g)
				}
				return release
			}()
			r.collect()
			assert.Equal(r, i, r.faults.Calls(testgpu.OpGraphExecDestroy))
			release()
			if byHand {
				assert.ErrorContains(r, r.s.Sync(r.ctx), `graph "step" is closed`)
				require.NoError(r, y.ClearMark())
			}
			assert.Equal(r, ramp(4), download(r, r.s, y))
			require.NoError(r, r.dev.Sync(r.ctx))
			assert.Equal(r, i+1, r.faults.Calls(testgpu.OpGraphExecDestroy))
		}
	})
}

func TestAReplayNamesWhatWasClosed(t *testing.T) {
	everywhere(t, func(r *rig) {
		for _, want := range []string{`buffer "weights" is closed`, `module "layers" is closed`, `handle "blas" is closed`} {
			x, y := cuda.Upload(r.s, []int32{0}, cuda.Label("weights")), cuda.Upload(r.s, ramp(1))
			mod, released := must(r.dev.LoadModule(r.ctx, kernels.PTX, cuda.Label("layers")))(r), false
			h := must(r.dev.Attach(func() error { released = true; return nil }, cuda.Label("blas")))(r)
			g := r.capture(func(s *cuda.Stream) {
				s.Launch(must(mod.Kernel("store"))(r), one, x.Out(), h.Use(), cuda.Indirect(y.Out()))
			})
			require.NoError(r, map[byte]func() error{'b': x.Close, 'm': mod.Close, 'h': h.Close}[want[0]]())
			r.s.Replay(g)
			assert.ErrorContains(r, r.s.Sync(r.ctx), `graph "step"`)
			assert.ErrorContains(r, tryDownload(r, r.s, y), want)
			assert.False(r, released, "a handle outlives the graphs that use it")
			require.NoError(r, h.Close())
			require.NoError(r, r.dev.Trim(r.ctx)) // The graph is destroyed after its module.
			require.NoError(r, g.Close())
			require.NoError(r, r.dev.Sync(r.ctx))
			assert.True(r, released)
		}
		r.s.Replay(nil)
		assert.ErrorContains(r, r.s.Sync(r.ctx), "the graph is nil")
	})
}

func TestMarksPassThroughAReplay(t *testing.T) {
	everywhere(t, func(r *rig) {
		in, scratch, out := cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4))
		half := cuda.Upload(r.s, ramp(8))
		g := r.capture(func(s *cuda.Stream) {
			sum := cuda.AllocOn[float32](s, 4)
			must(sum.Slice(0, 2))(r).Fill(s, 0)
			must(sum.Slice(2, 4))(r).Fill(s, 0)
			r.scale(s, in, scratch, 2)
			r.add(s, scratch, sum)
			cuda.Copy(s, out, sum)
			cuda.Copy(s, must(half.Slice(0, 4))(r), sum)
		})
		marked := func() (which []bool) {
			_ = r.s.Sync(r.ctx)
			for _, b := range []*cuda.Buffer[float32]{in, scratch, out, half} {
				which = append(which, tryDownload(r, r.s, b) != nil)
			}
			return which
		}
		r.spoil(r.s, scratch)
		r.s.Replay(g)
		assert.Equal(r, []bool{false, false, false, false}, marked(), "it overwrites that before it reads it")
		r.spoil(r.s, in)
		r.s.Replay(g)
		assert.Equal(r, []bool{true, true, true, true}, marked())
		in.Fill(r.s, 3)
		r.s.Replay(g)
		assert.Equal(r, []bool{false, false, false, true}, marked(), "only a whole write clears a mark")
		assert.Equal(r, []float32{6, 6, 6, 6}, download(r, r.s, out))
	})
}

func TestReplaysFromSeveralStreamsAreOrdered(t *testing.T) {
	inBothModes(t, func(r *rig) {
		x, y := cuda.Upload(r.s, []float32{0}), cuda.Upload(r.s, []float32{0})
		g := r.capture(func(s *cuda.Stream) {
			doubled := cuda.AllocOn[float32](s, 1)
			r.scale(s, x, doubled, 2)
			r.add(s, doubled, y)
		})
		release := r.hold(r.s)
		x.Fill(r.s, 1)
		var replayers sync.WaitGroup
		for range 4 {
			s := r.stream()
			replayers.Go(func() {
				for range 50 {
					s.Replay(g)
				}
			})
		}
		replayers.Wait()
		release()
		assert.Equal(r, []float32{400}, download(r, r.s, y))
	})
}

func TestAFaultInAGraphNamesItsPieces(t *testing.T) {
	for _, guilty := range []int{1, 123, 200} {
		t.Run(fmt.Sprint(guilty), func(t *testing.T) {
			everywhereFatal(t, func(r *rig) {
				index := cuda.Upload(r.s, make([]int32, tokens))
				e, out := r.embedder(), outputs(r.s)
				unchecked := must(e.mod.Kernel("embed_unchecked"))(r)
				g := r.capture(func(s *cuda.Stream) {
					for n := 1; n <= 200; n++ {
						if n == guilty {
							s.Launch(unchecked, one, index.In(), e.table.In(), cuda.Value(int32(0)), out.Out(), cuda.Value(int32(1)))
						} else {
							s.Launch(r.kernel("noop"), one)
						}
					}
				})
				captured := line(-6)
				r.s.Replay(g)
				r.sync(r.s)
				index.Fill(r.s, 1<<31-1)
				r.s.Replay(g)
				replayed := line(-1)
				dead := as[*cuda.PoisonedError](r, r.s.Sync(r.ctx))
				assert.ErrorContains(r, dead, `most likely graph "step", launch 2 on stream "main", from `+replayed)
				assert.ErrorContains(r, dead, fmt.Sprintf(`inside it: kernel "embed_unchecked", launch %d, from %s`, guilty, captured))
				assert.LessOrEqual(r, len(dead.Suspects[0].Pieces), 16)
			})
		})
	}
}

func TestATimeoutInAGraphNamesItsPieces(t *testing.T) {
	everywhere(t, func(r *rig) {
		var release func()
		g := r.capture(func(s *cuda.Stream) {
			for range 40 {
				s.Launch(r.kernel("noop"), one)
			}
			release = r.holdKeeping(s)
		})
		r.s.Replay(g)
		r.until("the replay reaches the gate", func() bool {
			return as[*cuda.TimeoutError](r, r.s.Sync(soon(r))).Running.Pieces[0].Launch == 33
		})
		assert.ErrorContains(r, r.s.Sync(soon(r)), `inside it: kernel "gate", launch 41, from cuda/rig_test.go:`)
		release()
		r.sync(r.s)
	})
}

func TestAFailedCheckNamesItsPieceInTheRightReplay(t *testing.T) {
	inBothModes(t, func(r *rig) {
		r.skipIfSanitized(fillsQueue)
		e := r.embedder()
		good, bad := e.ids(r.s, 0), e.ids(r.s, -7, 300)
		ids, out := e.ids(r.s, 0), outputs(r.s)
		g := r.capture(func(s *cuda.Stream) {
			for n := 1; n <= 30; n++ {
				e.embed(s, e.plain, map[bool]*cuda.Buffer[int32]{true: ids, false: good}[n == 21 || n == 25], out.Out())
			}
		})
		release, copies := r.hold(r.s), make([]*cuda.Buffer[float32], 50)
		for i := range copies {
			cuda.Copy(r.s, ids, map[bool]*cuda.Buffer[int32]{true: bad, false: good}[i == 17 || i == 40])
			r.s.Replay(g)
			copies[i] = outputs(r.s)
			cuda.Copy(r.s, copies[i], out)
		}
		release()
		work := as[*cuda.SyncError](r, r.s.Sync(r.ctx)).Work
		require.Len(r, work, 2)
		for i, launch := range []int{19, 42} {
			assert.Regexp(r, fmt.Sprintf(`^graph "step", launch %d on stream "main".*: kernel "embed", launch 21.*: check failed at checks.cu:17, `+
				`block 2, thread 44: token -7 is outside a vocabulary of 1000 \(and checks failed in 1 later piece\)$`, launch), work[i])
		}
		for i, b := range copies {
			assert.Equal(r, i == 17 || i == 40, tryDownload(r, r.s, b) != nil, i)
		}
	}, cuda.Guard(cuda.GuardOff))
}

func TestAFatalCheckInAGraphNamesItsPiece(t *testing.T) {
	everywhereFatal(t, func(r *rig) {
		e := r.embedder()
		good, bad, out := e.ids(r.s, 0), e.ids(r.s, -7, 300), outputs(r.s)
		r.s.Replay(r.capture(func(s *cuda.Stream) {
			for _, ids := range []*cuda.Buffer[int32]{good, bad, good} {
				e.embed(s, e.trap, ids, out.Out())
			}
		}))
		dead := as[*cuda.PoisonedError](r, r.s.Sync(r.ctx))
		assert.True(r, dead.Exact)
		assert.EqualValues(r, 2, as[*cuda.CheckError](r, dead).Piece.Launch)
	})
}

func TestRawHandlesAreTheDrivers(t *testing.T) {
	everywhere(t, func(r *rig) {
		mod, event := must(r.dev.LoadModule(r.ctx, kernels.PTX))(r), r.s.RecordEvent()
		k := must(mod.Kernel("noop"))(r)
		r.raw(func() {
			function, result := r.base.ModuleGetFunction(driver.Module(mod.Raw()), "noop")
			r.ok(result)
			assert.EqualValues(r, function, k.Raw())
			r.ok(r.base.EventSynchronize(driver.Event(event.Raw())))
		})
		require.NoError(r, mod.Close())
		require.NoError(r, event.Close())
		assert.Zero(r, mod.Raw()|k.Raw()|event.Raw())

		mod, event = must(r.dev.LoadModule(r.ctx, kernels.PTX))(r), r.s.RecordEvent()
		k = must(mod.Kernel("noop"))(r)
		require.NoError(r, r.dev.Shutdown(r.ctx))
		assert.Zero(r, mod.Raw()|k.Raw()|event.Raw())
	})
}

func TestPartsThatAreCutDuringACaptureRecoverWithTheWhole(t *testing.T) {
	everywhere(t, func(r *rig) {
		in, arena, out := cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(8)), cuda.Upload(r.s, ramp(4))
		g := r.capture(func(s *cuda.Stream) {
			arena.Fill(s, 1)
			parts := must(arena.Split(4, 4))(r)
			r.add(s, in, parts[1])
			cuda.Copy(s, out, parts[1])
		})
		r.spoil(r.s, in)
		r.s.Replay(g)
		require.Error(r, r.s.Sync(r.ctx))
		in.Fill(r.s, 2)
		r.s.Replay(g)
		assert.Equal(r, []float32{3, 3, 3, 3}, download(r, r.s, out))
	})
}

func TestAPieceThatEndsAnotherGoroutineFailsTheCapture(t *testing.T) {
	everywhere(t, func(r *rig) {
		out := cuda.Upload(r.s, ramp(4))
		g, err := r.tryCapture(func(s *cuda.Stream) {
			onAnotherGoroutine(func() { s.Run("gemm", func(cuda.Native) error { runtime.Goexit(); return nil }, out.Out()) })
		})
		assert.Nil(r, g)
		assert.ErrorContains(r, err, `call "gemm"`)
	})
}

func TestATemporaryThatIsWrittenFromOutsideKeepsItsMark(t *testing.T) {
	everywhere(t, func(r *rig) {
		in, out := cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4))
		var fed, sum *cuda.Buffer[float32]
		g := r.capture(func(s *cuda.Stream) {
			fed, sum = cuda.AllocOn[float32](s, 4), cuda.AllocOn[float32](s, 4)
			sum.Fill(r.s, 0) // This is done once, and is no piece.
			scratch := cuda.AllocOn[float32](s, 4)
			s.Launch(r.kernel("noop"), one, cuda.Indirect(scratch.Out()), cuda.Indirect(in.In()))
			s.Launch(r.kernel("noop"), one, cuda.Indirect(sum.Out()), cuda.Indirect(sum.In()))
			r.add(s, fed, sum)
			cuda.Copy(s, out, sum)
		})
		replay := func() error {
			r.s.Replay(g)
			_ = r.s.Sync(r.ctx)
			return tryDownload(r, r.s, out)
		}
		r.spoil(r.s, fed)
		assert.Error(r, replay(), "its input was never written")
		fed.Fill(r.s, 2)
		assert.Error(r, replay(), "the sum lacks a term")
		sum.Fill(r.s, 1)
		assert.NoError(r, replay(), "each replay overwrites the scratch buffer")
		assert.Equal(r, []float32{3, 3, 3, 3}, download(r, r.s, out))
	})
}

func TestAReplayIsRefusedOnceASliceOrAPartIsClosed(t *testing.T) {
	everywhere(t, func(r *rig) {
		arena, out := cuda.Upload(r.s, ramp(12), cuda.Label("arena")), cuda.Upload(r.s, ramp(4))
		parts := must(arena.Split(4, 4))(r)
		for _, view := range []*cuda.Buffer[float32]{parts[0], must(arena.Slice(8, 12))(r)} {
			var temporary *cuda.Buffer[float32]
			g := r.capture(func(s *cuda.Stream) {
				own := must(parts[1].Slice(0, 4))(r)
				temporary = cuda.AllocOn[float32](s, 4)
				cuda.Copy(s, temporary, own)
				require.NoError(r, own.Close())
				cuda.Copy(s, out, view)
			})
			require.NoError(r, temporary.Close())
			r.s.Replay(g)
			r.sync(r.s)
			require.NoError(r, view.Close())
			for range 2 {
				r.s.Replay(g)
				assert.ErrorContains(r, r.s.Sync(r.ctx), `buffer "arena" is closed`)
			}
			assert.Error(r, tryDownload(r, r.s, out))
		}
	})
}

func TestAFaultShowsThePiecesOfEachGraphUnderItsName(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	capture := func(name string, fn func(*cuda.Stream)) *cuda.Graph {
		return must(r.dev.Capture(r.ctx, func(s *cuda.Stream) error { fn(s); return nil }, cuda.Label(name)))(r)
	}
	var graphs []*cuda.Graph
	for range 20 {
		graphs = append(graphs, capture("innocent", func(s *cuda.Stream) { r.holdKeeping(s) }))
	}
	for _, g := range append(graphs, capture("guilty", func(s *cuda.Stream) { r.fault(s) })) {
		r.stream().Replay(g)
	}
	text := as[*cuda.PoisonedError](r, r.dev.Sync(r.ctx)).Error()
	assert.Equal(t, 1, strings.Count(text, `inside graph "innocent": kernel "gate"`), text)
	assert.Contains(t, text, `inside graph "guilty": kernel "store"`)
	assert.Less(t, strings.Count(text, "\n"), 20)
}

func TestAFailedCaptureIsNeverAGoodResult(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	r.dev.Record(errors.New("a cleanup failed"))
	_, err := r.dev.Capture(r.ctx, func(*cuda.Stream) error { return r.s.Sync(r.ctx) })
	assert.ErrorContains(t, err, "a cleanup failed")
	assert.False(t, cuda.ResultOK(err))
}

func TestAGraphTakesNoHandleOfAnotherDevice(t *testing.T) {
	r := simulated(t, testgpu.Config{Devices: 2})
	h := must(r.device(1).Attach(func() error { return nil }))(r)
	_, err := r.tryCapture(func(s *cuda.Stream) { s.Launch(r.kernel("noop"), one, h.Use()) })
	assert.ErrorContains(t, err, "handle belongs to another device")
}

func TestAGraphThatCannotBeDestroyedStillLetsGoOfItsHandles(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	r.dirty = true
	h := must(r.dev.Attach(func() error { return nil }))(r)
	g := r.capture(func(s *cuda.Stream) { s.Launch(r.kernel("noop"), one, h.Use()) })
	r.failNext(testgpu.OpCtxPushCurrent)
	assert.ErrorIs(t, g.Close(), code(driver.InvalidValue))
	assert.Equal(t, 1, r.dev.Stats().Leaked)
	assert.NoError(t, r.dev.Shutdown(r.ctx))
}
