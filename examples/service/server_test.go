package main

import (
	"context"
	"expvar"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
)

const (
	// patience ends a test that hangs. No test depends on how long it is.
	patience = time.Minute

	question = `{"a": 2, "x": [1, 2], "y": [10, 20]}`
	answer   = "[12,24]\n"
)

func saxpy(l *cudatest.Launch) {
	n, a := int(cudatest.Arg[int32](l, 0)), cudatest.Arg[float32](l, 1)
	x, y := cudatest.Slice[float32](l, 2, n), cudatest.Slice[float32](l, 3, n)
	for i := range y {
		y[i] += a * x[i]
	}
}

// fixture is a server on a rig, which fails the test if a request leaks.
type fixture struct {
	*server
	rig *cudatest.Rig
	url string
}

func start(t *testing.T, c cudatest.Config, slots int) *fixture {
	s := newServer(slog.New(slog.DiscardHandler), slots)
	c.Options = []cuda.DeviceOption{cuda.Handler(s.unowned)}
	rig := cudatest.New(t, c)
	require.NoError(t, s.start(t.Context(), rig.Device))
	web := httptest.NewServer(s.routes())
	t.Cleanup(func() {
		web.Close()
		assert.NoError(t, s.mod.Close())
	})
	return &fixture{s, rig, web.URL}
}

func everywhere(t *testing.T, slots int, test func(*testing.T, *fixture)) {
	kernels := map[string]func(*cudatest.Launch){"saxpy": saxpy}
	t.Run("simulated", func(t *testing.T) { test(t, start(t, cudatest.Config{Kernels: kernels}, slots)) })
	t.Run("gpu", func(t *testing.T) { test(t, start(t, cudatest.Config{GPU: true}, slots)) })
}

type reply struct {
	status int
	body   string
}

var right = reply{http.StatusOK, answer}

// send gives a failure to connect as status 0.
func send(ctx context.Context, method, url string, body io.Reader) reply {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return reply{body: err.Error()}
	}
	req.Close = true // so that no idle connection outlives its request
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer res.Body.Close() //nolint:errcheck // it is only read
	text, err := io.ReadAll(res.Body)
	if err != nil {
		return reply{body: err.Error()}
	}
	return reply{res.StatusCode, string(text)}
}

func post(ctx context.Context, url, body string) reply {
	return send(ctx, http.MethodPost, url, strings.NewReader(body))
}

func get(ctx context.Context, url string) reply { return send(ctx, http.MethodGet, url, nil) }

// ask starts a request whose body ends only when finish is called.
func ask(t *testing.T, url string) (finish func() reply) {
	rest, more := io.Pipe()
	replied := make(chan reply, 1)
	context.AfterFunc(t.Context(), func() { _ = more.Close() })
	go func() {
		replied <- send(t.Context(), http.MethodPost, url+"/saxpy", io.MultiReader(strings.NewReader(question), rest))
	}()
	return func() reply {
		require.NoError(t, more.Close())
		return <-replied
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	require.Eventually(t, done, patience, time.Millisecond, what)
}

func (f *fixture) count(name string) int64 {
	if n, ok := f.vars.Get(name).(*expvar.Int); ok {
		return n.Value()
	}
	return 0
}

func TestConcurrentRequestsGetTheirOwnAnswers(t *testing.T) {
	const clients = 8
	everywhere(t, 2*clients, func(t *testing.T, f *fixture) {
		var wg sync.WaitGroup
		for c := range clients {
			wg.Go(func() {
				for i := range 10 {
					got := post(t.Context(), f.url+"/saxpy", fmt.Sprintf(`{"a": 100, "x": [%d], "y": [%d]}`, c, i))
					assert.Equal(t, reply{http.StatusOK, fmt.Sprintf("[%d]\n", 100*c+i)}, got)
				}
			})
		}
		wg.Wait()
		assert.EqualValues(t, 10*clients, f.count("requests"))
	})
}

func TestBadRequests(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, f *fixture) {
		for _, body := range []string{"", "{", "{}", `{"x": [1], "y": [1, 2]}`, `{"a": 3e38, "x": [3e38], "y": [0]}`} {
			assert.Equal(t, http.StatusBadRequest, post(t.Context(), f.url+"/saxpy", body).status, body)
		}
		huge := strings.Repeat(" ", mostBodyBytes+1)
		assert.Equal(t, http.StatusRequestEntityTooLarge, post(t.Context(), f.url+"/saxpy", huge).status)
		assert.Equal(t, http.StatusNotFound, post(t.Context(), f.url+"/fault", "").status)
		assert.Equal(t, right, post(t.Context(), f.url+"/saxpy", question))
	})
}

func TestOneRequestsFailureReachesNoOther(t *testing.T) {
	everywhere(t, 2, func(t *testing.T, f *fixture) {
		f.rig.Inject(cudatest.Fault{Op: cudatest.OpLaunch, Nth: 1})
		got := post(t.Context(), f.url+"/saxpy", question)
		assert.Equal(t, http.StatusInternalServerError, got.status)
		assert.Contains(t, got.body, `kernel "saxpy"`)
		assert.Equal(t, right, post(t.Context(), f.url+"/saxpy", question))

		// These fail after their request's download, so nobody owns them.
		f.rig.Inject(cudatest.Fault{Op: cudatest.OpFree})
		for range 3 {
			assert.Equal(t, right, post(t.Context(), f.url+"/saxpy", question))
		}
		eventually(t, "each free is reported", func() bool { return f.count("unowned_errors") >= 6 })
		assert.Equal(t, http.StatusOK, get(t.Context(), f.url+"/healthz").status)
	})
}

func TestOverloadIsRefusedAtOnce(t *testing.T) {
	everywhere(t, 1, func(t *testing.T, f *fixture) {
		finish := ask(t, f.url)
		eventually(t, "the slot is taken", func() bool { return len(f.slots) == 1 })
		for range 20 {
			require.Equal(t, http.StatusTooManyRequests, post(t.Context(), f.url+"/saxpy", question).status)
		}
		assert.Equal(t, http.StatusOK, get(t.Context(), f.url+"/healthz").status)
		assert.Equal(t, right, finish())
		eventually(t, "the slot is free", func() bool { return len(f.slots) == 0 })
		assert.Equal(t, right, post(t.Context(), f.url+"/saxpy", question))
	})
}

func TestCancelledRequestsGrowNeitherThreadsNorMemory(t *testing.T) {
	const slots, rounds = 4, 25
	running, proceed := make(chan struct{}, slots), make(chan struct{})
	f := start(t, cudatest.Config{Kernels: map[string]func(*cudatest.Launch){"saxpy": func(*cudatest.Launch) {
		running <- struct{}{}
		select {
		case <-proceed:
		case <-t.Context().Done():
		}
	}}}, slots)
	threads := pprof.Lookup("threadcreate")
	before := threads.Count()

	for round := 1; round <= rounds; round++ {
		for range slots {
			ctx, cancel := context.WithCancel(t.Context())
			go post(ctx, f.url+"/saxpy", question)
			<-running
			cancel()
		}
		eventually(t, "the handlers return", func() bool { return f.count("cancelled") == int64(round*slots) })

		// Their kernels are still running, so they keep their slots.
		require.Equal(t, http.StatusTooManyRequests, post(t.Context(), f.url+"/saxpy", question).status)
		require.LessOrEqual(t, f.dev.Stats().DeviceBytes, int64(slots*16))
		for range slots {
			proceed <- struct{}{}
		}
		eventually(t, "the slots are free", func() bool { return len(f.slots) == 0 })
	}
	eventually(t, "only the module is live", func() bool {
		stats := f.dev.Stats()
		return stats.Live == 1 && stats.DeviceBytes == 0 && stats.PinnedBytes == 0
	})
	assert.Less(t, threads.Count()-before, slots*rounds/2)
	assert.Zero(t, f.count("unowned_errors"))
}
