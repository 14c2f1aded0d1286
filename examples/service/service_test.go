package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var good = request{Prompt: []int32{1, 2, 3}, Generate: 20}

func TestItListensOnLoopbackByDefault(t *testing.T) {
	assert.Equal(t, "127.0.0.1:8080", parseFlags(nil).listen)
}

func TestWithNoDriverItSaysSoAndExits(t *testing.T) {
	cmd := command(t.Context(), t, "gpu")
	cmd.Env = append(cmd.Env, "GPUSINK_LIBCUDA="+filepath.Join(t.TempDir(), "absent"))
	out, err := cmd.CombinedOutput()
	assert.EqualError(t, err, "exit status 1")
	assert.Contains(t, string(out), "cuda: open device 0")
	assert.Contains(t, string(out), "the worker did not start")
}

func TestBadRequestsAreRefused(t *testing.T) {
	s := start(t, "simulated")
	assert.Contains(t, strings.ToLower(s.device), "simulated")
	for body, want := range map[string]int{
		`{"prompt": [1], "generate": 1`:                    http.StatusBadRequest,
		`{"prompt": [1e12], "generate": 1}`:                http.StatusBadRequest,
		`{"prompt": [], "generate": 1}`:                    http.StatusBadRequest,
		`{"prompt": [1], "generate": -1}`:                  http.StatusBadRequest,
		`{"prompt": [1], "generate": 256}`:                 http.StatusRequestEntityTooLarge,
		`{"prompt": [1], "generate": 9223372036854775807}`: http.StatusRequestEntityTooLarge,
		strings.Repeat(" ", mostBodyBytes+1):               http.StatusRequestEntityTooLarge,
		`{"prompt": [1], "generate": 1, "fault": true}`:    http.StatusForbidden,
	} {
		status, text := s.call(s.ctx, http.MethodPost, "/decode", body)
		assert.Equal(t, want, status, "%.60s: %s", body, text)
	}
	s.answers(request{Prompt: []int32{0}, Generate: mostTokens - 1})
}

func TestABadTokenFailsOneRequestAndIsRecordedOnItsSpan(t *testing.T) {
	s, bad := start(t, "simulated", "-spans", "spans"), request{Prompt: []int32{1, -7}, Generate: 2}
	s.refuses(bad, http.StatusBadRequest, "token -7 is outside a vocabulary of 50000")
	for range slots { // One of these gets the slot that failed.
		s.answers(good)
	}
	status, _ := s.call(s.ctx, http.MethodGet, "/healthz", "")
	assert.Equal(t, http.StatusOK, status)
	assert.Zero(t, s.switches())
	assert.EqualValues(t, slots*good.Generate, s.metric("/worker/metrics", "service_tokens_total"))
	assert.Greater(t, s.metric("/worker/metrics", "gpu_peak_memory_bytes"), float64(poolPages*pageTokens*width*4))
	s.until("the failure is counted", func() bool { return s.metric("/worker/metrics", `service_failed_work_total{name="decode"}`) == 1 })

	s.stop()
	spans := strings.Split(strings.TrimSpace(s.file("spans")), "\n")
	require.Len(t, spans, slots+1)
	for _, line := range spans {
		var span struct {
			SpanContext struct{ TraceID string }
			Status      struct{ Code string }
		}
		require.NoError(t, json.Unmarshal([]byte(line), &span))
		isBad := strings.Contains(line, bad.id())
		assert.Equal(t, traceID, span.SpanContext.TraceID)
		assert.Equal(t, isBad, span.Status.Code == "Error", line)
		assert.Equal(t, isBad, strings.Contains(line, "token -7 is outside"), line)
	}
}

func TestAClientThatLeavesHarmsNobody(t *testing.T) {
	s := start(t, "simulated", "-eager", "-stall", "1h")
	ctx, leave := context.WithCancel(s.ctx)
	var client sync.WaitGroup
	client.Go(func() { s.post(ctx, request{Prompt: held(0).Prompt, Generate: mostTokens - 2}) })
	s.awaitHeld(0)
	s.until("its stream is full", func() bool { return s.metric("/worker/metrics", "gpu_unfinished_work") >= 256 })
	leave()
	client.Wait()
	s.answers(good)
	s.until("the rest of its work is skipped", func() bool { return s.metric("/worker/metrics", "gpu_canceled_failures") == 1 })
	s.release()
	s.until("it has ended", func() bool { return s.metric("/worker/metrics", "service_abandoned_total") == 1 })
	for range slots {
		s.answers(request{Prompt: []int32{5}, Generate: 2})
	}
	assert.Zero(t, s.switches())
}

func TestBystandersAreRetriedAndTheCulpritIsRefused(t *testing.T) {
	wild := request{Prompt: []int32{1}, Generate: 2, Fault: true}
	for name, c := range map[string]struct {
		culprit            request
		blame              string
		bystanders, deaths int
	}{
		"the only suspect":       {wild, "on", 0, 1},
		"one of many suspects":   {wild, "on", 4, 2},
		"named by a fatal check": {request{Prompt: []int32{trapToken}, Generate: 2}, "on", 4, 1},
		"with blame off":         {wild, "off", 4, 2},
		"a crash of the worker":  {request{Prompt: []int32{crashToken}, Generate: 2}, "on", 4, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("GPUSINK_BLAME", c.blame)
			s := start(t, "simulated", "-allow-faults", "-stall", "1h")
			var clients sync.WaitGroup
			defer clients.Wait()
			for i := range int32(c.bystanders) {
				clients.Go(func() { s.answers(held(i)) })
				s.awaitHeld(i)
			}
			for range 3 { // Copies of the culprit kill no more workers than one does.
				clients.Go(func() { s.refuses(c.culprit, http.StatusUnprocessableEntity, "it has killed a worker") })
			}
			s.until("the worker is replaced", func() bool { return s.switches() > 0 })
			s.release()
			clients.Wait()

			s.refuses(c.culprit, http.StatusUnprocessableEntity, "it has killed a worker")
			s.answers(good)
			assert.Equal(t, c.deaths, s.switches())
			s.awaitSpare()
		})
	}
}

func TestARequestThatFaultsOnlyBesideOthersKillsOneWorker(t *testing.T) {
	s, racy := start(t, "simulated", "-stall", "1h"), request{Prompt: []int32{racyToken}, Generate: 1}
	for i := range int32(3) {
		var clients sync.WaitGroup
		clients.Go(func() { s.answers(held(i)) })
		s.awaitHeld(i)
		alone := s.metric("/metrics", "service_tried_alone_total")
		clients.Go(func() { s.answers(racy) })
		s.until("a suspect waits for its turn", func() bool { return s.metric("/metrics", "service_tried_alone_total") > alone })
		s.release()
		clients.Wait()
		require.NoError(t, os.Remove(filepath.Join(s.dir, "release")))
	}
	assert.Equal(t, 1, s.switches())
}

func TestAStalledWorkerIsGoneBeforeTheNextGetsARequest(t *testing.T) {
	s, stuck := start(t, "simulated", "-stall", "1s", "-spans", "spans"), request{Prompt: []int32{stuckToken, 0}, Generate: 3}
	s.awaitSpare()
	s.answers(good)
	var client sync.WaitGroup
	client.Go(func() { s.answers(stuck) })
	s.until("the worker is retired", func() bool { return s.switches() > 0 })
	s.answers(request{Prompt: []int32{5}, Generate: 1})
	assert.Contains(t, s.file("log"), "a worker has exited pid="+s.file("0")+" ")
	assert.Regexp(t, `stalled for .*: graph .*decode.*`+stuck.id(), s.file("log"))

	client.Wait()
	assert.Contains(t, s.file("spans"), good.id(), "the stalled worker's other spans are saved too")
	assert.Regexp(t, stuck.id()+`.*stopped with requests still running; the oldest work is graph .*"Code":"Error"`, s.file("spans"))
}

// leaveWhileHeld posts a request that holds its kernel, and leaves once that is running.
func (s *service) leaveWhileHeld(q request) {
	ctx, leave := context.WithCancel(s.ctx)
	var client sync.WaitGroup
	client.Go(func() { s.post(ctx, q) })
	s.awaitHeld(q.Prompt[1])
	leave()
	client.Wait()
	require.NoError(s, os.Remove(filepath.Join(s.dir, fmt.Sprint(q.Prompt[1]))))
}

func TestAStallCountsAgainstARequestWhoseClientHasLeft(t *testing.T) {
	s := start(t, "simulated", "-stall", "1s")
	for deaths := 1; deaths <= 2; deaths++ {
		s.leaveWhileHeld(held(0))
		s.until("the worker is replaced", func() bool { return s.switches() >= deaths })
	}
	s.refuses(held(0), http.StatusUnprocessableEntity, "it has killed a worker")
	assert.Equal(t, 2, s.switches())
}
