package stream

import (
	"cmp"
	"context"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
)

// Access lets the host use memory that it shares with the device. It waits for
// all work that uses the data, checks its mark, and returns what fn returns.
// Work that names the data while fn runs is refused. It drains nothing.
func (x *Data) Access(ctx context.Context, fn func() error) error {
	if !x.valid() {
		return errNilData
	}
	return x.AccessRange(ctx, 0, x.options.Bytes, fn)
}

// AccessRange is [Data.Access] for the parts that a range of bytes touches. Work on the
// other parts goes on.
func (x *Data) AccessRange(ctx context.Context, offset, bytes int64, fn func() error) error {
	switch {
	case !x.valid():
		return errNilData
	case ctx == nil:
		return errNilContext
	case fn == nil:
		return report.Errorf("access %s: %w", x.name(), errNilFunc)
	}
	d, use := x.dev, x.InOut().Range(offset, bytes)
	if use.mode&invalid != 0 {
		return misuse("access %s: the range is outside it", x.name())
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := cmp.Or(x.awaitUsesUnlocks(ctx, use), d.unusableLocked(), use.markedLocked()); err != nil {
		return err
	}
	if !use.retainLocked() {
		return use.closed()
	}
	use.countOnHostLocked(1)
	defer func() {
		use.countOnHostLocked(-1)
		use.releaseLocked()
	}()
	var err error
	d.runUnlocks(func() {
		defer d.holding.Stop(d.holding.Enter())
		err = d.Check(report.Call(fn))
	})
	return err
}

// awaitUsesUnlocks waits until no work uses the range. It stops early if a late failure
// marks the data, since that work may never end.
func (x *Data) awaitUsesUnlocks(ctx context.Context, use Use) error {
	d := x.dev
	if err := ctx.Err(); err != nil && d.dead == nil {
		return &TimeoutError{For: x.name(), Err: err}
	}
	for mark := use.markLocked(); d.dead == nil; {
		if x.longReads.overlapLocked(&use) {
			if err := x.awaitLongReadsUnlocks(ctx); err != nil {
				return waitError(x.name(), err)
			}
			continue
		}
		pending := slices.Collect(use.usersLocked)
		if len(pending) == 0 {
			break
		}
		for _, at := range pending {
			l := at.stream.listenLocked(at.seq)
			failed := func() bool { return l.interruptedLocked() && mark == nil && use.markLocked() != nil }
			for at.pendingLocked() && d.dead == nil {
				if err := at.awaitEndUnlocks(ctx, failed); err != nil || failed() {
					return err
				}
			}
		}
	}
	return nil
}

func (u *Use) onHostLocked() bool {
	for p := u.firstPartLocked(); p != nil; p = u.nextPartLocked(p) {
		if p.onHost > 0 {
			return true
		}
	}
	return false
}

// countOnHostLocked widens the use to whole parts, so that a second call finds the same
// bytes even if they have been cut meanwhile.
func (u *Use) countOnHostLocked(n int) {
	u.data.onHost += n
	for p := u.firstPartLocked(); p != nil; p = u.nextPartLocked(p) {
		p.onHost += n
		u.start, u.end = min(u.start, p.start), max(u.end, p.end)
	}
}
