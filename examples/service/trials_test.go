package main

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
)

const clients = 32

// trial is the size of a run. A simulated one checks the logic, and its times mean nothing.
type trial struct {
	device             string
	requests, generate int
}

func onBothDevices(t *testing.T, test func(*testing.T, trial)) {
	t.Run("simulated", func(t *testing.T) { test(t, trial{"simulated", 100, 4}) })
	t.Run("gpu", func(t *testing.T) {
		_, err := cuda.Count()
		if errors.Is(err, cuda.ErrNoGPU) && os.Getenv("GPUSINK_REQUIRE_GPU") != "1" {
			t.Skip("no GPU: ", err)
		}
		require.NoError(t, err)
		test(t, trial{"gpu", 1000, 32})
	})
}

func (tr trial) request() request {
	return request{Prompt: []int32{rand.Int32N(crashToken), rand.Int32N(vocabulary)}, Generate: tr.generate}
}

// load has each client call send until that returns false. n counts all their calls from 1.
func load(send func(n int) bool) {
	var sent atomic.Int64
	var wg sync.WaitGroup
	for range clients {
		wg.Go(func() {
			for more := true; more; {
				more = send(int(sent.Add(1)))
			}
		})
	}
	wg.Wait()
}

func TestTrialOneBadTokenInAHundredRequests(t *testing.T) {
	onBothDevices(t, func(t *testing.T, tr trial) {
		s := start(t, tr.device)
		var answered, refused atomic.Int64
		load(func(n int) bool {
			switch q := tr.request(); {
			case n > tr.requests || t.Failed():
				return false
			case n%100 == 50:
				if q.Prompt[1] = vocabulary + int32(n); s.refuses(q, http.StatusBadRequest, "is outside a vocabulary") {
					refused.Add(1)
				}
			case s.answers(q):
				answered.Add(1)
			}
			return true
		})
		assert.Zero(t, s.switches())
		t.Logf("%s: of %d requests, %d were answered right and %d refused for a bad token, with %d restarts (target: 0)",
			s.device, tr.requests, answered.Load(), refused.Load(), s.switches())
	})
}

func TestTrialAnIllegalAddress(t *testing.T) {
	onBothDevices(t, func(t *testing.T, tr trial) {
		s := start(t, tr.device, "-allow-faults")
		s.awaitSpare()
		var mu sync.Mutex
		var times []time.Time // These are the fault's sending, and each answer after it.
		var last atomic.Int64 // It is set once the culprit has been refused.
		var newest atomic.Int64
		load(func(n int) bool {
			newest.Store(int64(n))
			q, stopAt := tr.request(), int(last.Load())
			if t.Failed() || stopAt != 0 && n > stopAt {
				return false
			}
			if q.Fault = n == tr.requests/2; !q.Fault && !s.answers(q) {
				return false
			}
			mu.Lock()
			if q.Fault || len(times) > 0 {
				times = append(times, time.Now())
			}
			mu.Unlock()
			if q.Fault {
				s.refuses(q, http.StatusUnprocessableEntity, "it has killed a worker")
				last.Store(newest.Load() + int64(tr.requests/2))
			}
			return true
		})
		require.Greater(t, len(times), 2)
		assert.Contains(t, []int{1, 2}, s.switches())
		assert.Contains(t, s.file("log"), "CUDA_ERROR_ILLEGAL_ADDRESS")
		var pauses []time.Duration
		for i := range times[1:] {
			pauses = append(pauses, times[i+1].Sub(times[i]))
		}
		slices.Sort(pauses)
		slices.Reverse(pauses)
		t.Logf("%s: workers lost: %d; %d right answers followed, and the longest pauses in them were %v and %v (target: 500ms)",
			s.device, s.switches(), len(pauses), pauses[0].Round(time.Millisecond), pauses[1].Round(time.Millisecond))
	})
}

func TestTrialGraphAgainstEagerLoop(t *testing.T) {
	onBothDevices(t, func(t *testing.T, tr trial) {
		duration := 200 * time.Millisecond
		if tr.device == "gpu" {
			duration, tr.generate = 2*time.Second, 128
		}
		var device string
		rate := func(args ...string) float64 {
			s := start(t, tr.device, args...)
			defer s.stop()
			s.awaitSpare()
			var tokens atomic.Int64
			began := time.Now()
			load(func(int) bool {
				tokens.Add(int64(tr.generate))
				return s.answers(tr.request()) && time.Since(began) < duration
			})
			took := time.Since(began)
			device = s.device
			assert.Zero(t, s.switches())
			return float64(tokens.Load()) / took.Seconds()
		}
		eager, graph := rate("-eager"), rate()
		t.Logf("%s: at %d kernels a token, the eager loop gave %.0f tokens a second and the graph %.0f, which is %.1f times as many (target: 3)",
			device, layers+3, eager, graph, graph/eager)
	})
}
