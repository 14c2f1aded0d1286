//go:build unix

package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var good = request{Prompt: []int32{1, 2, 3}, Generate: 20}

func TestItListensOnLoopbackByDefault(t *testing.T) {
	assert.Equal(t, "127.0.0.1:8080", parseFlags(nil).listen)
}

func TestIfItCannotStartItSaysWhyAndExits(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	t.Setenv("GPUSINK_LIBCUDA", filepath.Join(t.TempDir(), "absent"))
	for device, want := range map[string]string{"gpu": "cuda: open device 0", "simulated": "invalid port"} {
		t.Setenv(deviceVariable, device)
		out, err := exec.CommandContext(t.Context(), self, "-listen", "127.0.0.1:99999").CombinedOutput()
		assert.EqualError(t, err, "exit status 1")
		assert.Contains(t, string(out), want)
	}
}

func TestBadRequestsAreRefusedByName(t *testing.T) {
	s := start(t, "simulated")
	for body, want := range map[string]string{
		`{"prompt": [1], "generate": 1} {}`:                `400 .* one JSON object`,
		`{"prompt": [1e12], "generate": 1}`:                `400 .* 1e12 .*prompt`,
		`{"prompt": [1, null], "generate": 1}`:             `400 .* "prompt" has a null`,
		`{"prompt": [1], "generate": 1, "seed": 1}`:        `400 .* "seed" is not a field`,
		`{"prompt": [1], "generate": 1, "generate": 2}`:    `400 .* "generate" is given twice`,
		`{"generate": 1, "gener\u0061te": 2}`:              `400 .* "generate" is given twice`,
		`{"prompt": [1], "generate": "prompt"}`:            `400 .* string into .*generate`,
		`null`:                                             `400 "prompt" needs`,
		`{"prompt": [], "generate": 1}`:                    `400 "prompt" needs`,
		`{"prompt": [1], "generate": -1}`:                  `400 "generate" must`,
		`{"prompt": [1], "generate": 256}`:                 `413 .* over 256 tokens`,
		`{"prompt": [1], "generate": 9223372036854775807}`: `413 .* over 256 tokens`,
		`{"prompt": [1], "generate": 1, "fault": true}`:    `403 .* -allow-faults`,
		"\uFEFF" + `{"prompt": [1], "generate": 1}`:        `200 {"tokens"`,
	} {
		assert.Regexp(t, want, s.call(s.ctx, http.MethodPost, "/decode", body), body)
	}
	s.answers(request{Prompt: []int32{0}, Generate: mostTokens - 1})
}

// begin sends the start of a request, and no more. The function that it returns reads the reply.
func (s *service) begin(header, body string) func() string {
	c, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	require.NoError(s, err)
	s.Cleanup(func() { assert.NoError(s, c.Close()) })
	_, err = fmt.Fprintf(c, "POST /decode HTTP/1.1\r\nHost: service\r\n%s\r\n\r\n%s", header, body)
	require.NoError(s, err)
	return func() string { return reply(http.ReadResponse(bufio.NewReader(c), nil)) }
}

func TestAClientsHostAddsNoMetrics(t *testing.T) {
	s := start(t, "simulated")
	assert.Regexp(t, "^400", s.begin("Content-Length: 2", "{}")())
	s.until("the request is counted", func() bool { return strings.Contains(s.get("/metrics"), `status_code="400"`) })
	assert.NotContains(t, s.get("/metrics"), `server_address="service"`)
}

func TestClientsThatNeverFinishShutNobodyOut(t *testing.T) {
	s := start(t, "simulated")
	var last func() string
	for range mostAdmitted {
		last = s.begin("Content-Length: 30", "{")
	}
	s.answers(good)
	assert.Contains(t, s.begin("Content-Length: 20000", "{")(), "413 the body is over")
	assert.Contains(t, s.begin("Transfer-Encoding: chunked", "ffff\r\n"+strings.Repeat(" ", 2*mostBytes))(), "413 the body is over")
	assert.Contains(t, last(), "408 the body did not arrive")
}

func TestSIGTERMLetsRequestsFinishAndIsQuiet(t *testing.T) {
	s := start(t, "simulated", "-stall", "1h")
	workers := s.workers()
	var client sync.WaitGroup
	client.Go(func() { s.answers(held(0)) })
	s.awaitHeld(0)
	s.begin("Content-Length: 30", "{")
	before := s.file("log")
	for _, pid := range append(workers, s.pid) { // A service manager signals every process.
		require.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
	}
	s.until("it turns requests away", func() bool { return s.post(s.ctx, good) == "503 the service is stopping\n" })
	s.stop()
	client.Wait()
	assert.Equal(t, before, s.file("log"))
}

func TestABadTokenFailsOneRequestAndIsTraced(t *testing.T) {
	s := start(t, "simulated", "-spans", "spans")
	assert.Zero(t, s.metric("/worker/metrics", "service_failed_work_total"))
	assert.Regexp(t, "^400 .*token -7 is outside a vocabulary of 50000", s.post(s.ctx, request{Prompt: []int32{1, -7}, Generate: 2}))
	for range slots { // One of these gets the slot that failed.
		s.answers(good)
	}
	assert.Equal(t, "200 ", s.get("/healthz"))
	assert.Zero(t, s.switches())
	assert.EqualValues(t, slots*good.Generate, s.metric("/worker/metrics", "service_tokens_total"))
	assert.Greater(t, s.metric("/worker/metrics", "gpu_peak_memory_bytes"), float64(poolPages*pageTokens*width*4))
	s.until("the failure is counted", func() bool { return s.metric("/worker/metrics", "service_failed_work_total") == 1 })
	assert.Regexp(t, `service_failed_work_total \S+ # {.*trace_id="`+traceID, s.get("/worker/metrics"))

	s.stop()
	spans := s.file("spans")
	assert.Equal(t, 3*(slots+1), strings.Count(spans, `"SpanContext":{"TraceID":"`+traceID), "two servers and a client for each request")
	assert.Regexp(t, `"SpanKind":2.*token -7 is outside.*"Code":"Unset".*"decoder-worker"`, spans)
	assert.NotRegexp(t, `"SpanKind":2.*"Code":"Error"`, spans)
}

// kill returns once the supervisor has seen the workers exit.
func (s *service) kill(signal syscall.Signal, pids ...int) {
	for _, pid := range pids {
		require.NoError(s, syscall.Kill(pid, signal))
	}
	for _, pid := range pids {
		s.until("a worker has exited", func() bool { return strings.Contains(s.file("log"), fmt.Sprintf("exited pid=%d ", pid)) })
	}
}

func TestDeadAndFrozenSparesAreReplaced(t *testing.T) {
	t.Parallel() // A frozen worker takes ten seconds to be found and killed.
	s := start(t, "simulated")
	s.kill(syscall.SIGKILL, s.workers()[1:]...)
	s.kill(syscall.SIGSTOP, s.workers()[1:]...)
	s.workers()
	assert.Zero(t, s.switches())
}

func TestNoRequestIsBlamedForAWorkerThatNeverSawIt(t *testing.T) {
	t.Parallel() // A frozen worker takes ten seconds to be found and killed.
	s := start(t, "simulated")
	s.kill(syscall.SIGKILL, s.workers()...)
	s.answers(good)
	for _, pid := range s.workers() { // A frozen worker's socket still takes the request.
		require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	}
	s.answers(good)
	assert.Zero(t, s.metric("/metrics", "service_tried_alone_total"))
}

func TestASuspectRunsAloneUntilACulpritIsFound(t *testing.T) {
	t.Setenv("GPUSINK_GUARD", "off")
	s := start(t, "simulated", "-stall", "1h")
	var client sync.WaitGroup
	client.Go(func() { s.answers(held(0)) })
	s.awaitHeld(0)
	s.kill(syscall.SIGKILL, s.workers()[0])
	s.release()
	client.Wait()
	s.answers(held(0))
	s.bans(request{Prompt: []int32{trapToken}, Generate: 1})
	s.answers(held(0))
	assert.EqualValues(t, 2, s.metric("/metrics", "service_tried_alone_total"))
}

func TestBystandersAreRetriedAndTheCulpritIsRefused(t *testing.T) {
	wild := request{Prompt: []int32{1}, Generate: 2, Fatal: true}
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
			t.Setenv("GPUSINK_GUARD", "off") // Under the guard, a fatal check fails only its launch.
			s := start(t, "simulated", "-allow-faults", "-stall", "1h")
			var clients sync.WaitGroup
			defer clients.Wait()
			for i := range int32(c.bystanders) {
				clients.Go(func() { s.answers(held(i)) })
				s.awaitHeld(i)
			}
			for range 3 { // Copies of the culprit kill no more workers than one does.
				clients.Go(func() { s.bans(c.culprit) })
			}
			s.until("the worker is replaced", func() bool { return s.switches() > 0 })
			s.release()
			clients.Wait()

			s.bans(c.culprit)
			s.answers(good)
			assert.Equal(t, c.deaths, s.switches())
		})
	}
}

func TestAStallCountsAgainstARequestWhoseClientHasLeft(t *testing.T) {
	s := start(t, "simulated", "-stall", "1s")
	for deaths := 1; deaths <= 2; deaths++ {
		ctx, leave := context.WithCancel(s.ctx)
		go s.post(ctx, held(0))
		s.awaitHeld(0)
		leave()
		require.NoError(t, os.Remove(filepath.Join(s.dir, "0")))
		s.until("the worker is retired", func() bool { return s.switches() == deaths })
		s.answers(good)
		assert.Equal(t, deaths, strings.Count(s.file("log"), "exited pid="), "it is gone before the next gets a request")
	}
	assert.Regexp(t, `cause="stalled for .*: graph .*decode.*`+held(0).id(), s.file("log"))
	s.bans(held(0))
}
