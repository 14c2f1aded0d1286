package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/internal/report"
)

func runExplain(path string, values bool) (ok bool) {
	dump, err := readDump(path)
	if err == nil {
		_, err = fmt.Println(strings.Join(explain(dump, values), "\n"))
	}
	if err != nil {
		if withPath := (*fs.PathError)(nil); errors.As(err, &withPath) && withPath.Path == path {
			err = withPath.Err
		}
		fmt.Fprintf(os.Stderr, "gpusink explain: %s: %v\n", report.Plain(path), err)
	}
	return err == nil
}

func readDump(path string) (*coredump.Dump, error) {
	// A pipe is not even opened: a driver that waits on it would take us for its reader.
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, errors.New("not a GPU core dump: it is a directory")
	case !info.Mode().IsRegular():
		return nil, errors.New("it is a pipe, a socket or a device: save the dump to a file first")
	}
	// The flag is for a pipe that has taken the file's place since.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // it is only read
	return coredump.Read(f, info.Size())
}

func explain(dump *coredump.Dump, values bool) (lines []string) {
	for _, f := range dump.Faults {
		lines = append(lines, fmt.Sprintf("%v on %s", f.Exception, deviceName(f.Device)))
		for _, line := range explainFault(&f, values) {
			if line != "" {
				lines = append(lines, "  "+line)
			}
		}
	}
	if dump.Unlisted > 0 {
		lines = append(lines, report.Count(dump.Unlisted, "more warp")+" faulted elsewhere")
	}
	if len(dump.Faults) == 0 {
		lines = append(lines, "the dump records no fault")
	}
	if !slices.ContainsFunc(dump.Faults, func(f coredump.Fault) bool { return f.Launch != nil }) {
		for _, l := range dump.Running {
			lines = append(lines, fmt.Sprintf("running on %s, and not known to have faulted", deviceName(l.Device)),
				"  "+kernelName(l.Kernel)+", "+l.Shape(), "  arguments: "+l.Arguments(values))
		}
	}
	return lines
}

// explainFault gives an empty line for what it has nothing to say about.
func explainFault(f *coredump.Fault, values bool) []string {
	if f.Launch == nil {
		return []string{kernelName(f.Kernel), f.Place(), "the dump does not say which launch it was", f.Advice()}
	}
	doubt := ""
	if f.Doubtful {
		doubt = "a warp does not wait for a store, so it may have been an earlier launch of this kernel"
	}
	return []string{kernelName(f.Kernel) + ", " + f.Launch.Shape(), f.Place(), "arguments: " + f.Launch.Arguments(values), doubt, f.Advice()}
}

func kernelName(symbol string) string {
	if symbol == "" {
		return "a kernel that the dump does not name"
	}
	return "kernel " + coredump.Name(symbol)
}

func deviceName(d coredump.Device) string {
	if d.Name == "" {
		return fmt.Sprint("device ", d.Ordinal)
	}
	return fmt.Sprintf("device %d (%s)", d.Ordinal, report.Short(d.Name))
}
