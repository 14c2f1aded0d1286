package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/hardware"
)

const asMain = "GPUSINK_TEST_AS_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asMain) != "" {
		main()
		return
	}
	m.Run()
}

type process struct {
	*exec.Cmd
	url, device string
	stderr      bytes.Buffer // to be read after Wait
}

func command(t *testing.T, args ...string) *process {
	self, err := os.Executable()
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	p := &process{Cmd: exec.CommandContext(ctx, self, append(args, "-port=0")...)}
	p.Env, p.Stderr = append(os.Environ(), asMain+"=1", "GPUSINK_BLAME=", "GORACE=atexit_sleep_ms=0"), &p.stderr
	return p
}

func launch(t *testing.T, args ...string) *process {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send a process an interrupt")
	}
	p := command(t, args...)
	stdout, err := p.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, p.Start())
	t.Cleanup(func() { _ = p.Wait() }) // a test that got to its end has waited already
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatalf("the server did not start: %v\n%s", p.Wait(), &p.stderr)
	}
	p.url, p.device, _ = strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "listening on "), " with ")
	require.Contains(t, p.url, "http://127.0.0.1:")
	return p
}

func asProcess(t *testing.T, test func(*testing.T, *process), args ...string) {
	t.Run("simulated", func(t *testing.T) {
		p := launch(t, append(args, "-simulate")...)
		assert.Equal(t, "a simulated device", p.device)
		test(t, p)
	})
	t.Run("gpu", func(t *testing.T) {
		hardware.Driver(t)
		test(t, launch(t, args...))
	})
}

type variables struct {
	Requests   int
	InProgress int `json:"in_progress"`
	GPU        cuda.Stats
}

func (p *process) variables(t *testing.T) variables {
	var all struct{ Service variables }
	assert.NoError(t, json.Unmarshal([]byte(get(t.Context(), p.url+"/debug/vars").body), &all))
	return all.Service
}

func TestShutdownAnswersTheRequestsInProgress(t *testing.T) {
	asProcess(t, func(t *testing.T, p *process) {
		finish := ask(t, p.url)
		eventually(t, "the request is admitted", func() bool { return p.variables(t).InProgress == 1 })
		vars := p.variables(t)
		assert.Equal(t, 1, vars.Requests)
		assert.Positive(t, vars.GPU.Live)

		require.NoError(t, p.Process.Signal(os.Interrupt))
		eventually(t, "the port closes", func() bool { return get(t.Context(), p.url+"/healthz").status == 0 })
		assert.Equal(t, right, finish())
		require.NoError(t, p.Wait(), "%s", &p.stderr)
	})
}

func TestAfterAFaultHealthzGivesTheBlame(t *testing.T) {
	asProcess(t, func(t *testing.T, p *process) {
		assert.Equal(t, right, post(t.Context(), p.url+"/saxpy", question))
		assert.Equal(t, reply{http.StatusOK, "ok: " + p.device + "\n"}, get(t.Context(), p.url+"/healthz"))

		const blame = `(?s)illegal address.*most likely kernel "store", launch 1 on stream "/fault for .*service/work.go:\d+`
		for _, got := range []reply{
			post(t.Context(), p.url+"/fault", ""), get(t.Context(), p.url+"/healthz"), post(t.Context(), p.url+"/saxpy", question),
		} {
			assert.Equal(t, http.StatusServiceUnavailable, got.status)
			assert.Regexp(t, blame, got.body)
		}

		require.NoError(t, p.Process.Signal(os.Interrupt))
		require.EqualError(t, p.Wait(), "exit status 1")
		assert.Contains(t, p.stderr.String(), "service: cuda: device 0 is poisoned")
	}, "-allow-fault")
}

func TestWithNoGPUItPointsToTheFlag(t *testing.T) {
	p := command(t)
	p.Env = append(p.Env, "GPUSINK_LIBCUDA="+filepath.Join(t.TempDir(), "absent"))
	require.EqualError(t, p.Run(), "exit status 1")
	assert.Contains(t, p.stderr.String(), "run with -simulate")
}
