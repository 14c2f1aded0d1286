package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var table = weights()

// expected decodes on the CPU, with no pages, slots or streams.
func expected(q request) []int32 {
	tokens := slices.Clone(q.Prompt)
	var history [][width]uint32
	for at := 0; len(tokens) < len(q.Prompt)+q.Generate; at++ {
		var state, next [width]uint32
		for i := range state {
			state[i] = scramble(table[tokens[at]] + uint32(i))
		}
		history = append(history, state)
		for i := 0; i < width && at > 0; i++ {
			state[i] += history[at-1][i] + history[at/2][i]
		}
		for layer := range uint32(layers) {
			for i := range next {
				next[i] = scramble(state[i] + 3*state[(i+1)%width] + layer)
			}
			state = next
		}
		if at+1 == len(tokens) {
			tokens = append(tokens, int32(state[0]%vocabulary))
		}
	}
	return tokens[len(q.Prompt):]
}

// service is a running supervisor and its workers, each a real process.
type service struct {
	*testing.T
	ctx         context.Context // It ends a test that hangs.
	url, device string
	dir         string
	client      *http.Client
	stop        func()
}

func command(ctx context.Context, t *testing.T, device string, args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(ctx, self, append([]string{"-listen", "127.0.0.1:0"}, args...)...)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), deviceVariable+"="+device, "GORACE=atexit_sleep_ms=0")
	return cmd
}

func start(t *testing.T, device string, args ...string) *service {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	cmd := command(ctx, t, device, args...)
	s := &service{T: t, ctx: ctx, dir: cmd.Dir, client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 2 * slots}}}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	require.NoError(t, err)
	cmd.Env, cmd.Stderr = append(cmd.Env, signalsVariable+"="+s.dir), log
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, errors.Join(cmd.Start(), log.Close()))
	s.stop = sync.OnceFunc(func() {
		s.release()
		s.client.CloseIdleConnections()
		assert.NoError(t, errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait()))
		assert.NotRegexp(t, "(?m)^FAIL|DATA RACE|no owner", s.file("log"))
		if t.Failed() {
			t.Log(s.file("log"))
		}
	})
	t.Cleanup(s.stop)
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	s.url, s.device, _ = strings.Cut(strings.TrimSpace(line), " ")
	return s
}

func (s *service) file(name string) string {
	data, err := os.ReadFile(filepath.Join(s.dir, name))
	assert.NoError(s, err)
	return string(data)
}

// call gives status 0 and the error's text if there is no response.
func (s *service) call(ctx context.Context, method, path, body string) (status int, text string) {
	req, err := http.NewRequestWithContext(ctx, method, s.url+path, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	req.Header.Set("Traceparent", "00-"+traceID+"-00f067aa0ba902b7-01")
	resp, err := s.client.Do(req)
	if err != nil {
		return 0, err.Error()
	}
	data, err := io.ReadAll(resp.Body)
	if err = errors.Join(err, resp.Body.Close()); err != nil {
		return 0, err.Error()
	}
	return resp.StatusCode, string(data)
}

const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"

func (s *service) post(ctx context.Context, q request) (status int, text string) {
	body, err := json.Marshal(q)
	assert.NoError(s, err)
	return s.call(ctx, http.MethodPost, "/decode", string(body))
}

// answers checks a request's answer against the CPU's.
func (s *service) answers(q request) bool {
	status, text := s.post(s.ctx, q)
	var got answer
	return assert.Equal(s, http.StatusOK, status, text) && assert.NoError(s, json.Unmarshal([]byte(text), &got)) &&
		assert.Equal(s, expected(q), got.Tokens)
}

func (s *service) refuses(q request, wantStatus int, wantText string) bool {
	status, text := s.post(s.ctx, q)
	return assert.Equal(s, wantStatus, status, text) && assert.Contains(s, text, wantText)
}

// metric scrapes one value. A counter that has not counted yet is 0.
func (s *service) metric(path, name string) float64 {
	_, page := s.call(s.ctx, http.MethodGet, path, "")
	m := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + ` (\S+)$`).FindStringSubmatch(page)
	if m == nil {
		return 0
	}
	value, err := strconv.ParseFloat(m[1], 64)
	assert.NoError(s, err)
	return value
}

func (s *service) switches() int { return int(s.metric("/metrics", "service_switches_total")) }

func (s *service) until(what string, done func() bool) {
	for !done() {
		require.NoError(s, s.ctx.Err(), "waiting until %s", what)
		time.Sleep(2 * time.Millisecond)
	}
}

func (s *service) awaitSpare() {
	s.until("the spares are warm", func() bool {
		return int(s.metric("/metrics", "service_workers_started_total")) == s.switches()+1+spares
	})
}

func held(i int32) request { return request{Prompt: []int32{heldToken, i}, Generate: 3} }

func (s *service) awaitHeld(i int32) {
	s.until("the request is running", func() bool { return exists(filepath.Join(s.dir, fmt.Sprint(i))) })
}

func (s *service) release() {
	assert.NoError(s, os.WriteFile(filepath.Join(s.dir, "release"), nil, 0o600))
}
