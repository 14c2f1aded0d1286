// Package inside lets this module's packages call what package stream keeps from users.
package inside

// Handle holds a value of an unexported type. Its methods are then called directly,
// which an interface would not allow: arguments would move to the heap.
type Handle[T any] struct{ held T }

// Wrap makes a Handle.
func Wrap[T any](held T) Handle[T] { return Handle[T]{held} }

// Of opens a value whose underlying type is a Handle's.
func Of[H ~struct{ held T }, T any](h H) T { return Handle[T](h).held }

// Access is what a piece of work does with memory.
type Access uint8

// The accesses, as in stream.Data's In, Out and InOut.
const (
	Reads Access = iota + 1
	Overwrites
	Updates
)
