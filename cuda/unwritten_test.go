package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

const unwritten = "nothing has written"

func TestMemoryThatNothingHasWrittenIsNotRead(t *testing.T) {
	everywhere(t, func(r *rig) {
		require.NoError(r, cuda.Upload(r.s, ramp(4)).Close())
		r.sync(r.s)
		for _, b := range []*cuda.Buffer[float32]{cuda.AllocOn[float32](r.s, 4), must(cuda.Alloc[float32](r.ctx, r.dev, 4))(r)} {
			err := tryDownload(r, r.s, b)
			is[*cuda.MisuseError](r, err)
			assert.ErrorContains(r, err, unwritten)
			assert.False(r, cuda.ResultOK(err))
			for _, read := range []func(into *cuda.Buffer[float32]){
				func(into *cuda.Buffer[float32]) { r.scale(r.s, b, into, 2) },
				func(into *cuda.Buffer[float32]) { cuda.Copy(r.s, into, b) },
				func(into *cuda.Buffer[float32]) {
					r.s.Replay(r.capture(func(c *cuda.Stream) { r.scale(c, b, into, 2) }))
				},
			} {
				into := cuda.Upload(r.s, ramp(4))
				read(into)
				assert.ErrorContains(r, r.s.Sync(r.ctx), unwritten)
				is[*cuda.MarkedError](r, tryDownload(r, r.s, into))
			}
		}
	})
}

func TestWhatCountsAsWriting(t *testing.T) {
	everywhere(t, func(r *rig) {
		naming := func(a cuda.Arg) { r.s.Launch(r.kernel("noop"), one, cuda.Indirect(a)) }
		for name, write := range map[string]func(*cuda.Buffer[float32]){
			"Out":       func(b *cuda.Buffer[float32]) { naming(b.Out()) },
			"InOut":     func(b *cuda.Buffer[float32]) { naming(b.InOut()) },
			"Shared":    func(b *cuda.Buffer[float32]) { naming(b.Shared()) },
			"Addr":      func(b *cuda.Buffer[float32]) { b.Addr() },
			"ClearMark": func(b *cuda.Buffer[float32]) { require.NoError(r, b.ClearMark()) },
		} {
			b := cuda.AllocOn[float32](r.s, 4)
			write(b)
			assert.NoError(r, tryDownload(r, r.s, b), name)
		}
		owner := cuda.Upload(r.s, ramp(4))
		r.sync(r.s)
		assert.Equal(r, ramp(4), download(r, r.s, must(cuda.Borrow[float32](r.dev, owner.Addr(), 4, nil))(r)))
		require.NoError(r, owner.Close())
	})
}

func TestACopyNeedsEveryByteWrittenAndAKernelNeedsOne(t *testing.T) {
	everywhere(t, func(r *rig) {
		b, out := cuda.AllocOn[float32](r.s, 8), cuda.AllocOn[float32](r.s, 4)
		front, back := must(b.Slice(0, 4))(r), must(b.Slice(4, 8))(r)
		front.Upload(r.s, ramp(4))
		r.scale(r.s, b, out, 1)
		assert.Equal(r, ramp(4), download(r, r.s, out))
		assert.Equal(r, ramp(4), download(r, r.s, front))
		assert.ErrorContains(r, tryDownload(r, r.s, back), unwritten)
		assert.ErrorContains(r, tryDownload(r, r.s, b), unwritten)
		back.Fill(r.s, 9)
		assert.Equal(r, []float32{1, 2, 3, 4, 9, 9, 9, 9}, download(r, r.s, b))
	})
}

func TestACapturedUploadWritesNothingUntilItIsReplayed(t *testing.T) {
	everywhere(t, func(r *rig) {
		var table *cuda.Buffer[float32]
		g := r.capture(func(c *cuda.Stream) { table = cuda.Upload(c, ramp(4)) })
		assert.ErrorContains(r, tryDownload(r, r.s, table), unwritten)
		r.s.Replay(g)
		assert.Equal(r, ramp(4), download(r, r.s, table))
		require.NoError(r, g.Close())
	})
}

func TestAnAddressTakenInARunWritesNothing(t *testing.T) {
	everywhere(t, func(r *rig) {
		in, out, unnamed := cuda.AllocOn[byte](r.s, 4), cuda.AllocOn[byte](r.s, 4), cuda.AllocOn[byte](r.s, 4)
		g := r.capture(func(c *cuda.Stream) {
			c.Run("library", func(n cuda.Native) error {
				in.Addr()
				unnamed.Addr()
				r.ok(r.base.MemsetAsync(driver.Ptr(out.Addr()), 7, 1, 4, driver.Stream(n.Stream)))
				return nil
			}, in.In(), out.Out())
		})
		assert.NoError(r, tryDownload(r, r.s, unnamed))
		assert.ErrorContains(r, tryDownload(r, r.s, out), unwritten)
		r.s.Replay(g)
		assert.ErrorContains(r, r.s.Sync(r.ctx), unwritten)
		in.Addr()
		r.s.Replay(g)
		assert.Equal(r, []byte{7, 7, 7, 7}, download(r, r.s, out))
		require.NoError(r, g.Close())
	})
}

func TestACapturedRunThatSharesMemoryMustQueueSomething(t *testing.T) {
	everywhere(t, func(r *rig) {
		pool := cuda.Upload(r.s, ramp(4))
		_, err := r.dev.Capture(r.ctx, func(c *cuda.Stream) error {
			c.Run("idle", func(cuda.Native) error { return nil }, pool.Shared())
			return nil
		})
		assert.ErrorContains(r, err, "put nothing on the stream")
	})
}
