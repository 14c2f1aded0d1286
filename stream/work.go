package stream

import (
	"cmp"
	"fmt"
	"log/slog"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/stream/internal/listing"
)

// Kind says what work can be blamed for.
type Kind uint8

const (
	// Call is any code that queues work. It may have queued some even if it
	// fails. It runs under [Config.Bind], and gets an error if it uses its own stream.
	// The other kinds do without both, for speed: they must not call this package.
	Call Kind = iota
	// Kernel is a single launch, which queued nothing if it failed.
	Kernel
	// Copy moves or fills memory. It is a suspect, but never the likely one.
	Copy
	// Bookkeeping runs nothing on the device, and is never a suspect.
	Bookkeeping
)

func (k Kind) launches() bool { return k == Call || k == Kernel }

// Work describes some work for errors and blame.
type Work struct {
	Kind Kind
	// Vital is for work that all later work on the stream depends on, such as a wait for another device. If it fails
	// after it was queued, they fail with it or are skipped, until a synchronization point has drained the failure.
	Vital bool
	// Slots is how many places the work takes in the driver's queue, if that is more than one. A
	// stream's unfinished work takes 768 at most, so that a call waits where its context can end it.
	Slots           uint16
	Op              string    // Op says what the work is, such as "kernel" or "upload". The default is "work".
	Name            string    // Name is the kernel's or the call's.
	Label           string    // Label is the user's own name for the work.
	Blocks, Threads [3]uint32 // The grid has so many blocks, and each block so many threads.
	// PC is the user's line, from [runtime.Callers]. The default is the line that
	// submitted the work, or CallerSkip frames out from it. Both are ignored when
	// blame is off.
	PC         uintptr
	CallerSkip int
}

// Entry is what a stream's journal knew of some work. It keeps nothing alive.
type Entry struct {
	Op, Name, Label string
	Stream          string // The stream has this label.
	Launch          uint64 // Launch counts the stream's kernels and calls from 1, and is 0 for other work.
	Blocks, Threads [3]uint32
	Buffers         []string // The work named this data.
	Site            string   // Site is the Go line, as in "model/attention.go:88", or empty when blame is off.

	// A [Witness] may add these to a suspect, or to the work that a timeout names.
	Pieces    []Entry  // The work is a graph, and these pieces of it may have been running.
	Arguments []string // The device saw these arguments.
	Evidence  error    // Evidence ties the work to the fault.
}

func (w *Work) slots() int { return max(int(w.Slots), 1) }

func (s *streamState) describeEntry(e *entry) Entry { return s.describe(&e.work, e.launch, e.uses) }

func (s *streamState) describe(w *Work, launch uint64, uses []Use) Entry {
	e := Entry{
		Op: cmp.Or(w.Op, "work"), Name: w.Name, Label: w.Label, Stream: s.label, Launch: launch,
		Blocks: w.Blocks, Threads: w.Threads,
	}
	if s.dev.blame {
		e.Site = rt.Line(w.PC)
	}
	for i := range uses {
		if x := uses[i].data; x != nil {
			e.Buffers = append(e.Buffers, x.name())
		}
	}
	return e
}

// String gives `kernel "gather", launch 412 on stream "decode", from model/attention.go:88`.
func (e Entry) String() string {
	var b strings.Builder
	b.WriteString(report.Named(e.Op, e.Name))
	if e.Launch == 0 && len(e.Buffers) > 0 {
		b.WriteString(" of " + report.Names(e.Buffers, " and "))
	}
	if e.Label != "" {
		fmt.Fprintf(&b, " [%q]", e.Label)
	}
	if e.Launch != 0 {
		fmt.Fprintf(&b, ", launch %d", e.Launch)
	}
	if e.Stream != "" {
		fmt.Fprintf(&b, " on stream %q", e.Stream)
	}
	if e.Site != "" {
		b.WriteString(", from " + report.Plain(e.Site))
	}
	return b.String()
}

func items(entries ...Entry) (all []listing.Item) {
	for _, e := range entries {
		all = append(all, listing.Item{
			Place: listing.Place{Op: e.Op, Name: e.Name, Site: e.Site},
			Text:  e.String(), Label: e.Label, Stream: e.Stream, Launch: e.Launch, Pieces: items(e.Pieces...),
		})
	}
	return all
}

// withPieces gives a line about the work, and then at most so many for its pieces.
func (e Entry) withPieces(line string, most int) []string {
	return append([]string{line}, items(e)[0].Inside("it", most)...)
}

// details gives the grid and the buffers of a launch, or "".
func (e Entry) details() string {
	var parts []string
	if e.Blocks != [3]uint32{} {
		parts = append(parts, fmt.Sprintf("grid %s, block %s", dims(e.Blocks), dims(e.Threads)))
	}
	if e.Launch != 0 && len(e.Buffers) > 0 {
		parts = append(parts, "using "+report.Names(e.Buffers, ", "))
	}
	return strings.Join(parts, ", ")
}

func dims(d [3]uint32) string { return fmt.Sprintf("%dx%dx%d", d[0], d[1], d[2]) }

// LogValue implements [slog.LogValuer].
func (e Entry) LogValue() slog.Value {
	return slog.GroupValue(slog.String("op", e.Op), slog.String("name", e.Name), slog.String("label", e.Label),
		slog.String("stream", e.Stream), slog.Uint64("launch", e.Launch), slog.String("site", e.Site))
}
