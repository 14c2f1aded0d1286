// Package unclosed is what package streamtest needs of a finalizer.Queue, and users do not.
package unclosed

// Ledger is a queue's account of the resources that nobody closed.
type Ledger interface {
	// Start has the queue remember each resource that is collected from now on.
	Start()
	// Forgive forgets those that were collected so far.
	Forgive()
	// List describes those, and the ones that are still open. A queue that has shut
	// down has none.
	List() []string
}

// Door is embedded in finalizer.Queue. It gives that type no exported method.
type Door struct{ ledger Ledger }

// NewDoor makes a Door to a ledger.
func NewDoor(l Ledger) Door { return Door{l} }

func (d *Door) open() Ledger { return d.ledger }

// Open gives the ledger behind a type that embeds a Door, or nil.
func Open[T interface{ open() Ledger }](door T) Ledger { return door.open() }
