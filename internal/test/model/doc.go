// Package model checks package cuda against a plain model of its guarantees, by
// running random programs over the simulated device. It has only tests.
//
//	go test -race ./internal/test/model                  quick, with a fixed seed
//	go test -race ./internal/test/model -v               also counts what was reached
//	go test -race ./internal/test/model -long            20,000 programs
//	go test -race ./internal/test/model -rapid.seed=N    another seed; 0 picks one
//
// A failure prints the shortest program found that shows it.
//
// A program is one goroutine. It keeps work unfinished by holding streams, so no
// verdict depends on timing. Where the guarantees allow two outcomes, as for work
// that may have ended before its stream was failed, the model accepts both.
// Package concurrent, beneath this one, has the programs of several goroutines.
package model
