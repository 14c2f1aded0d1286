package cuda

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/cucall"
	"github.com/gpusink/gpusink/internal/cu/cumem"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

// Check is the argument for a kernel's gpusink::Check parameter. If a GPUSINK_CHECK in the kernel
// fails, that launch fails with a [*CheckError] and the device lives. Its outputs are marked, with
// all that was computed from them. Work that was already queued still runs.
func Check() Arg { return Arg{role: role{kind: aCheck}} }

// CheckError is a GPUSINK_CHECK that failed. It is the cause of a [WorkError]. After
// GPUSINK_CHECK_FATAL it is the evidence of a [PoisonedError].
type CheckError struct {
	File          string // The header keeps its last 136 bytes.
	Line          int
	Block, Thread Dim          // Block and Thread are the indexes of the first thread that failed.
	Message       string       // Message is the first 256 bytes of the format, with the values filled in.
	Values        []slog.Value // Each is an int64, a uint64 or a float64.

	// In the replay of a graph, Piece is the launch that failed first, and Later counts
	// the later ones that failed too.
	Piece *stream.Entry
	Later int
}

func newCheckError(r check.Record) *CheckError {
	if r.Version != check.Version {
		return &CheckError{Message: fmt.Sprintf("its record has version %d, and this gpusink reads up to %d", r.Version, check.Version)}
	}
	return &CheckError{
		File: r.File, Line: int(r.Line), Block: dimOf(r.Block), Thread: dimOf(r.Thread),
		Message: r.Message(), Values: r.Values, Later: int(r.Later),
	}
}

func (e *CheckError) Error() string {
	e = report.OrZero(e)
	text := "check failed"
	if e.Piece != nil {
		text = e.Piece.String() + ": " + text
	}
	if e.Line != 0 {
		text += fmt.Sprintf(" at %s:%d, block %s, thread %s", report.Plain(e.File), e.Line, e.Block.index(), e.Thread.index())
	}
	if text += ": " + report.Plain(e.Message); e.Later > 0 {
		text += fmt.Sprintf(" (and checks failed in %s)", report.Count(e.Later, "later piece"))
	}
	return report.Fit(e, text)
}

// LogValue implements [slog.LogValuer].
func (e *CheckError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.String("file", e.File), slog.Int("line", e.Line), slog.String("block", e.Block.index()),
		slog.String("thread", e.Thread.index()), report.List("values", e.Values))
}

func (d Dim) index() string {
	if d.Y == 0 && d.Z == 0 {
		return fmt.Sprint(d.X)
	}
	return fmt.Sprintf("(%d, %d, %d)", d.X, d.Y, d.Z)
}

// checkSlot is where one launch records a failed check, and what the guard has caught. It is a stream.Witness.
type checkSlot struct {
	dev     *device
	param   check.Param // Its tag changes for each use, so an old record never counts.
	records []byte
	shown   *check.Param // A replay copies it to the device. It is in pinned memory, behind the records.
	graph   *graph       // graph is set while a replay has the slot.
	spoiler error        // The work's outputs have this mark, for a bad input. The device's lock guards it.
	others  atomic.Int32 // It counts the holders but for one, so that taking a slot and its last release need not write it.

	watch    watch
	room     *cumem.Block
	margined []margined // The copies of their margins are in room.
}

// checkSlots keeps a device's slots until it is released.
type checkSlots struct {
	mu      sync.Mutex
	free    []*checkSlot
	records []*cumem.Block
	claims  []driver.Ptr
}

const (
	slotRecordBytes = guard.RecordsEnd
	slotClaimBytes  = check.SlotClaimBytes + guard.ClaimBytes
	slotBytes       = slotRecordBytes + check.ParamBytes
	slotsAtOnce     = 256 << 10 / slotBytes
)

// takeCheckSlot gives a slot that the caller must release.
func (s *Stream) takeCheckSlot() (*checkSlot, error) {
	for d := s.own.queue.dev; ; {
		if slot := d.checks.take(); slot != nil {
			return slot, nil
		}
		if err := s.makeRoomForChecks(); err != nil {
			return nil, report.Errorf("make room for its checks: %w", err)
		}
	}
}

func (p *checkSlots) take() (slot *checkSlot) {
	p.mu.Lock()
	if n := len(p.free) - 1; n >= 0 {
		slot = p.free[n]
		p.free = p.free[:n]
	}
	p.mu.Unlock()
	return slot
}

// inUse reports whether any unfinished work has a check or a guard.
func (p *checkSlots) inUse() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.free) < len(p.records)*slotsAtOnce
}

// makeRoomForChecks reclaims memory as an allocation does.
func (s *Stream) makeRoomForChecks() error {
	d := s.own.queue.dev
	if !d.root.Retain() {
		return d.inner.Usable()
	}
	defer d.root.Release()
	ctx, cancel := s.context()
	defer cancel()
	add := func() error { return d.unstalled(ctx, d.addCheckSlots) }
	err, want := add(), finalizer.Info{Kind: kindBuffer, Bytes: slotsAtOnce * slotClaimBytes}
	if oom := outOfMemory(err); oom != nil && oom.Pinned {
		want = finalizer.Info{Kind: kindPinned, Bytes: oom.Bytes}
	}
	return d.reclaim(ctx, err, want, false, add)
}

func (d *device) addCheckSlots() error {
	records, err := d.pinned(slotsAtOnce * slotBytes)
	if err != nil {
		return err
	}
	// Memory from the pool would be good only in one stream's order.
	var claims driver.Ptr
	err = d.cu.InContext("cuMemAlloc", func() (r driver.Result) { claims, r = d.drv.MemAlloc(slotsAtOnce * slotClaimBytes); return r })
	if err != nil {
		records.Release()
		return err
	}
	clear(records.Bytes)
	p, slots := &d.checks, make([]checkSlot, slotsAtOnce)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.records, p.claims = append(p.records, records), append(p.claims, claims)
	for i := range slots {
		slot, at := &slots[i], i*slotBytes
		slot.dev, slot.records = d, records.Bytes[at:at+slotRecordBytes]
		slot.shown = &raw.Slice[check.Param](records.Bytes[at+slotRecordBytes : at+slotBytes])[0]
		// The claims are not cleared. A random tag matches nothing that they could hold.
		slot.param = check.Param{Claims: uint64(claims) + uint64(i*slotClaimBytes), Records: uint64(records.Ptr) + uint64(at), Tag: rand.Uint64() >> 1}
		p.free = append(p.free, slot)
	}
	return nil
}

// freeChecks gives back what checks and the guard have taken, in the device's release. It needs the context bound.
func (d *device) freeChecks() error {
	p := &d.checks
	p.mu.Lock()
	records, claims := p.records, p.claims
	for _, slot := range p.free {
		slot.dropRoom()
	}
	p.free, p.records, p.claims = nil, nil, nil
	p.mu.Unlock()
	for _, block := range records {
		block.Release()
	}
	return errors.Join(cucall.FreeEach(d.cu, claims, "cuMemFree", d.drv.MemFree), d.restoreStack())
}

func (slot *checkSlot) Retain() bool {
	slot.others.Add(1)
	return true
}

func (slot *checkSlot) Release() {
	if slot.others.Load() > 0 {
		if slot.others.Add(-1) >= 0 {
			return
		}
		slot.others.Store(0) // The other holder has gone meanwhile.
	}
	p := &slot.dev.checks
	slot.graph, slot.spoiler, slot.margined = nil, nil, slot.margined[:0]
	slot.param.Tag++
	p.mu.Lock()
	p.free = append(p.free, slot)
	p.mu.Unlock()
}

// Spoil lets a guarded kernel stop waiting for what failed work should have written. Package stream calls it.
func (slot *checkSlot) Spoil(mark error) {
	slot.spoiler = mark
	guard.Spoil(slot.records, slot.param.Tag)
}

// publish gives the address of a copy of the slot's parameter.
func (slot *checkSlot) publish() driver.Ptr {
	*slot.shown = slot.param
	return driver.Ptr(slot.param.Records + slotRecordBytes)
}

// read gives nil unless a check of that form has failed.
func (slot *checkSlot) read(form check.Form) *CheckError {
	if !check.Written(slot.records, form, slot.param.Tag) {
		return nil
	}
	r := check.Read(slot.records, form)
	err := newCheckError(r)
	if slot.graph != nil {
		err.Piece = slot.graph.describe(int(r.Piece))
	}
	return err
}

// Failure gives the first failed check, and the first thing that the guard caught. What made a thread trap is left to Examine.
func (slot *checkSlot) Failure() error {
	if tag := slot.param.Tag; len(slot.margined) == 0 && !check.Written(slot.records, check.Ordinary, tag) && !guard.Written(slot.records[guard.RecordOffset:], tag) {
		return nil
	}
	var errs []error
	if err := slot.read(check.Ordinary); err != nil {
		errs = append(errs, err)
	}
	if err, _, trapped := slot.guardFailure(); err != nil && !trapped {
		// The guard has stood in for the trap that ends a fatal check.
		fatal := slot.read(check.Fatal)
		if fatal != nil {
			errs = append(errs, fatal)
		}
		if fatal == nil || err.Problem != ErrTrap {
			errs = append(errs, err)
		}
	} else if err := slot.marginFailure(); err != nil {
		errs = append(errs, err)
	}
	if errs == nil { // Joining allocates, and good work with margins comes this far.
		return nil
	}
	return report.Join(errs)
}

func (slot *checkSlot) Examine(e *stream.Entry, fault error) bool {
	var piece *stream.Entry
	caught, trapper, trapped := slot.guardFailure()
	// After a guard that did not trap, the fault is not that of a fatal check.
	switch fatal := slot.read(check.Fatal); {
	case fault != nil && fatal != nil && (caught == nil || trapped):
		e.Evidence, piece = fatal, fatal.Piece
	case fault != nil && trapped:
		if e.Evidence = caught; slot.graph != nil {
			piece = slot.graph.describe(trapper)
		}
	default:
		return slot.graph != nil && slot.graph.Examine(e, fault)
	}
	if piece != nil {
		e.Pieces = []stream.Entry{*piece}
	}
	return true
}
