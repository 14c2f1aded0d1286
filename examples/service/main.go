// Command service is an HTTP server that gives each request a GPU stream of its own.
//
//	go run ./examples/service -simulate -allow-fault
//	curl -d '{"a": 2, "x": [1, 2], "y": [10, 20]}' localhost:8080/saxpy
//	curl localhost:8080/debug/vars
//	curl -X POST localhost:8080/fault
//	curl localhost:8080/healthz
//
// It listens only on loopback. Without -simulate it needs a GPU.
package main

import (
	"context"
	"errors"
	"expvar"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gpusink/gpusink/cuda"
)

const (
	// clientTimeout keeps a slow client from holding a slot for long.
	clientTimeout   = 30 * time.Second
	shutdownTimeout = 30 * time.Second
)

func main() {
	port := flag.Int("port", 8080, "the loopback port; 0 picks a free one")
	slots := flag.Int("slots", 16, "how many requests may be in progress; more get 429")
	simulate := flag.Bool("simulate", false, "use a simulated device instead of the GPU")
	allowFault := flag.Bool("allow-fault", false, "serve POST /fault, which kills the device")
	flag.Parse()
	if *slots < 1 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	s := newServer(slog.New(slog.NewTextHandler(os.Stderr, nil)), *slots)
	s.allowFault = *allowFault
	if err := run(s, *port, *simulate); err != nil {
		fmt.Fprintln(os.Stderr, "service:", err)
		os.Exit(1)
	}
}

func run(s *server, port int, simulate bool) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	// Without a handler, what one request leaves behind would come back from the
	// next one's download.
	options := []cuda.DeviceOption{cuda.Handler(s.unowned)}
	if simulate {
		options = append(options, simulatedDevice())
	}
	dev, err := cuda.Open(0, options...)
	if errors.Is(err, cuda.ErrNoGPU) {
		return fmt.Errorf("%w\nrun with -simulate to try it without a GPU", err)
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, within(shutdownTimeout, dev.Shutdown)) }()
	if err := s.start(ctx, dev); err != nil {
		return err
	}
	if simulate {
		s.device = "a simulated device"
	}
	expvar.Publish("service", &s.vars)

	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s with %s\n", listener.Addr(), s.device)
	return serve(ctx, listener, s)
}

// serve returns once ctx has ended and the requests in progress have been answered.
func serve(ctx context.Context, listener net.Listener, s *server) error {
	web := &http.Server{Handler: s.routes(), ReadTimeout: clientTimeout, WriteTimeout: 2 * clientTimeout, MaxHeaderBytes: 16 << 10}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		s.log.Info("shutting down")
		return errors.Join(within(shutdownTimeout, web.Shutdown), web.Close())
	}
}

func within(limit time.Duration, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return fn(ctx)
}
