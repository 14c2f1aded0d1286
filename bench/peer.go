package main

import (
	"errors"
	"fmt"
	"runtime"
	"time"
	"unsafe"

	"gorgonia.org/cu"

	_ "github.com/gpusink/gpusink/bench/internal/softinit"
)

// peer runs the cases through gorgonia.org/cu, in its fastest way: on a thread that
// the caller has locked, with arguments that are prepared once.
type peer struct {
	context   cu.CUContext
	stream    cu.Stream
	functions map[string]cu.Function
}

func openPeer() (*peer, error) {
	context, err := cu.Device(0).RetainPrimaryCtx()
	if err != nil {
		return nil, fmt.Errorf("gorgonia: retain the context: %w", err)
	}
	p := &peer{context: context, functions: map[string]cu.Function{}}
	return p, p.bound(func() error {
		module, err := cu.LoadData(ptx)
		if err != nil {
			return fmt.Errorf("load the module: %w", err)
		}
		for _, name := range kernelNames {
			if p.functions[name], err = module.Function(name); err != nil {
				return fmt.Errorf("find %s: %w", name, err)
			}
		}
		p.stream, err = cu.MakeStream(cu.NonBlocking)
		return err
	})
}

func (p *peer) bound(fn func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cu.PushCurrentCtx(p.context)
	if err == nil {
		err = fn()
		_, popped := cu.PopCurrentCtx()
		err = errors.Join(err, popped)
	}
	if err != nil {
		return fmt.Errorf("gorgonia: %w", err)
	}
	return nil
}

func (p *peer) timed(fn func(count int) error) loop {
	return func(count int) (took time.Duration, err error) {
		err = p.bound(func() (err error) {
			took, err = timed(fn)(count)
			return err
		})
		return took, err
	}
}

type peerLaunch struct {
	function cu.Function
	threads  int
	params   []unsafe.Pointer
}

func (p *peer) launch(c call) *peerLaunch {
	l := &peerLaunch{function: p.functions[c.kernel], threads: c.threads}
	for i := range c.args {
		l.params = append(l.params, unsafe.Pointer(&c.args[i]))
	}
	return l
}

func (l *peerLaunch) on(s cu.Stream) error {
	return l.function.Launch(1, 1, 1, l.threads, 1, 1, 0, s, l.params)
}

func launchInTurn(s cu.Stream, pair [2]*peerLaunch, count int) error {
	for i := range count {
		if err := pair[i%2].on(s); err != nil {
			return err
		}
	}
	return s.Synchronize()
}

func (p *peer) inTurn(a, b call) loop {
	pair := [2]*peerLaunch{p.launch(a), p.launch(b)}
	return p.timed(func(count int) error { return launchInTurn(p.stream, pair, count) })
}

func (p *peer) eachSynced(queue func() error) loop {
	return p.timed(func(count int) error {
		for range count {
			if err := queue(); err != nil {
				return err
			}
			if err := p.stream.Synchronize(); err != nil {
				return err
			}
		}
		return nil
	})
}

func (p *peer) launchAndSync(c call) loop {
	l := p.launch(c)
	return p.eachSynced(func() error { return l.on(p.stream) })
}

func (p *peer) copy(device uintptr, host []byte, up bool) loop {
	ptr, start, bytes := cu.DevicePtr(device), unsafe.Pointer(&host[0]), int64(len(host))
	if up {
		return p.eachSynced(func() error { return cu.MemcpyHtoDAsync(ptr, start, bytes, p.stream) })
	}
	return p.eachSynced(func() error { return cu.MemcpyDtoHAsync(start, ptr, bytes, p.stream) })
}

// goroutines shares the launches among a goroutine and a stream for each call.
func (p *peer) goroutines(t *trial, calls []call) (loop, error) {
	var streams []cu.Stream
	var launches []*peerLaunch
	err := p.bound(func() error {
		for _, c := range calls {
			s, err := cu.MakeStream(cu.NonBlocking)
			if err != nil {
				return err
			}
			t.cleanup(func() error { return p.bound(s.Destroy) })
			streams, launches = append(streams, s), append(launches, p.launch(c))
		}
		return nil
	})
	return together(len(calls), func(i, count int) error {
		return p.bound(func() error { return launchInTurn(streams[i], [2]*peerLaunch{launches[i], launches[i]}, count) })
	}), err
}
