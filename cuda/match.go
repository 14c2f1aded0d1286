package cuda

import (
	"bytes"
	"slices"

	"github.com/gpusink/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/stream"
)

// tiedToLaunch is false if the guilty warp may have ended, and its launch with it.
func tiedToLaunch(f *coredump.Fault) bool { return f.Launch != nil && !f.Doubtful }

// is reports whether the dump's launch can be this one.
func (l *launched) is(dumped *coredump.Launch) bool {
	dim := func(d coredump.Dim) [3]uint32 { return [3]uint32{d.X, d.Y, d.Z} }
	if l.grid != dim(dumped.Grid) || l.block != dim(dumped.Block) {
		return false
	}
	return dumped.Params == nil || !slices.ContainsFunc(l.layout, func(p modimage.Param) bool {
		end := p.Offset + p.Size
		return end > len(dumped.Params) || !bytes.Equal(l.params[p.Offset:end], dumped.Params[p.Offset:end])
	})
}

// Examine lets a fatal check speak first, and then holds the work against the dump.
func (r *record) Examine(e *stream.Entry, fault error) (finding stream.Finding) {
	if r.inner != nil {
		finding = r.inner.Examine(e, fault)
	}
	cause, _ := fault.(*DriverError) //nolint:errorlint // No method of an error may run here.
	faults := cause.faults()
	if finding == stream.Fits || len(faults) == 0 {
		return finding
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.queue == nil { // It was never given to the driver.
		return stream.Innocent
	}
	seen := cause.dump.Seen
	at, begun := seen.streams[r.queue], seen.hadBegun(r.queue, r.number)
	if at.unsure {
		at = position{}
	}
	if turn, unfinished := seen.replays[r.graph]; unfinished && r.turn > turn { // Replays never overlap.
		begun = false
	}
	e.Pieces, finding = nil, stream.Innocent
	for i := range faults {
		f := &faults[i]
		if !begun || tiedToLaunch(f) && r.number <= at.ended {
			continue
		}
		first, last := 1, 0
		if r.graph != nil {
			if last = len(r.graph.pieces); r.number == at.running {
				first, last = at.first, at.last
			}
			if !tiedToLaunch(f) {
				first = 1
			}
		}
		switch r.hold(e, f, first, last, cause) {
		case stream.Fits, stream.FitsBest:
			if f.Doubtful && r.number > at.ended && r.has(f, first, last) {
				return stream.FitsBest
			}
			return stream.Fits
		case stream.Unknown:
			finding = stream.Unknown
		case stream.Innocent:
		}
	}
	return finding
}

// has reports whether the fault's launch can be the work, or one of those pieces of it.
func (r *record) has(f *coredump.Fault, first, last int) bool {
	same := func(l *launched) bool { return l.kernel == f.Kernel && l.is(f.Launch) }
	for n := first; n <= last; n++ {
		if same(&r.graph.pieces[n-1].launch) {
			return true
		}
	}
	return same(&r.launch)
}

// hold holds the work against one fault. first and last are the pieces of a replay to look at.
func (r *record) hold(e *stream.Entry, f *coredump.Fault, first, last int, cause *DriverError) stream.Finding {
	judge := func(l *launched, kind stream.Kind) stream.Finding {
		switch {
		case f.Kernel == "" || l.kernel == "" && kind == stream.Call: // What a Run launches is not known.
			return stream.Unknown
		case l.kernel != f.Kernel || tiedToLaunch(f) && !l.is(f.Launch):
			return stream.Innocent
		case !tiedToLaunch(f) && cause.dump.unknownWork: // That work may have had a kernel of the same name.
			return stream.Unknown
		}
		return stream.Fits
	}
	fitting := &r.launch
	finding := judge(fitting, stream.Call)
	if r.graph != nil {
		var found [3][]int
		for n := first; n <= last; n++ {
			p := &r.graph.pieces[n-1]
			verdict := judge(&p.launch, p.work.Kind)
			found[verdict] = append(found[verdict], n)
		}
		switch finding = stream.Innocent; {
		case len(found[stream.Fits]) > 0:
			finding, fitting = stream.Fits, &r.graph.pieces[found[stream.Fits][0]-1].launch
		case len(found[stream.Unknown]) > 0:
			finding = stream.Unknown
		default:
			return finding
		}
		e.Pieces = nil
		for _, n := range found[finding][max(0, len(found[finding])-stampEvery):] {
			e.Pieces = append(e.Pieces, *r.graph.describe(n))
		}
	}
	if finding == stream.Fits {
		if e.Evidence = cause.evidence(f, true); len(e.Pieces) <= 1 {
			e.Arguments = fitting.describe(cause.dump.hideValues)
		}
	}
	return finding
}
