package main

import (
	"context"
	"io"
	"os"
	"os/exec"

	"github.com/gpusink/gpusink/cuda/nccl"
)

const peerVariable = "ALLREDUCE_PEER"

// startPeer runs this program again as rank 1, and sends it the ID.
func startPeer(ctx context.Context, id nccl.ID) (kill func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), peerVariable+"=1"), os.Stderr, os.Stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	kill = func() {
		_ = cmd.Process.Kill() // it may have gone already
		_ = cmd.Wait()
	}
	if _, err := in.Write(id[:]); err != nil {
		kill()
		return nil, err
	}
	return kill, nil
}

// runPeer takes part in one sum, and then idles until it is killed or rank 0 has gone.
func runPeer(ctx context.Context) error {
	var id nccl.ID
	if _, err := io.ReadFull(os.Stdin, id[:]); err != nil {
		return err
	}
	s, err := open("peer")
	if err != nil {
		return err
	}
	comm, err := nccl.Join(ctx, s.Device(), id, 1, 2, nccl.Timeout(patience))
	if err != nil {
		return err
	}
	if _, err := first(ctx, s, sum(comm, s)); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return err
	}
	return comm.Close()
}
