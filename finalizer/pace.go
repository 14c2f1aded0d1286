package finalizer

import (
	"context"
	"slices"
	"time"

	"github.com/gpusink/gpusink/internal/wait"
)

const (
	// releasesPerTurn is above one, so that a backlog shrinks while resources are being made.
	releasesPerTurn = 2
	defaultBacklog  = 4096
	longestTurn     = 20 * time.Millisecond
)

// pace is the line of callers that wait for the worker to catch up. The queue's lock guards it.
type pace struct {
	line     []*wait.Cond
	released uint64 // released counts the releases that the worker has finished.
	// stuck says that none has finished during a whole wait. Waiting again would only add delay.
	stuck bool
	// excused is how many may be pending before anyone waits again, after a wait that gave no turn.
	// A caller may hold a lock that the releases need, and then each of its waits would be in vain.
	excused int
}

func (q *Queue) isBehindLocked() bool {
	return q.options.Backlog > 0 && q.stats.Pending > q.options.Backlog
}

func (q *Queue) awaitTurn() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.awaitTurnUnlocks()
}

// awaitTurnUnlocks holds up the maker of a new resource while the queue is behind.
func (q *Queue) awaitTurnUnlocks() {
	p := &q.pace
	if !q.isBehindLocked() || p.stuck || q.stats.Pending <= p.excused || wait.NeedsCaller(wait.JobsOf(&q.releases).All()) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), longestTurn)
	defer cancel()
	turn, before := new(wait.Cond), p.released
	p.line = append(p.line, turn)
	_ = turn.Wait(ctx, &q.mu) // The caller goes on either way.
	if i := slices.Index(p.line, turn); i >= 0 {
		p.line, p.stuck = slices.Delete(p.line, i, i+1), p.released == before
		if p.released-before < releasesPerTurn {
			p.excused = 2 * q.stats.Pending
		}
	}
}

// giveTurnsLocked follows each release. One that a Close ran says nothing of the worker's progress.
func (q *Queue) giveTurnsLocked(r *Resource) {
	p := &q.pace
	if !r.byWorker && q.isBehindLocked() {
		return
	}
	p.released, p.stuck = p.released+1, false
	turns := len(p.line)
	if q.isBehindLocked() {
		if turns = min(turns, 1); p.released%releasesPerTurn != 0 {
			return
		}
	} else {
		p.excused = 0
	}
	for _, turn := range p.line[:turns] {
		turn.Broadcast()
	}
	p.line = slices.Delete(p.line, 0, turns)
}
