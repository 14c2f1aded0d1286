package cuda

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/dumps"
	"github.com/gpusink/gpusink/internal/report"
)

// DumpError is where the driver's core dump places a fault. With [ExactBlame] it is the
// evidence of a [PoisonedError].
type DumpError struct {
	Kernel string // This is the kernel's symbol. It is empty if the dump does not say.
	File   string // It is empty if the kernel has no line information.
	Line   int
	Kept   string // This is the file that has the dump, if it was kept.

	lines []string
}

func (e *DumpError) Error() string {
	e = report.OrZero(e)
	return report.Fit(e, strings.Join(e.lines, "\n"))
}

// LogValue implements [slog.LogValuer].
func (e *DumpError) LogValue() slog.Value {
	e = report.OrZero(e)
	return report.Log(e, slog.String("kernel", e.Kernel), slog.String("file", e.File), slog.Int("line", e.Line), slog.String("kept", e.Kept))
}

// dumped is a dump as one device sees it.
type dumped struct {
	*dumps.Caught[positions]
	faults     []coredump.Fault // These are on that device.
	hideValues bool
	// Kernels may have been running that no record names, in a Run or on a device that has blame off.
	unknownWork bool
}

// addDump gives a fatal error its dump, if we are catching them.
func (d *device) addDump(e *DriverError) {
	if d.isInDump == nil {
		return
	}
	caught := d.dumping.Await(d.isInDump)
	if caught == nil {
		return
	}
	if e.dump = (&dumped{Caught: caught, hideValues: d.dumping.hideValues.Load()}); caught.Dump == nil {
		return
	}
	e.dump.faults = slices.DeleteFunc(slices.Clone(e.dump.Dump.Faults), func(f coredump.Fault) bool { return !d.isInDump(f.Device) })
	e.dump.unknownWork = caught.Seen.hadForeignWork() || slices.ContainsFunc(d.peers.list(), func(peer *device) bool { return !peer.blame })
	// With dumps on, the driver reports an assert as it does a trap.
	if len(e.dump.faults) > 0 && e.dump.faults[0].Exception == coredump.Assert && e.Code == int(driver.LaunchFailed) {
		e.Code = int(driver.Assert)
	}
}

func (e *DriverError) faults() []coredump.Fault {
	if e == nil || e.dump == nil {
		return nil
	}
	return e.dump.faults
}

// wentOnAfter reports whether the GPU may have run on behind the fault, so that a fatal check which
// failed there is only an effect. It does not run on behind a trap, which is how such a check ends.
func (d *device) wentOnAfter(fault error) bool {
	cause, _ := fault.(*DriverError) //nolint:errorlint // No method of an error may run here.
	if faults := cause.faults(); len(faults) > 0 {
		return !slices.ContainsFunc(faults, func(f coredump.Fault) bool { return f.Exception == coredump.Trap })
	}
	return d.holds != nil && cause != nil && cause.Code != int(driver.LaunchFailed)
}

// evidence describes one fault of the dump. named says that its launch is named beside it.
func (e *DriverError) evidence(f *coredump.Fault, named bool) *DumpError {
	found := &DumpError{Kernel: f.Kernel, File: f.Source.File, Line: f.Source.Line, Kept: e.dump.Kept}
	add := func(line string) {
		if line != "" {
			found.lines = append(found.lines, line)
		}
	}
	place := f.Place()
	if !named && f.Kernel != "" {
		place = strings.TrimSuffix("the fault is in kernel "+coredump.Name(f.Kernel)+", "+place, ", ")
	}
	add(cmp.Or(place, "the dump does not say where"))
	if !named && f.Launch != nil {
		launch := f.Launch.Shape() + ", with arguments: " + f.Launch.Arguments(!e.dump.hideValues)
		if f.Doubtful {
			launch = "probably " + launch
		}
		add(launch)
	}
	add(f.Advice())
	if e.dump.NotKept != nil {
		add("the dump was not kept: " + report.Plain(report.Text(e.dump.NotKept)))
	} else if found.Kept != "" {
		add(report.Named("the dump is in", found.Kept))
	}
	return found
}

// inspect is stream.Config.Inspect.
func (d *device) inspect(fault error) (advice string, evidence error) {
	var cause *DriverError
	if !errors.As(fault, &cause) {
		return "", nil
	}
	if faults := cause.faults(); len(faults) > 0 {
		evidence = cause.evidence(&faults[0], false)
	}
	return d.advice(cause), evidence
}
