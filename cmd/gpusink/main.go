// Command gpusink shows what the library does, and checks a machine for it.
//
//	gpusink demo                       provoke each kind of failure and print its error
//	gpusink doctor [--json] [FILE...]  check the driver, the devices and module files
//	gpusink explain [--no-values] FILE say what faulted, from a GPU core dump
//	gpusink guard [--level on] FILE    print a module's guarded PTX
//	gpusink header                     print gpusink.cuh, for kernels that nvcc compiles
//
// It exits 0 if all is as it should be, 1 if not, and 2 for bad usage.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/guard"
)

const (
	exitOK = iota
	exitProblem
	exitUsage
)

// patience ends the wait for a device that has stopped answering.
const patience = time.Minute

const usage = `Usage:
  gpusink demo
        Provoke each kind of GPU failure and print its error. With no GPU it
        uses a simulated device, unless GPUSINK_REQUIRE_GPU=1.
  gpusink doctor [--json] [FILE...]
        Check the driver and each device, and load each PTX, cubin or fatbin FILE.
        --json prints the same report as one JSON object.
  gpusink explain [--no-values] FILE
        Say what faulted, from the GPU core dump of any program. It needs no GPU.
        --no-values gives the sizes of the kernel's arguments, and not their values.
  gpusink guard [--level on|full] FILE
        Print the guarded PTX of a module, and on stderr what is left unchecked in
        each kernel. It needs no GPU. The level is full unless it is given.
  gpusink header
        Print gpusink.cuh, which gives kernels GPUSINK_CHECK. Save it where nvcc looks.

Exit status: 0 if all is as it should be, 1 if not, 2 for bad usage.
`

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	command, err := parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(usage)
		return exitOK
	case err != nil:
		fmt.Fprintf(os.Stderr, "gpusink: %v\n\n%s", err, usage)
		return exitUsage
	case !command():
		return exitProblem
	}
	return exitOK
}

func parse(args []string) (command func() (ok bool), err error) {
	if len(args) == 0 {
		return nil, errors.New("no command")
	}
	flags := flag.NewFlagSet(args[0], flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	switch args[0] {
	case "demo":
		extra, err := operands(flags, args[1:])
		if len(extra) > 0 {
			err = fmt.Errorf("demo takes no arguments, but got %q", extra[0])
		}
		return runDemo, err
	case "doctor":
		asJSON := flags.Bool("json", false, "")
		files, err := operands(flags, args[1:])
		return func() bool { return runDoctor(files, *asJSON) }, err
	case "explain":
		noValues := flags.Bool("no-values", false, "")
		files, err := operands(flags, args[1:])
		if err == nil && len(files) != 1 {
			err = fmt.Errorf("explain takes one file, but got %d", len(files))
		}
		return func() bool { return runExplain(files[0], !*noValues) }, err
	case "guard":
		name := flags.String("level", guard.Full.String(), "")
		files, err := operands(flags, args[1:])
		level, _ := guard.ParseLevel(*name)
		if err == nil && level == guard.Off {
			err = fmt.Errorf("the level is on or full, not %q", *name)
		} else if err == nil && len(files) != 1 {
			err = fmt.Errorf("guard takes one file, but got %d", len(files))
		}
		return func() bool { return runGuard(files[0], level) }, err
	case "header":
		extra, err := operands(flags, args[1:])
		if len(extra) > 0 {
			err = fmt.Errorf("header takes no arguments, but got %q", extra[0])
		}
		return printHeader, err
	case "help", "-h", "-help", "--help":
		return nil, flag.ErrHelp
	}
	return nil, fmt.Errorf("unknown command %q", args[0])
}

func printHeader() (ok bool) {
	if _, err := io.WriteString(os.Stdout, check.Header); err != nil {
		fmt.Fprintf(os.Stderr, "gpusink header: %v\n", err)
		return false
	}
	return true
}

// operands lets flags follow operands, which package flag does not.
func operands(flags *flag.FlagSet, args []string) (found []string, err error) {
	for {
		if err := flags.Parse(args); err != nil {
			return nil, err
		}
		rest := flags.Args()
		if used := len(args) - len(rest); len(rest) == 0 || used > 0 && args[used-1] == "--" {
			return append(found, rest...), nil
		}
		found, args = append(found, rest[0]), rest[1:]
	}
}

func indent(prefix, text string) string {
	return prefix + strings.ReplaceAll(text, "\n", "\n"+prefix)
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}
