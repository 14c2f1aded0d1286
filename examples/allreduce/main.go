// Allreduce sums across two processes that share one GPU, kills one of them, and
// shows that the other gets an error, keeps its device, and goes on with a new peer.
// It needs a GPU and libnccl.so.2, and uses only the loopback interface.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/nccl"
)

const (
	elements = 1024
	patience = 20 * time.Second
)

// twice doubles each element of its argument, with one thread for each.
const twice = `.version 7.0
.target sm_75
.address_size 64
.visible .entry twice(.param .u64 x)
{
	.reg .u32 %i;
	.reg .u64 %p;
	.reg .f32 %v;
	ld.param.u64 %p, [x];
	mov.u32 %i, %tid.x;
	mad.wide.u32 %p, %i, 4, %p;
	ld.f32 %v, [%p];
	add.f32 %v, %v, %v;
	st.f32 [%p], %v;
	ret;
}
`

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	var err error
	if os.Getenv(peerVariable) != "" {
		err = runPeer(ctx)
	} else {
		err = run(ctx, os.Stdout)
	}
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// open gives a stream on GPU 0. NCCL refuses two ranks on one GPU unless they seem
// to be on different hosts; ranks with a GPU each need none of these variables.
func open(host string) (*cuda.Stream, error) {
	if err := errors.Join(os.Setenv("NCCL_HOSTID", host), os.Setenv("NCCL_SOCKET_IFNAME", "lo"), os.Setenv("NCCL_IB_DISABLE", "1")); err != nil {
		return nil, err
	}
	dev, err := cuda.Open(0)
	if err != nil {
		return nil, err
	}
	return dev.NewStream(cuda.Label("collectives"))
}

// sum queues an all-reduce to which rank r gives r+1.
func sum(comm *nccl.Comm, s *cuda.Stream) *cuda.Buffer[float32] {
	b := cuda.Upload(s, slices.Repeat([]float32{float32(comm.Rank() + 1)}, elements), cuda.Label("sum"))
	nccl.AllReduce(comm, s, b, b, nccl.Sum)
	return b
}

func first(ctx context.Context, s *cuda.Stream, b *cuda.Buffer[float32]) (float32, error) {
	values := make([]float32, b.Len())
	err := b.Download(ctx, s, values)
	return values[0], err
}

func run(ctx context.Context, out io.Writer) (err error) {
	say := func(format string, args ...any) { _, _ = fmt.Fprintf(out, format+"\n", args...) }
	s, err := open("survivor")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Device().Shutdown(ctx)) }()

	comm, kill, total, err := sumWithNewPeer(ctx, s)
	if err != nil {
		return err
	}
	say("1 + 2 = %v", total)

	lost, start := sum(comm, s), time.Now() // the peer never makes this one
	kill()
	var failure *nccl.Error
	if err := s.Sync(ctx); !errors.As(err, &failure) {
		return errors.Join(errors.New("NCCL did not report the peer's exit"), err)
	}
	say("the peer was killed, and after %v Sync returned:\n%v", time.Since(start).Round(time.Millisecond), failure)
	_, err = first(ctx, s, lost)
	say("its output reads clean: %v", cuda.ResultOK(err))
	if err := comm.Close(); err != nil {
		return err
	}

	doubled, err := double(ctx, s, 21)
	if err != nil {
		return err
	}
	say("the device still runs a kernel: 2 × 21 = %v", doubled)

	_, kill, total, err = sumWithNewPeer(ctx, s)
	if err != nil {
		return err
	}
	kill()
	say("with a new peer, 1 + 2 = %v", total)
	return nil
}

func sumWithNewPeer(ctx context.Context, s *cuda.Stream) (comm *nccl.Comm, kill func(), total float32, err error) {
	id, err := nccl.NewID()
	if err != nil {
		return nil, nil, 0, err
	}
	if kill, err = startPeer(ctx, id); err != nil {
		return nil, nil, 0, err
	}
	if comm, err = nccl.Join(ctx, s.Device(), id, 0, 2, nccl.Timeout(patience)); err == nil {
		total, err = first(ctx, s, sum(comm, s))
	}
	if err != nil {
		kill()
	}
	return comm, kill, total, err
}

func double(ctx context.Context, s *cuda.Stream, v float32) (float32, error) {
	mod, err := s.Device().LoadModule(ctx, []byte(twice))
	if err != nil {
		return 0, err
	}
	kernel, err := mod.Kernel("twice")
	if err != nil {
		return 0, err
	}
	b := cuda.Upload(s, []float32{v})
	s.Launch(kernel, cuda.Grid1D(1, 1), b.InOut())
	return first(ctx, s, b)
}
