package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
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

	"github.com/gpusink/gpusink/cuda"
)

// process is a worker as the supervisor sees it.
type process struct {
	url, device string
	client      *http.Client
	stop        func()        // It asks the worker to exit, and kills one that has not after a while.
	exited      chan struct{} // It is closed once the worker has gone.

	retired chan error     // It gets the cause, once the worker is to get no more requests.
	running map[string]int // This counts its requests by id. The supervisor's lock guards it.
}

// startWorker returns once the worker is ready for requests. The end of ctx stops it.
func startWorker(ctx context.Context) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	p := &process{stop: stop, exited: make(chan struct{}), retired: make(chan error, 1), running: map[string]int{}}
	// A request on an idle connection that the worker is just closing would look like the worker's death.
	p.client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: slots + 1, IdleConnTimeout: patience / 2}}

	cmd := exec.CommandContext(ctx, self, append([]string{"-worker"}, os.Args[1:]...)...)
	// With the default of 8 hardware queues, one slow kernel stalls other streams. The last setting wins.
	cmd.Env = append([]string{"CUDA_DEVICE_MAX_CONNECTIONS=32"}, os.Environ()...)
	stdin, err := cmd.StdinPipe()
	stdout, stdoutEnd := io.Pipe()
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = stdoutEnd, os.Stderr, grace
	cmd.Cancel = func() error { p.client.CloseIdleConnections(); return stdin.Close() }
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		stop()
		return nil, err
	}
	defer time.AfterFunc(patience, stop).Stop()
	output, first := bufio.NewReader(stdout), make(chan string, 1)
	go func() {
		line, _ := output.ReadString('\n') // A worker that fails prints no line.
		first <- line
		_, _ = output.WriteTo(os.Stderr) // Kernels print here too.
	}()
	go func() {
		defer close(p.exited)
		defer stop()
		_, _ = cmd.Wait(), stdoutEnd.Close() // The state says more than their errors.
		slog.Info("a worker has exited", "pid", cmd.Process.Pid, "state", cmd.ProcessState.String())
	}()
	if p.url, p.device, _ = strings.Cut(strings.TrimSpace(<-first), " "); !strings.HasPrefix(p.url, "http://") {
		stop()
		<-p.exited
		return nil, fmt.Errorf("the worker did not start: %v", cmd.ProcessState)
	}
	return p, nil
}

// reply is a worker's whole response, so that none is passed on half read.
type reply struct {
	status      int
	contentType string
	body        []byte
}

// call fails if the worker gives no reply, or with its *cuda.PoisonedError.
func (p *process) call(ctx context.Context, method, path string, header http.Header, body []byte) (reply, error) {
	req, err := http.NewRequestWithContext(ctx, method, p.url+path, bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	for _, name := range []string{"Traceparent", "Tracestate"} {
		req.Header[name] = header[name]
	}
	resp, err := p.client.Do(req)
	if err != nil {
		return reply{}, err
	}
	body, err = io.ReadAll(resp.Body)
	if err = errors.Join(err, resp.Body.Close()); err == nil && resp.StatusCode == statusPoisoned {
		fault := new(cuda.PoisonedError)
		if err = json.Unmarshal(body, fault); err == nil {
			err = fault
		}
	}
	return reply{resp.StatusCode, resp.Header.Get("Content-Type"), body}, err
}

// decode waits for the worker's reply even after ctx has ended, since until then the request's kernels
// can still kill or stall the worker. The end of ctx only asks the worker to skip the rest.
func (p *process) decode(ctx context.Context, header http.Header, body []byte) (reply, error) {
	query, lasting := "?ticket="+rand.Text(), context.WithoutCancel(ctx)
	defer context.AfterFunc(ctx, func() {
		_, _ = p.call(lasting, http.MethodPost, "/abandon"+query, nil, nil) // If this is lost, the request just runs to its end.
	})()
	return p.call(lasting, http.MethodPost, "/decode"+query, header, body)
}

func (p *process) checkHealth(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*grace)
	defer cancel()
	r, err := p.call(ctx, http.MethodGet, "/healthz", nil, nil)
	if err == nil && r.status != http.StatusOK {
		return errors.New(string(bytes.TrimSpace(r.body)))
	}
	return err
}
