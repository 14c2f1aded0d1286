package cuda_test

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testgpu"
)

func TestTheHandlerGetsWhatHasNoOwner(t *testing.T) {
	handled := make(chan error, 8)
	everywhere(t, func(r *rig) {
		request := r.stream(cuda.Label("request"))
		request.Launch(nil, one)
		require.NoError(r, request.Close())
		r.sync(r.s)
		assert.ErrorContains(r, <-handled, `on stream "request"`)
		r.s.Launch(nil, one)
		assert.Error(r, r.dev.Sync(r.ctx), "a live stream's failure has an owner")
		assert.Empty(r, handled)
	}, cuda.Handler(func(err error) { handled <- err }))
}

func TestFinishedWorkLetsGoWithoutASync(t *testing.T) {
	inBothModes(t, func(r *rig) {
		before := r.dev.Stats()
		release := r.holdUsing(r.s, cuda.Indirect(cuda.Upload(r.s, ramp(256)).In()))
		r.collect()
		busy := r.dev.Stats()
		assert.EqualValues(r, 1024, busy.DeviceBytes)
		assert.Positive(r, busy.Unfinished)
		assert.Equal(r, 2, busy.PendingReleases)
		release()
		r.until("all is released", func() bool { return r.dev.Stats().Live == before.Live })
		assert.Zero(r, r.dev.Stats().DeviceBytes)
	})
}

func ourGoroutines() (stacks []string) {
	buf := make([]byte, 1<<22)
	for stack := range strings.SplitSeq(string(buf[:runtime.Stack(buf, true)]), "\n\n") {
		for _, pkg := range []string{"stream", "stream/internal/serial", "finalizer", "cuda"} {
			if strings.Contains(stack, "created by github.com/gpusink/gpusink/"+pkg+".") {
				stacks = append(stacks, stack)
			}
		}
	}
	return stacks
}

func TestAnIdleDeviceHasNoGoroutines(t *testing.T) {
	inBothModes(t, func(r *rig) {
		release := r.hold(r.s)
		assert.NotEmpty(r, ourGoroutines())
		release()
		<-status(r.s)
		r.until("they have all ended", func() bool { return len(ourGoroutines()) == 0 })
	})
}

func TestErrorsAreStructuredForLogs(t *testing.T) {
	r := simulated(t, testgpu.Config{})
	cuda.AllocOn[byte](r.s, tebibyte)
	guilty := r.fault(r.s)
	var out bytes.Buffer
	slog.New(slog.NewJSONHandler(&out, nil)).Error("sync", "err", r.s.Sync(r.ctx))
	var got struct {
		Err struct {
			Result struct {
				Cause    struct{ Code int }
				Suspects map[string]struct{ Name, Site string }
			}
			Work map[string]struct{ Cause struct{ Bytes int64 } }
		}
	}
	require.NoError(t, json.Unmarshal(out.Bytes(), &got))
	assert.Equal(t, 700, got.Err.Result.Cause.Code)
	assert.Equal(t, guilty, got.Err.Result.Suspects["0"].Site)
	assert.EqualValues(t, tebibyte, got.Err.Work["0"].Cause.Bytes)
}

func TestStatsNameTheOldestWorkAndThePeak(t *testing.T) {
	everywhere(t, func(r *rig) {
		require.NoError(r, must(cuda.Alloc[byte](r.ctx, r.dev, 1000))(r).Close())
		later, before := r.stream(), time.Now()
		first := r.hold(r.s)
		r.until("the clock moves", func() bool { return r.dev.Stats().OldestAge > time.Millisecond })
		second := r.hold(later)
		stats := r.dev.Stats()
		assert.Contains(r, stats.Oldest, `kernel "gate", launch 1 on stream "main", from cuda/`)
		assert.LessOrEqual(r, stats.OldestAge, time.Since(before))
		first()
		second()
		require.NoError(r, r.dev.Sync(r.ctx))
		stats = r.dev.Stats()
		assert.Empty(r, stats.Oldest)
		assert.Zero(r, stats.OldestAge)
		assert.Equal(r, []int64{0, 1000}, []int64{stats.DeviceBytes, stats.PeakDeviceBytes})
	})
}

func TestWithBlameOffStatsNameTheOldestStream(t *testing.T) {
	everywhere(t, func(r *rig) {
		r.hold(r.s)
		assert.Equal(r, `work on stream "main"`, r.dev.Stats().Oldest)
	}, cuda.NoBlame())
}
