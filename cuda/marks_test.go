package cuda_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/testgpu"
)

const tebibyte = 1 << 40

func TestHugeAllocationFailsAtItsRead(t *testing.T) {
	inBothModes(t, func(r *rig) {
		huge := cuda.AllocOn[byte](r.s, tebibyte, cuda.Label("huge"))
		err := tryDownload(r, r.s, must(huge.Slice(0, 16))(r))
		assert.False(r, cuda.ResultOK(err))
		assert.ErrorContains(r, err, "1099511627776")
		assert.NotContains(r, err.Error(), "poisoned")
		oom := as[*cuda.OutOfMemoryError](r, err)
		assert.EqualValues(r, tebibyte, oom.Bytes)
		assert.Positive(r, oom.Total)
		assert.Empty(r, as[*cuda.SyncError](r, err).Work, "the failure is told once")

		assert.Equal(r, ramp(4), download(r, r.s, cuda.Upload(r.s, ramp(4))))

		huge.Fill(r.s, 0)
		is[*cuda.OutOfMemoryError](r, huge.ClearMark())
		is[*cuda.OutOfMemoryError](r, tryDownload(r, r.s, must(huge.Slice(0, 1))(r)))
		assert.Zero(r, huge.Addr())
		assert.NoError(r, huge.Close())
	})
}

func TestWorkDownstreamOfAFailureIsSkipped(t *testing.T) {
	everywhere(t, func(r *rig) {
		huge, made := cuda.AllocOn[float32](r.s, tebibyte/4, cuda.Label("huge")), line(0)
		a, b := cuda.AllocOn[float32](r.s, 8), cuda.AllocOn[float32](r.s, 8, cuda.Label("out"))
		x, y := cuda.Upload(r.s, ramp(8)), cuda.AllocOn[float32](r.s, 8)
		r.scale(r.s, huge, a, 2)
		r.scale(r.s, x, y, 1)
		r.scale(r.s, a, b, 2)
		assert.Equal(r, 1, r.faults.Calls(testgpu.OpLaunchKernel))

		got := make([]float32, 8)
		err := y.Download(r.ctx, r.s, got)
		assert.True(r, cuda.ResultOK(err))
		assert.Equal(r, ramp(8), got)
		assert.Len(r, as[*cuda.SyncError](r, err).Work, 1, "the skips add nothing")

		err = tryDownload(r, r.s, b)
		assert.False(r, cuda.ResultOK(err))
		assert.ErrorContains(r, err, `buffer "out" holds no good data: kernel "scale", launch 3`)
		assert.ErrorContains(r, err, `skipped after allocation of buffer "huge" on stream "main", from `+made)
		assert.Equal(r, ramp(8), download(r, r.s, x), "inputs are never marked")
	})
}

func TestMarksReachOtherStreams(t *testing.T) {
	inBothModes(t, func(r *rig) {
		other := r.stream()
		x, y := cuda.Upload(r.s, ramp(4)), cuda.AllocOn[float32](other, 4)
		r.failNext(testgpu.OpLaunchKernel)
		r.scale(r.s, x, x, 2)
		assert.ErrorIs(r, r.s.Sync(r.ctx), code(driver.InvalidValue))
		r.sync(r.s)

		is[*cuda.MarkedError](r, tryDownload(r, other, x))
		r.scale(other, x, y, 2)
		err := other.Sync(r.ctx)
		assert.True(r, as[*cuda.WorkError](r, err).Skipped, "a stream hears that its own work did not run")
		assert.False(r, cuda.ResultOK(err))
		assert.ErrorIs(r, tryDownload(r, r.s, y), code(driver.InvalidValue))
	})
}

func TestWhatClearsAMark(t *testing.T) {
	everywhere(t, func(r *rig) {
		b := cuda.Upload(r.s, ramp(4))
		low, high := must(b.Slice(0, 2))(r), must(b.Slice(2, 4))(r)
		good := func(b *cuda.Buffer[float32]) bool { return cuda.ResultOK(tryDownload(r, r.s, b)) }

		r.spoil(r.s, low)
		assert.False(r, good(high), "sub-ranges share the mark")
		low.Fill(r.s, 1)
		assert.False(r, good(low), "a partial write does not clear it")
		r.s.Launch(r.kernel("store"), one, b.InOut())
		assert.False(r, good(b), "nor does InOut")
		b.Fill(r.s, 1)
		assert.True(r, good(b), "a write of all of it does")

		r.spoil(r.s, b)
		require.NoError(r, b.ClearMark())
		assert.True(r, good(b), "and so can its owner")
	})
}

func TestPartsOfAnArenaHaveTheirOwnMarks(t *testing.T) {
	everywhere(t, func(r *rig) {
		arena := cuda.Upload(r.s, ramp(10))
		parts := must(arena.Split(2, 0, 3, 4))(r)
		r.spoil(r.s, parts[2])
		require.Error(r, r.s.Sync(r.ctx))
		assert.Equal(r, ramp(2), download(r, r.s, parts[0]))
		assert.Equal(r, ramp(9)[5:], download(r, r.s, parts[3]))
		is[*cuda.MarkedError](r, tryDownload(r, r.s, parts[2]))
		is[*cuda.MarkedError](r, tryDownload(r, r.s, arena))
		parts[2].Fill(r.s, 0)
		assert.Equal(r, []float32{1, 2, 0, 0, 0, 6, 7, 8, 9, 10}, download(r, r.s, arena))

		r.hold(r.s)
		parts[0].Fill(r.s, 1)
		other := r.stream()
		parts[3].Fill(other, 1)
		r.sync(other) // it would wait for ever if parts conflicted
	})
}

func TestAReadAnswersForWhatItWasQueuedAgainst(t *testing.T) {
	inBothModes(t, func(r *rig) {
		b, got := cuda.Upload(r.s, ramp(4)), make([]float32, 4)
		release := r.hold(r.s)
		done := make(chan error)
		go func() { done <- b.Download(r.ctx, r.s, got) }()
		r.until("the read is queued", func() bool { return r.faults.Calls(testgpu.OpMemcpyDtoHAsync) == 1 })
		r.spoil(r.s, b)
		release()
		assert.True(r, cuda.ResultOK(<-done))
		assert.Equal(r, ramp(4), got)
		is[*cuda.MarkedError](r, tryDownload(r, r.s, b))
	})
}

func TestBuffersAreOrderedAcrossStreams(t *testing.T) {
	inBothModes(t, func(r *rig) {
		second, third := r.stream(), r.stream()
		x, y := cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4))
		release := r.hold(r.s)
		r.scale(r.s, x, x, 2)
		r.scale(second, x, y, 10) // after the write
		x.Fill(third, 0)          // after that read
		is[*cuda.TimeoutError](r, third.Sync(soon(r)))
		release()
		assert.Equal(r, []float32{20, 40, 60, 80}, download(r, third, y))
		assert.Equal(r, make([]float32, 4), download(r, r.s, x))
	})
}

func TestReadersDoNotWaitForEachOther(t *testing.T) {
	inBothModes(t, func(r *rig) {
		other := r.stream()
		first := r.hold(r.s)
		x := cuda.Upload(r.s, ramp(4))
		r.holdUsing(r.s, cuda.Indirect(x.In()))
		y := cuda.AllocOn[float32](other, 4)
		r.scale(other, x, y, 2)
		first()
		assert.Equal(r, []float32{2, 4, 6, 8}, download(r, other, y))
		idle, err := r.s.Poll()
		require.NoError(r, err)
		assert.False(r, idle, "the first reader is still running")
	})
}

func TestALibrarysRefusalMarksItsOutput(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	x, y, shapes := cuda.Upload(r.s, ramp(4)), cuda.Upload(r.s, ramp(4)), errors.New("shapes differ")
	r.s.Refuse("add", nil, y.Out())
	r.sync(r.s)
	r.s.Refuse("add", shapes, x.In(), y.Out())
	assert.ErrorContains(t, r.s.Sync(r.ctx), line(-1)+": shapes differ")
	assert.ErrorIs(t, tryDownload(r, r.s, y), shapes)
	assert.Equal(t, ramp(4), download(r, r.s, x))
}

func TestAnEmptyPartMarksNoNeighbour(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	arena := cuda.Upload(r.s, ramp(8))
	r.spoil(r.s, must(arena.Split(4, 0, 4))(r)[1])
	require.Error(t, r.s.Sync(r.ctx))
	assert.Equal(t, ramp(8), download(r, r.s, arena))
}

func TestADeadStreamStillMarksAnotherDevicesOutput(t *testing.T) {
	r := simulated(t, testgpu.Config{Devices: 2})
	far := must(r.device(1).NewStream())(r)
	y := cuda.Upload(far, ramp(4))
	r.fault(r.s)
	<-r.dev.Poisoned()
	y.Fill(r.s, 7)
	is[*cuda.MarkedError](t, tryDownload(r, far, y))
}
