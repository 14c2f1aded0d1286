// Package concurrent checks package stream against its guarantees, by running random
// programs of several goroutines over two simulated devices. It has only tests.
//
//	go test -race ./internal/test/model/concurrent                     quick, with fixed seeds
//	go test -race ./internal/test/model/concurrent -v                  also counts what was reached
//	go test -race ./internal/test/model/concurrent -seeds=20000        more programs
//	go test -race ./internal/test/model/concurrent -seed=N -seeds=1    one program
//	go test -race ./internal/test/model/concurrent -survey             counts the seeds that fail, by kind
//
// A program fails work late, calls back in from callbacks, releases and handlers, and
// may shut a device down while the rest goes on. It only writes down what happened and
// when, on a counter that all goroutines share. That history is judged afterwards. Where
// two calls overlap, either order is accepted, so no verdict depends on timing.
//
// A failure prints its seed and its history. The seed fixes each goroutine's choices but
// not the scheduler's, so a replay may need -count.
package concurrent
