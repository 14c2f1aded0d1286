package group_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/group"
)

// instant is a queue whose work ends at once. A *cuda.Stream needs none of this.
type instant struct{}

func (instant) NewMarker() (stream.Marker, error) { return instant{}, nil }
func (instant) Place() error                      { return nil }
func (instant) Reached() (bool, error)            { return true, nil }
func (instant) Close() error                      { return nil }

func Example() {
	ctx := context.Background()
	dev, err := stream.NewDevice(stream.Config{})
	if err != nil {
		log.Fatal(err)
	}
	streams := make([]*stream.Stream, 2)
	for rank := range streams {
		if streams[rank], err = dev.NewStream(instant{}, stream.Options{}); err != nil {
			log.Fatal(err)
		}
	}
	g, err := group.New(streams...)
	if err != nil {
		log.Fatal(err)
	}

	for step := range 5 {
		// Steps 3 and 4 are refused, with the error that Sync gives too.
		_ = g.Step(ctx, step, func(_ context.Context, rank int, s *stream.Stream) error {
			s.Submit(&stream.Work{Op: "update"}, func() error {
				if rank == 1 && step == 2 {
					return errors.New("the loss is not a number")
				}
				return nil
			})
			return nil
		})
	}
	var failure *group.Error
	if errors.As(g.Sync(ctx), &failure) {
		fmt.Printf("rank %d, step %d: %v\n", failure.Rank, failure.Step, errors.Unwrap(failure.Err))
		// Load the last checkpoint here.
		fmt.Println("reset:", g.Reset(ctx))
	}
	fmt.Println("sync:", g.Sync(ctx))
	// Output:
	// rank 1, step 2: the loss is not a number
	// reset: <nil>
	// sync: <nil>
}
