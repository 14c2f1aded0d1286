package stream

import (
	"context"
	"time"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream/internal/markers"
	"github.com/gpusink/gpusink/stream/internal/pace"
)

const (
	// coarseEvery is how much work shares a marker when blame is off.
	coarseEvery = 32
	// stampEvery bounds a stream's suspects. A stamp after every launch would cost
	// a 20 µs kernel 9%; after every 16th, 0.6%.
	stampEvery = 16
)

type marker = markers.Marker[Marker]

// polls is how a stream finds out how far its queue has got: its markers and stamps, how its polls
// are going, and who is waiting for them. Device.mu guards it. Only the holder of the queue lock takes a spare marker.
type polls struct {
	stream    *streamState
	markers   markers.Set[Marker]
	stamper   Stamper // The stamper, the idler and the notifier are nil unless the backend has them and they are of use.
	unstamped uint    // So many suspects have been queued since the last stamp.
	wanted    uint64  // Somebody waits for the work up to this number, and no further.
	booked    uint64  // The latest Bookkeeping has this number.
	freed     uint64  // The latest free has this number.

	busy     bool // The stream is on the poller's list of those with work.
	attended bool // The stream is on the poller's list of those that somebody waits for.
	moved    bool // One of the stream's users has seen it move since the poller's last visit.
	reported bool // A failure to follow the stream is reported only once until it moves on.

	parked, spinning int    // So many goroutines wait for the stream in each way.
	seen             uint64 // The journal had issued so much at the poller's last visit.
	fenced           uint64 // Stream.Poll is waiting for the fence before this number, unless it is 0.
	notified         uint64 // The driver will signal after the work up to this number.
	awaitsSource     uint64 // The work of this number waits for a source, on this stream or on one that it follows.

	outage   pace.Outage
	stall    pace.Stall
	lastMove time.Time // The queue of a dead device last moved at this time.
	idler    Idler
	notifier Notifier
}

func (p *polls) want(seq uint64) { p.wanted = max(p.wanted, seq) }

func (p *polls) unpinLocked(m *marker) {
	p.markers.Unpin(m)
	p.stream.settleLocked()
}

// ensureSpareUnlocks makes a marker if none is spare. It needs the queue lock, so that nobody else takes it.
func (p *polls) ensureSpareUnlocks(ctx context.Context) error {
	if len(p.markers.Spare()) > 0 {
		return nil
	}
	s, m := p.stream, new(marker)
	if err := s.queue.enterGateUnlocks(ctx); err != nil {
		return err
	}
	defer s.queue.gate.Leave()
	if err := s.dev.callBoundUnlocks(func() (err error) { m.Own, err = s.backend.NewMarker(); return err }); err != nil {
		return err
	}
	if m.Own == nil {
		return report.New("the backend returned a nil marker")
	}
	p.markers.Keep(m)
	return nil
}

// fileLocked takes back a marker that was placed behind all issued work, or was not.
func (p *polls) fileLocked(m *marker, placed bool) {
	if jn := &p.stream.journal; placed && jn.issued > jn.ended {
		p.markers.File(m, jn.issued)
		p.stream.queue.changed.Broadcast()
	} else {
		p.markers.Keep(m)
	}
}

// placeUnlocks puts a marker behind all issued work. It needs the queue lock.
func (p *polls) placeUnlocks(ctx context.Context) error {
	q := &p.stream.queue
	if err := p.ensureSpareUnlocks(ctx); err != nil {
		return err
	}
	if err := q.admitUnlocks(); err != nil {
		return err
	}
	m, placed := p.markers.Take(), false
	defer func() { p.fileLocked(m, placed) }()
	err := q.putUnlocks(ctx, m.Own.Place)
	placed = err == nil
	return err
}

// stampsNextLocked counts a suspect, and reports whether the word is written after it.
func (p *polls) stampsNextLocked() bool {
	p.unstamped = (p.unstamped + 1) % stampEvery
	return p.unstamped == 0 && p.stamper != nil
}

// stampedLocked gives the work that the progress word shows to have ended, or else the last that is retired.
func (p *polls) stampedLocked() (seq uint64, readable bool) {
	jn := &p.stream.journal
	word := uint32(jn.Retired)
	if p.stamper == nil || jn.len() == 0 || report.Call(func() error { word = p.stamper.Stamped(); return nil }) != nil {
		return jn.Retired, false
	}
	if seq = jn.Retired + uint64(word-uint32(jn.Retired)); seq > jn.Retired && seq <= jn.entered() && jn.atLocked(seq).stamped {
		return seq, true
	}
	return jn.Retired, true
}

// afterStampLocked lets a busy submitter retire its own work by the progress word. That takes
// no driver call, keeps the journal in one processor's cache, and spares the stream the
// poller's next visit. A stamp that failed only widens the suspects.
func (p *polls) afterStampLocked(c *calls) {
	switch d, jn := p.stream.dev, &p.stream.journal; {
	case c.noStamps:
		p.stamper = nil
	case c.stamping.own != nil:
		p.unstamped = stampEvery - 1 // The next launch tries again.
		p.reportLocked(c.stamping.own)
	case d.config.Sticky && d.dead == nil && p.freed <= jn.ended: // A pending free is left to a poll, in which the backend can give its memory back.
		before := jn.Retired
		seq, _ := p.stampedLocked()
		jn.endLocked(seq)
		p.moved = p.moved || jn.Retired > before
	}
}
