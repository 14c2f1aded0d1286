package stream

import (
	"cmp"
	"context"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/wait"
	"github.com/gpusink/gpusink/stream/internal/track"
)

// claims is the host's uses of one Data that are in progress. Device.mu guards it.
type claims struct {
	list    []claim
	writers int       // So many writers are waiting for a long read. New long reads give way to them.
	changed wait.Cond // changed is broadcast when a claim ends, and when the last writer stops waiting.
	jobs    wait.Jobs // A claim's ticket is its job's.
}

// claim keeps work off some bytes. Under a long read, work that writes them waits. Under an Access, all work is refused.
type claim struct {
	track.Span
	refuses bool
	ticket  uint64
}

func (c *claims) any() bool { return c != nil && len(c.list) > 0 }

// has reports whether a claim of this kind covers some of a span.
func (c *claims) has(s track.Span, refuses bool) bool {
	return c != nil && slices.ContainsFunc(c.list, func(k claim) bool { return k.refuses == refuses && (k.Overlaps(s) || refuses && k.Span == s) })
}

// claimLocked claims a span for the calling goroutine.
func (x *Data) claimLocked(s track.Span, refuses bool) (endLocked func()) {
	if x.claims == nil {
		x.claims = new(claims)
	}
	c := x.claims
	mine := claim{s, refuses, c.jobs.Enter()}
	c.list = append(c.list, mine)
	return func() {
		c.list = slices.DeleteFunc(c.list, func(other claim) bool { return other == mine })
		c.jobs.Stop(mine.ticket)
		c.changed.Broadcast()
	}
}

// awaitClaimUnlocks waits for one of the data's claims to end, or for its writers to stop waiting.
func (x *Data) awaitClaimUnlocks(ctx context.Context, writes bool) error {
	c := x.claims
	if !writes {
		return c.changed.Wait(ctx, &x.dev.mu, c.jobs.All())
	}
	c.writers++
	err := c.changed.Wait(ctx, &x.dev.mu, c.jobs.All())
	c.writers--
	if c.writers == 0 {
		c.changed.Broadcast()
	}
	return err
}

// Access lets the host use a range of memory that it shares with the device. It waits for all
// work that uses the parts which the range touches, checks their marks, and returns what fn returns.
// Work that names those parts while fn runs is refused. Access drains nothing.
func (x *Data) Access(ctx context.Context, offset, bytes int64, fn func() error) error {
	use := []Use{x.InOut().Range(offset, bytes)}
	switch {
	case !x.valid():
		return errNilData
	case ctx == nil:
		return errNilContext
	case fn == nil:
		return report.Errorf("access %s: %w", x.name(), errNilFunc)
	case use[0].kind == invalid:
		return misuse("access %s: the range is outside it", x.name())
	}
	d, u := x.dev, &use[0]
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := cmp.Or(x.awaitUsersUnlocks(ctx, u.of), d.fatal.Err(), u.markedLocked(), d.unusableLocked(), u.mistakeLocked(d)); err != nil {
		return err
	}
	if err := retainLocked(use); err != nil {
		return err
	}
	defer releaseLocked(use)
	defer x.claimLocked(x.ranges.Widen(u.of.Span), true)()
	x.ranges.Fill(u.of.Span)
	var err error
	d.runUnlocks(func() {
		defer d.background.holding.Stop(d.background.holding.Enter())
		err = d.Check(report.Call(fn))
	})
	return err
}

// awaitUsersUnlocks waits until no work uses a range. It stops early if a late failure
// marks the range, since that work may never end.
func (x *Data) awaitUsersUnlocks(ctx context.Context, u track.Use) error {
	d, clean := x.dev, x.ranges.Mark(u) == nil
	over := func() bool { return d.dead != nil || clean && x.ranges.Mark(u) != nil }
	if err := ctx.Err(); err != nil && d.dead == nil {
		return &TimeoutError{For: x.name(), Err: err}
	}
	for !over() {
		if x.claims.has(u.Span, false) {
			if err := x.awaitClaimUnlocks(ctx, true); err != nil {
				return waitError(x.name(), err)
			}
			continue
		}
		pending := x.ranges.Users(u.Span)
		if len(pending) == 0 {
			break
		}
		for _, at := range pending {
			if err := awaitRetiredUnlocks(ctx, at, over); err != nil || over() {
				return err
			}
		}
	}
	return nil
}
