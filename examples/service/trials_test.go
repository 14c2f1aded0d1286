package main

import (
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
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
	device                     string
	requests, generate, rounds int
}

func onBothDevices(t *testing.T, test func(*testing.T, trial)) {
	t.Run("simulated", func(t *testing.T) { test(t, trial{"simulated", 100, 4, 1}) })
	t.Run("gpu", func(t *testing.T) {
		_, err := cuda.Count()
		if errors.Is(err, cuda.ErrNoGPU) && os.Getenv("GPUSINK_REQUIRE_GPU") != "1" {
			t.Skip("no GPU: ", err)
		}
		require.NoError(t, err)
		test(t, trial{"gpu", 1000, 32, 3})
	})
}

// load sends the trial's requests from all the clients. Those that bad picks, it must send itself.
// The others are checked, and load gives the times of their answers.
func (s *service) load(tr trial, bad func(n int, q request) bool) (times []time.Time) {
	var mu sync.Mutex
	var sent atomic.Int64
	var running sync.WaitGroup
	for range clients {
		running.Go(func() {
			for n := int(sent.Add(1)); n <= tr.requests && !s.Failed(); n = int(sent.Add(1)) {
				q := request{Prompt: []int32{rand.Int32N(crashToken), rand.Int32N(vocabulary)}, Generate: tr.generate}
				if !bad(n, q) && s.answers(q) {
					mu.Lock()
					times = append(times, time.Now())
					mu.Unlock()
				}
			}
		})
	}
	running.Wait()
	require.False(s, s.Failed())
	return times
}

func TestTrialOneBadTokenInAHundredRequests(t *testing.T) {
	onBothDevices(t, func(t *testing.T, tr trial) {
		s := start(t, tr.device)
		answered := len(s.load(tr, func(n int, q request) bool {
			if n%100 != 50 {
				return false
			}
			q.Prompt[1] = vocabulary + int32(n)
			return assert.Regexp(t, "^400 .*is outside a vocabulary", s.post(s.ctx, q))
		}))
		assert.Zero(t, s.switches())
		t.Logf("%s: of %d requests, %d were answered right and %d refused for a bad token, with %d restarts (target: 0)",
			s.device, tr.requests, answered, tr.requests-answered, s.switches())
	})
}

func TestTrialOneWildPointerInAHundredRequests(t *testing.T) {
	onBothDevices(t, func(t *testing.T, tr trial) {
		t.Setenv("GPUSINK_GUARD", "")
		guarded := start(t, tr.device, "-allow-faults")
		t.Setenv("GPUSINK_GUARD", "off")
		services, rates := []*service{guarded, start(t, tr.device)}, [2][]float64{}
		for _, s := range services {
			s.workers()
		}
		tr.generate *= 4
		for round := range 2 * tr.rounds {
			s, began := services[round%2], time.Now()
			answered := len(s.load(tr, func(n int, q request) bool {
				q.Fault = s == guarded && n%100 == 50
				return q.Fault && assert.Regexp(t, `^500 .*"attend".* buffer "pages"`, strings.ReplaceAll(s.post(s.ctx, q), "\n", " "))
			}))
			rates[round%2] = append(rates[round%2], float64(answered*tr.generate)/time.Since(began).Seconds())
		}
		assert.Zero(t, guarded.switches())
		with, without := slices.Sorted(slices.Values(rates[0]))[tr.rounds/2], slices.Sorted(slices.Values(rates[1]))[tr.rounds/2]
		t.Logf("%s: no restart, and %.0f tokens a second, which is %.1f%% of the unguarded %.0f (target: 90%%)", guarded.device, with, 100*with/without, without)
	})
}

func TestTrialAnIllegalAddress(t *testing.T) {
	onBothDevices(t, func(t *testing.T, tr trial) {
		s := start(t, tr.device, "-allow-faults")
		s.workers()
		times := s.load(tr, func(n int, q request) bool {
			q.Fatal = n == tr.requests/3
			return q.Fatal && s.bans(q)
		})
		assert.Contains(t, []int{1, 2}, s.switches())
		s.until("the cause is logged", func() bool { return strings.Contains(s.file("log"), "CUDA_ERROR_ILLEGAL_ADDRESS") })
		var pauses []time.Duration
		for i := range times[1:] {
			pauses = append(pauses, times[i+1].Sub(times[i]).Round(time.Millisecond))
		}
		slices.Sort(pauses)
		t.Logf("%s: workers lost: %d; the other %d requests were answered right, and the two longest pauses were %v (target: 500ms)",
			s.device, s.switches(), len(times), pauses[len(pauses)-2:])
	})
}

func TestTrialGraphAgainstEagerLoop(t *testing.T) {
	onBothDevices(t, func(t *testing.T, tr trial) {
		tr.requests, tr.generate = tr.requests/2, tr.generate*4
		rate := func(args ...string) float64 {
			s := start(t, tr.device, args...)
			defer s.stop()
			s.workers()
			began := time.Now()
			times := s.load(tr, func(int, request) bool { return false })
			rate := float64(len(times)*tr.generate) / time.Since(began).Seconds()
			assert.Zero(t, s.switches())
			t.Logf("%s, with the flags %v: %.0f tokens a second, at %d kernels a token", s.device, args, rate, layers+3)
			return rate
		}
		t.Logf("the graph is %.1f times as fast as the eager loop (target: 3)", rate()/rate("-eager"))
	})
}
