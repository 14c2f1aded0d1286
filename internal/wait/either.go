package wait

import "context"

// Either ends a [Cond]'s wait when one of two contexts ends. Unlike a derived context it is
// registered with neither, so it needs no cancelling. Its Done is only the first's, so it is
// fit for nothing but a Cond and calls of Err.
type Either struct {
	context.Context
	Second context.Context
}

// Err is the error of whichever has ended.
func (e *Either) Err() error {
	if err := e.Context.Err(); err != nil {
		return err
	}
	return e.Second.Err()
}
