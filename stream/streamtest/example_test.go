package streamtest_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/streamtest"
)

func ExampleFake() {
	ctx := context.Background()
	var fake streamtest.Fake
	config := fake.Config()
	config.NoBlame = true // This keeps line numbers out of the output.
	dev, err := stream.NewDevice(config)
	if err != nil {
		log.Fatal(err)
	}
	q := fake.NewQueue()
	s, err := dev.NewStream(q, stream.Options{Label: "main"})
	if err != nil {
		log.Fatal(err)
	}

	release := q.Hold()
	s.Submit(&stream.Work{Name: "solve"}, func() error {
		return q.Enqueue(func() error { return errors.New("it diverged") })
	})
	fmt.Println(s.Poll())
	release()
	fmt.Println(s.Sync(ctx))
	fmt.Println(dev.Shutdown(ctx))
	// Output:
	// false <nil>
	// work "solve", launch 1 on stream "main": it diverged
	// <nil>
}
