package door

import "github.com/gpusink/gpusink/internal/wait"

// Gated is a backend whose driver some of our own calls stall. Whatever goes in its queue passes the gate.
type Gated interface{ Gate() *wait.Gate }
