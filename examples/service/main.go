// Command service decodes tokens on a GPU over HTTP, and stays up when a request kills the device.
// A supervisor takes the requests, and passes them to a worker process. README.md has the details.
package main

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gpusink/gpusink/cuda"
)

const (
	// slots is how many requests a worker decodes at once.
	slots = 32
	// patience bounds a request's wait for a worker, with all its retries, and a worker's start.
	patience = 30 * time.Second
	// grace is how long a client has to send its request, and a worker to pass a health check or to exit.
	grace = 5 * time.Second
	// linger is how long a process that is stopping waits for its connections, and then for its device.
	linger = time.Second
)

type config struct {
	listen, spans              string
	stall                      time.Duration
	worker, eager, allowFaults bool
}

func parseFlags(args []string) (c config) {
	flags := flag.NewFlagSet("service", flag.ExitOnError)
	flags.StringVar(&c.listen, "listen", "127.0.0.1:8080", "the address to serve; port 0 picks a free one")
	flags.StringVar(&c.spans, "spans", "", "append spans to this `file`, as JSON")
	flags.DurationVar(&c.stall, "stall", 5*time.Second, "replace a worker whose oldest work has run this long")
	flags.BoolVar(&c.eager, "eager", false, "launch each kernel, instead of replaying a graph")
	flags.BoolVar(&c.allowFaults, "allow-faults", false, `accept "fault" and "fatal", which give a kernel a wild pointer`)
	flags.BoolVar(&c.worker, "worker", false, "be a worker; the supervisor passes this")
	_ = flags.Parse(args) // It exits on a mistake.
	if flags.NArg() > 0 || c.stall <= 0 {
		fmt.Fprintln(os.Stderr, "service takes only flags, and -stall must be above 0")
		os.Exit(2)
	}
	return c
}

func main() {
	var err error
	if c := parseFlags(os.Args[1:]); c.worker {
		err = runWorker(c, func(options ...cuda.DeviceOption) (*cuda.Device, error) { return cuda.Open(0, options...) })
	} else {
		ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM) // Signals stay caught until the process ends.
		err = runSupervisor(ctx, c)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "service:", err)
		os.Exit(1)
	}
}

// serve prints its address, and answers requests until ctx ends.
func serve(ctx context.Context, address, device string, routes http.Handler) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Printf("http://%s %s\n", listener.Addr(), device)
	web := &http.Server{Handler: routes, ReadTimeout: grace, WriteTimeout: 2 * patience, IdleTimeout: patience, MaxHeaderBytes: mostBytes}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		_ = within(linger, web.Shutdown) // A connection that outlasts this is stuck, and is cut off.
		return web.Close()
	}
}

func within(limit time.Duration, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return fn(ctx)
}
