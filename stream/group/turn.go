package group

import (
	"context"
	"sync"

	"github.com/gpusink/gpusink/internal/wait"
)

// turn lets one of a group's calls run at a time.
type turn struct {
	mu     sync.Mutex
	ticket uint64 // ticket is 0 while nobody has the turn.
	holder wait.Jobs
	free   wait.Cond
}

// take fails if ctx ends, or if the holder is waiting for the caller.
func (t *turn) take(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.ticket != 0 {
		if err := t.free.Wait(ctx, &t.mu, t.holder.All()); err != nil {
			return err
		}
	}
	t.ticket = t.holder.Enter()
	return nil
}

func (t *turn) giveBack() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.holder.Stop(t.ticket)
	t.ticket = 0
	t.free.Broadcast()
}
