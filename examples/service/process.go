package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/metric/noop"
	"golang.org/x/sync/semaphore"

	"github.com/gpusink/gpusink/cuda"
)

// process is a worker as the supervisor sees it.
type process struct {
	address, device string
	transport       http.RoundTripper
	turns           *semaphore.Weighted // Each request at the worker holds one, and a suspect holds all.

	life   context.Context // The end of life asks the worker to exit, and kills one that has not in time.
	retire context.CancelCauseFunc
	exited chan struct{}
}

// startWorker returns once the worker is ready for requests. The end of ctx stops it.
func startWorker(ctx context.Context) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	// A request on an idle connection that the worker is just closing would look like the worker's death.
	connections := &http.Transport{MaxIdleConnsPerHost: slots + 1, IdleConnTimeout: patience / 2}
	p := &process{turns: semaphore.NewWeighted(slots), exited: make(chan struct{})}
	// Only decoding is traced. A client's metrics would gain a series for each worker's port.
	p.transport = otelhttp.NewTransport(connections, otelhttp.WithMeterProvider(noop.NewMeterProvider()),
		otelhttp.WithFilter(func(r *http.Request) bool { return r.Method == http.MethodPost }))
	p.life, p.retire = context.WithCancelCause(ctx)

	cmd := exec.CommandContext(p.life, self, append([]string{"-worker"}, os.Args[1:]...)...)
	// With the default of 8 hardware queues, one slow kernel stalls other streams. The last setting wins.
	cmd.Env = append([]string{"CUDA_DEVICE_MAX_CONNECTIONS=32"}, os.Environ()...)
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	cmd.Stderr, cmd.WaitDelay = os.Stderr, grace
	cmd.Cancel = func() error { connections.CloseIdleConnections(); return stdin.Close() }
	if err = errors.Join(inErr, outErr); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		p.retire(err)
		return nil, err
	}
	defer time.AfterFunc(patience, func() { p.retire(errors.New("it took too long")) }).Stop()
	output := bufio.NewReader(stdout)
	line, _ := output.ReadString('\n') // A worker that fails prints no line.
	go func() {
		defer close(p.exited)
		_, _ = output.WriteTo(os.Stderr) // Kernels print here too.
		_ = cmd.Wait()                   // The state says more than the error.
		p.retire(errors.New(cmd.ProcessState.String()))
		if ctx.Err() == nil {
			slog.Info("a worker has exited", "pid", cmd.Process.Pid, "state", cmd.ProcessState.String(), "cause", context.Cause(p.life).Error())
		}
	}()
	line, ready := strings.CutPrefix(strings.TrimSpace(line), "http://")
	if !ready {
		<-p.exited
		return nil, fmt.Errorf("the worker did not start: %w", context.Cause(p.life))
	}
	p.address, p.device, _ = strings.Cut(line, " ")
	slog.Info("a worker is ready", "pid", cmd.Process.Pid)
	go p.watch()
	return p, nil
}

// watch retires the worker, active or spare, once it fails a health check.
func (p *process) watch() {
	for p.life.Err() == nil {
		time.Sleep(500 * time.Millisecond)
		ctx, cancel := context.WithTimeout(p.life, grace)
		_, err := p.call(ctx, http.MethodGet, "/healthz", nil) //nolint:bodyclose // The body is in memory.
		if err != nil {
			p.retire(err)
		}
		cancel()
	}
}

// call reads the whole response, so that half of one is never passed on. It fails if the worker
// gives none, or says that it is broken.
func (p *process) call(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://"+p.address+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	resp, err := p.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	body, err = io.ReadAll(resp.Body)
	if err = errors.Join(err, resp.Body.Close()); err != nil {
		return nil, err
	}
	if resp.StatusCode == statusBroken {
		fault := new(cuda.PoisonedError)
		if json.Unmarshal(body, fault) != nil {
			return nil, errors.New(string(bytes.TrimSpace(body)))
		}
		return nil, fault
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}
