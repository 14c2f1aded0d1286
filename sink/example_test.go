package sink_test

import (
	"errors"
	"fmt"

	"github.com/gpusink/gpusink/sink"
)

func Example() {
	errs := sink.New(3)

	// Where there is no caller: a finalizer, or a callback on a driver's thread.
	errs.Record(errors.New("launch: out of resources"))
	for range 4 {
		errs.Record(errors.New("free: invalid value"))
	}

	// Later, where there is one.
	fmt.Println(errs.Drain())
	fmt.Println(errs.Drain())
	// Output:
	// launch: out of resources
	// free: invalid value (2 times)
	// 2 more errors were dropped because the sink was full
	// <nil>
}

func ExampleLatch() {
	var fatal sink.Latch
	go func() {
		fatal.Set(errors.New("illegal address"))
		fatal.Set(errors.New("an echo of it"))
	}()
	<-fatal.Done()
	fmt.Println(fatal.Err())
	// Output: illegal address
}
