package door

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

// Queue is embedded in finalizer.Queue.
type Queue struct{ ledger Ledger }

// ToQueue makes a door to a ledger.
func ToQueue(l Ledger) Queue { return Queue{l} }

func (d *Queue) open() Ledger { return d.ledger }

// OpenQueue gives the ledger behind a type that embeds its door, or nil.
func OpenQueue[T interface{ open() Ledger }](door T) Ledger { return door.open() }
