package cuda

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream"
)

// GuardProblem is what a guarded kernel did. Each is an error that [errors.Is] finds in a [GuardError].
type GuardProblem int

// The problems.
const (
	// ErrOutOfBounds is an access outside the memory that its pointer came from. At GuardOn, which
	// does not keep the address, it may also be one that is not aligned.
	ErrOutOfBounds GuardProblem = iota + 1
	ErrMisaligned               // The address is no multiple of the access's size.
	ErrReadOnly                 // The kernel wrote to a buffer that was passed with In.
	ErrUnnamed                  // The address is in no memory that the launch names.
	ErrAssert                   // An assert failed.
	ErrTrap                     // The kernel ran a trap, or called through a pointer to no function.
)

func (p GuardProblem) Error() string {
	return cmp.Or(map[GuardProblem]string{
		ErrOutOfBounds: "out of bounds", ErrMisaligned: "misaligned access", ErrReadOnly: "write through In",
		ErrUnnamed: "unnamed memory", ErrAssert: "failed assert", ErrTrap: "trap",
	}[p], "unknown problem")
}

// GuardError is the first thing that the guard caught in a launch. It is the cause of a [WorkError].
// If the thread could neither go on nor leave, it is the evidence of a [PoisonedError].
type GuardError struct {
	Problem GuardProblem
	// File is empty if the module has no line information, and Line is then that of its PTX. Both are
	// unset, as are Block and Thread, if guard bytes caught the work.
	File          string
	Line          int
	Block, Thread Dim
	Message       string // What the thread did, in words.

	Write    bool
	Argument int // The argument that gave the kernel the memory, counted from 1, or 0.
	// Offset is the access's distance in bytes from the start of that memory, if Located.
	Offset  int64
	Located bool

	// In the replay of a graph, Piece is the launch that failed first, and Later counts
	// the later ones that failed too.
	Piece *stream.Entry
	Later int
}

func (e *GuardError) Error() string {
	e = report.OrZero(e)
	text := e.Message
	if e.Line != 0 {
		place := fmt.Sprintf("line %d of the PTX", e.Line)
		if e.File != "" {
			place = fmt.Sprintf("%s:%d", baseName(e.File), e.Line)
		}
		text = fmt.Sprintf("%s, block %s, thread %s %s", place, e.Block.index(), e.Thread.index(), text)
	}
	if e.Piece != nil {
		text = e.Piece.String() + ": " + text
	}
	if e.Later > 0 {
		text += fmt.Sprintf(" (and the guard failed %s)", report.Count(e.Later, "later piece"))
	}
	return report.Fit(e, cmp.Or(text, e.Problem.Error()))
}

// baseName drops the folders, which compilers write from the root, on any system.
func baseName(file string) string { return report.Plain(file[strings.LastIndexAny(file, `/\`)+1:]) }

// Is finds the Problem.
func (e *GuardError) Is(target error) bool { return e != nil && target == error(e.Problem) }

// LogValue implements [slog.LogValuer].
func (e *GuardError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.String("problem", e.Problem.Error()), slog.String("file", e.File), slog.Int("line", e.Line),
		slog.String("block", e.Block.index()), slog.String("thread", e.Thread.index()))
}

// guardFailure gives nil unless the guard has caught something. If it then had to trap, it also gives that piece.
func (slot *checkSlot) guardFailure() (err *GuardError, trapper int, trapped bool) {
	r, written := guard.ReadRecord(slot.records[guard.RecordOffset:], slot.param.Tag)
	if !written {
		return nil, 0, false
	}
	if trapper, trapped = r.Trapped(); r.GaveUp() && !trapped { // The failure that it gave up for is reported.
		return nil, 0, false
	}
	w := &slot.watch
	err = &GuardError{Block: dimOf(r.Block), Thread: dimOf(r.Thread), Later: int(r.Later)}
	if g := slot.graph; g != nil {
		if w, err.Piece = nil, g.describe(int(r.Piece)); err.Piece != nil {
			w = g.watches[int(r.Piece)]
		}
	}
	if r.GaveUp() {
		err.Problem, err.Message = ErrTrap, fmt.Sprintf("it went on looping behind a failure, and could be stopped only by a trap: %v", slot.spoiler)
	} else if !w.explain(err, r) {
		err.Problem, err.Message = ErrOutOfBounds, "something has overwritten the guard's record"
	}
	return err, trapper, trapped
}

func dimOf(d [3]uint32) Dim { return Dim{int(d[0]), int(d[1]), int(d[2])} }

func (w *watch) explain(e *GuardError, r *guard.Record) (ok bool) {
	if w == nil || w.twin == nil {
		return false
	}
	f, ok := w.twin.Explain(r)
	if !ok {
		return false
	}
	e.File, e.Line, e.Write, e.Problem = f.File, cmp.Or(f.Line, f.PTXLine), f.Kind == guard.Write, ErrTrap
	switch f.Kind {
	case guard.Assert:
		e.Problem, e.Message = ErrAssert, "failed an assert: "+report.Plain(f.Text)
	case guard.Trap:
		if e.Message = "ran a trap"; w.twin.SyncsGrid() && !w.cooperative {
			e.Message += ", as does grid.sync() without Grid.Cooperative"
		}
	case guard.Call:
		e.Message = "called through a pointer that is to no function of its module"
	default:
		w.explainAccess(e, &f)
	}
	if f.InnerLine != 0 {
		e.Message += fmt.Sprintf(" (inlined from %s:%d)", baseName(f.InnerFile), f.InnerLine)
	}
	return true
}

func (w *watch) explainAccess(e *GuardError, f *guard.Failure) {
	did := map[bool]string{false: "read", true: "wrote"}[e.Write]
	if f.Bytes != 0 {
		did += " " + report.Count(f.Bytes, "byte")
	} else if f.Located {
		did += " a range that starts"
	}
	s, what := w.memoryOf(f)
	value := s.pointer
	if e.Argument = s.argument; what == "" {
		w.explainUnnamed(e, f, did, value)
		return
	}
	size, unit := int64(s.End-s.Start), int64(s.element)
	if e.Located = f.Located; f.Located {
		e.Offset = f.Offset(int64(s.Start), size)
		value = s.Start + uint64(e.Offset)
	}
	at, has := fmt.Sprintf("byte %d", e.Offset), report.Count(int(size), "byte")
	if unit != 0 && e.Offset%unit == 0 {
		if at, has = fmt.Sprintf("element %d", e.Offset/unit), report.Count(int(size/unit), "element"); e.Located {
			has = fmt.Sprint(size / unit)
		}
	}
	if has = ", which has " + has; size == 0 && s.kind == "" { // Only the GPU knows the size of all a block's shared memory.
		has = ""
	}
	misaligned := value%uint64(f.Alignment()) != 0 && (f.Located || f.Aligned)
	switch e.Problem = ErrOutOfBounds; {
	case e.Write && !s.Writable && e.Located:
		e.Problem, e.Message = ErrReadOnly, fmt.Sprintf("%s at %s of %s, which was passed with In", did, at, what)
	case e.Write && !s.Writable:
		e.Problem, e.Message = ErrReadOnly, fmt.Sprintf("%s through %s, which was passed with In", did, what)
	case misaligned && e.Located:
		e.Problem, e.Message = ErrMisaligned, fmt.Sprintf("%s at %s of %s, where the address is no multiple of %d", did, at, what, f.Alignment())
	case misaligned:
		e.Problem, e.Message = ErrMisaligned, fmt.Sprintf("%s in %s, whose address is no multiple of %d", did, what, f.Alignment())
	case e.Located:
		e.Message = fmt.Sprintf("%s at %s of %s%s", did, at, what, has)
	case f.Aligned || f.Alignment() == 1:
		e.Message = fmt.Sprintf("%s outside %s%s", did, what, has)
	default:
		e.Message = fmt.Sprintf("%s outside %s%s, or misaligned", did, what, has)
	}
}

// memoryOf gives the memory that a failed access was meant for, and its name if it has one.
func (w *watch) memoryOf(f *guard.Failure) (s span, what string) {
	variable := span{Range: guard.Range{End: uint64(f.VariableBytes), Writable: true}}
	switch {
	case f.Space == "shared" && f.Variable == "":
		return variable, "the block's shared memory"
	case f.Space == "shared" && f.VariableBytes == 0:
		variable.End = uint64(w.shared)
		return variable, "dynamic shared memory"
	case f.Space == "local":
		return variable, "the function's local arrays"
	case f.Space != "":
		return variable, report.Named(f.Space+" variable", f.Variable)
	case f.VariableBytes != 0:
		return variable, "a variable"
	case f.Root >= 0:
		s = w.roots[f.Root]
	default:
		for _, address := range []uint64{f.Loaded, uint64(f.Where)} {
			if i := slices.IndexFunc(w.named, func(s span) bool { return s.Start <= address && address < s.End }); i >= 0 && s.kind == "" {
				s = w.named[i]
			}
		}
	}
	return s, s.name()
}

func (s *span) name() string {
	if s.kind == "" {
		return ""
	}
	name := report.Named(s.kind, s.label)
	if s.label == "" {
		name = fmt.Sprintf("the %s in argument %d", s.kind, s.argument)
	}
	if s.part {
		return "a slice of " + name
	}
	return name
}

func (w *watch) explainUnnamed(e *GuardError, f *guard.Failure, did string, value uint64) {
	e.Problem = ErrUnnamed
	switch address := uint64(f.Where); {
	case f.Located && address%uint64(f.Alignment()) != 0:
		e.Problem, e.Message = ErrMisaligned, fmt.Sprintf("%s at %#x, which is no multiple of %d", did, address, f.Alignment())
	case f.Root >= 0:
		e.Message = fmt.Sprintf("%s at a bad address, through the pointer %#x in argument %d, which is to no buffer", did, value, e.Argument)
	case !f.Located || address < guard.LowestAddress:
		e.Message = did + " through a null or misaligned pointer"
	default:
		e.Message = fmt.Sprintf("%s at %#x, which is in no memory that the launch names: if it is a buffer's, pass that with Indirect", did, address)
	}
}

// marginFailure looks at the copies of the margins, which follow the order of a graph's pieces.
func (slot *checkSlot) marginFailure() *GuardError {
	if len(slot.margined) == 0 {
		return nil
	}
	at := slices.IndexFunc(slot.room.Bytes[:len(slot.margined)*copiesBytes], func(b byte) bool { return b != nanByte })
	if at < 0 {
		return nil
	}
	s, offset := slot.margined[at/copiesBytes], int64(at%copiesBytes-marginBytes)
	size, unit := int64(s.End-s.Start), int64(s.element)
	element := (offset - unit + 1) / unit
	if offset >= 0 {
		offset += size
		element = offset / unit
	}
	err := &GuardError{Problem: ErrOutOfBounds, Write: true, Argument: s.argument, Offset: offset, Located: true,
		Message: fmt.Sprintf("it wrote to the guard bytes at element %d of %s, which has %d", element, s.name(), size/unit)}
	if slot.graph != nil {
		err.Piece = slot.graph.describe(s.piece)
	}
	return err
}
