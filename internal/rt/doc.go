// Package rt holds all that gpusink assumes of Go's runtime and that it does not promise: which
// goroutine is calling, from which line, and whether that is in a bubble of testing/synctest.
package rt
