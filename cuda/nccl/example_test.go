package nccl_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/nccl"
)

// One rank of a sum. Rank 0 makes the ID and sends it to the others;
// examples/allreduce does so with two processes.
func ExampleAllReduce() {
	sum := func(ctx context.Context, rank, size int, values []float32) (err error) {
		id, err := nccl.NewID()
		if err != nil {
			return err
		}
		dev, err := cuda.Open(rank)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, dev.Close()) }()
		s, err := dev.NewStream()
		if err != nil {
			return err
		}
		comm, err := nccl.Join(ctx, dev, id, rank, size)
		if err != nil {
			return err
		}
		b := cuda.Upload(s, values)
		nccl.AllReduce(comm, s, b, b, nccl.Sum)
		return b.Download(ctx, s, values) // a peer's exit, or a timeout, comes back here
	}
	values := []float32{1, 2, 3}
	fmt.Println(sum(context.Background(), 0, 1, values), values)
}

func ExampleError() {
	_, err := nccl.Join(context.Background(), nil, nccl.ID{}, 0, 2)
	var failure *nccl.Error
	if errors.As(err, &failure) {
		fmt.Printf("%s: %v\n", failure.Op, failure.Err)
	}
	// Output: join as rank 0 of 2: the ID is empty: get it from NewID
}
