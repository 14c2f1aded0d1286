package nccl

import (
	"bufio"
	"context"
	"encoding/hex"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

const (
	peerVariable = "GPUSINK_TEST_PEER"
	replyPrefix  = "peer replies: "
)

// peer is rank 1: a process on the same GPU, or a goroutine on another simulated one.
type peer struct {
	r       *rig
	send    func(command string)
	replies chan string
	kill    func() // as a crash would, with no word to rank 0
}

// done waits for the reply to the oldest command.
func (p *peer) done() {
	p.r.Helper()
	select {
	case reply := <-p.replies:
		require.Equal(p.r, "<nil>", reply, "the peer's error")
	case <-p.r.ctx.Done():
		require.FailNow(p.r, "the peer did not reply")
	}
}

// peers starts them all at once, since each takes a second to open a real GPU.
func (r *rig) peers(n int) (all []*peer) {
	for i := range n {
		p := &peer{r: r, replies: make(chan string, 16)}
		if r.lib != nil {
			p.startGoroutine(r.device(i + 1))
		} else {
			p.startProcess(fmt.Sprint("peer", i))
		}
		r.Cleanup(p.kill)
		all = append(all, p)
	}
	for _, p := range all {
		p.done()
	}
	return all
}

func (p *peer) startGoroutine(dev *cuda.Device) {
	ctx, cancel := context.WithCancel(p.r.ctx)
	s := must(dev.NewStream())(p.r)
	commands, ended := make(chan string, 16), make(chan struct{})
	go func() {
		defer close(ended)
		serve(ctx, s, commands, func(err error) { p.replies <- fmt.Sprint(err) })
	}()
	p.send = func(command string) { commands <- command }
	p.kill = sync.OnceFunc(func() {
		cancel()
		close(commands)
		s.Fail(context.Canceled)
		<-ended
		if lib := p.r.lib; slices.Contains(lib.freed(dev.Ordinal()), "") {
			_ = dev.Shutdown(p.r.ctx) // it ends a communicator that was never used
		}
	})
}

func (p *peer) startProcess(name string) {
	cmd := isolate.Command(p.r.T, append(loopback(name), peerVariable+"=1")...)
	in, out := must(cmd.StdinPipe())(p.r), must(cmd.StdoutPipe())(p.r)
	cmd.Stderr = cmd.Stdout
	require.NoError(p.r, cmd.Start())
	go func() {
		defer close(p.replies)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			if _, reply, ok := strings.Cut(lines.Text(), replyPrefix); ok {
				p.replies <- reply
			} else if text := lines.Text(); text != "" && !strings.HasPrefix(text, "=== RUN") {
				fmt.Println(name+":", text) // NCCL's own messages
			}
		}
	}()
	p.send = func(command string) { must(fmt.Fprintln(in, command))(p.r) }
	p.kill = sync.OnceFunc(func() {
		defer p.r.timed("MEASURED: from the signal to the peer's exit", time.Now())
		_ = cmd.Process.Kill() // it may have gone already
		_ = cmd.Wait()
	})
}

// servePeerProcess ends the process when its input does, whatever it is doing.
func servePeerProcess() {
	commands := make(chan string, 16)
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			commands <- lines.Text()
		}
		os.Exit(1)
	}()
	reply := func(err error) { fmt.Println(replyPrefix + strings.ReplaceAll(fmt.Sprint(err), "\n", " ")) }
	dev, err := cuda.Open(0)
	var s *cuda.Stream
	if err == nil {
		s, err = dev.NewStream()
	}
	if err == nil {
		serve(context.Background(), s, commands, reply)
	}
	reply(err)
	os.Exit(1)
}

// serve replies once at the start, and once to each command.
func serve(ctx context.Context, s *cuda.Stream, commands <-chan string, reply func(error)) {
	var c *Comm
	var graph *cuda.Graph
	var sum *cuda.Buffer[float32]
	foreign := false
	reply(nil)
	for command := range commands {
		var err error
		switch words := strings.Fields(command); words[0] {
		case "join": // ID
			id, _ := hex.DecodeString(words[1])
			c, err = Join(ctx, s.Device(), ID(id), 1, 2)
		case "reduce": // TIMES ELEMENTS
			times, _ := strconv.Atoi(words[1])
			n, _ := strconv.Atoi(words[2])
			in, out := cuda.Upload(s, filled(2, n)), cuda.AllocOn[float32](s, n)
			for range times {
				if !foreign {
					AllReduce(c, s, out, in, Sum)
					continue
				}
				c.Run(s, "raw all-reduce", func(comm uintptr, native cuda.Native) int {
					return int(c.lib.allReduce(comm, native.Stream, out.Addr(), in.Addr(), n, typeFloat32, Sum))
				}, in.In(), out.Out())
			}
			err = expectAll(ctx, s, out, 3)
		case "foreign": // The peer acts as other code would from now on, and exchanges no verdicts.
			foreign = true
		case "capture": // ELEMENTS
			n, _ := strconv.Atoi(words[1])
			in := cuda.Upload(s, filled(2, n))
			sum = cuda.AllocOn[float32](s, n)
			graph, err = captureSums(ctx, c, s.Device(), sum, in)
		case "replay": // TIMES WANTED
			times, _ := strconv.Atoi(words[1])
			want, _ := strconv.Atoi(words[2])
			for range times {
				s.Replay(graph)
			}
			err = expectAll(ctx, s, sum, float32(want))
		case "broadcast": // ROOT
			root, _ := strconv.Atoi(words[1])
			b := cuda.Upload(s, filled(2, 4))
			Broadcast(c, s, b, root)
			err = expectAll(ctx, s, b, float32(root+1))
		case "close":
			if err = c.Close(); err == nil && graph != nil {
				err = graph.Close()
			}
			if err == nil {
				err = s.Device().Sync(ctx)
			}
		}
		reply(err)
	}
}

func expectAll(ctx context.Context, s *cuda.Stream, b *cuda.Buffer[float32], want float32) error {
	got := make([]float32, b.Len())
	if err := b.Download(ctx, s, got); err != nil {
		return err
	}
	if i := slices.IndexFunc(got, func(v float32) bool { return v != want }); i >= 0 {
		return fmt.Errorf("element %d is %v, not %v", i, got[i], want)
	}
	return nil
}
