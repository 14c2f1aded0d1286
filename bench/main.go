// Command bench measures gpusink beside C and gorgonia.org/cu, in one process and on
// one context, and prints each figure with its target. With -blame it counts how
// often a fault is blamed on the right launch instead, and with -fatal how often a
// fatal check is.
//
// It exits with 1 if something could not be measured or gave a wrong result. A
// missed target shows only in the output. Build it through ./with-cuda.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/gpusink/gpusink/cuda"
)

var (
	pattern    = flag.String("run", "", "run only the cases whose names match this `regexp`")
	rounds     = flag.Int("rounds", 9, "rounds to take the median of; slow cases do a third as many, and close ones five times")
	cpuProfile = flag.String("cpuprofile", "", "write a CPU profile of the table's cases to this `file`")
	earlier    = flag.String("baseline", "", "judge the shortest launches against an earlier build's table in this `file`, from the same host")
	blame      = flag.Bool("blame", false, "run the trial of blame's accuracy instead of the table")
	fatal      = flag.Bool("fatal", false, "run the trial of fatal checks among busy streams instead of the table")
	seed       = flag.Uint64("seed", 1, "with -blame or -fatal: picks the places of the faults")
	jobs       = flag.Int("jobs", 1, "with -blame or -fatal: processes to run at once; several that fault together can stall the GPU")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	// Each case says whether blame is on.
	if err := os.Unsetenv("GPUSINK_BLAME"); err != nil {
		return err
	}
	if task := os.Getenv(childVariable); task != "" {
		return runChild(task)
	}
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case *rounds < 1 || *jobs < 1:
		return errors.New("-rounds and -jobs must be at least 1")
	case *blame && *fatal:
		return errors.New("-blame and -fatal are separate trials: give one")
	case *blame:
		return blameTrial(*seed, *jobs)
	case *fatal:
		return fatalTrial(*seed, *jobs)
	}
	chosen, err := choose(*pattern)
	if err != nil {
		return err
	}
	if *cpuProfile == "" {
		return table(chosen)
	}
	file, err := os.Create(*cpuProfile)
	if err != nil {
		return err
	}
	if err = pprof.StartCPUProfile(file); err == nil {
		err = table(chosen)
		pprof.StopCPUProfile()
	}
	return errors.Join(err, file.Close())
}

func choose(pattern string) ([]benchmark, error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	var names []string
	chosen := slices.DeleteFunc(slices.Clone(benchmarks), func(b benchmark) bool {
		names = append(names, b.name)
		return !re.MatchString(b.name)
	})
	if len(chosen) == 0 {
		return nil, fmt.Errorf("-run %q matches none of %v", pattern, names)
	}
	return chosen, nil
}

// table prints each row as it comes, so that a crash loses only what follows.
func table(chosen []benchmark) error {
	start := time.Now()
	base, err := readBaseline(*earlier)
	if err != nil {
		return err
	}
	dev, err := cuda.Open(0) // It comes first, because its errors explain a missing GPU.
	if err != nil {
		return err
	}
	c, err := openNative()
	if err != nil {
		return err
	}
	p, err := openPeer()
	if err != nil {
		return err
	}
	fmt.Println(machine(dev))
	if err := dev.Close(); err != nil {
		return err
	}
	fmt.Printf("Per operation, medians of %d interleaved rounds. Blame is on unless a row says off.\n%v\n", *rounds, heading)

	var failed int
	verdicts := make(chan string, 1024) // a case that was given up on may still report
	for _, b := range chosen {
		t := &trial{name: b.name, rounds: *rounds, baseline: base, c: c, peer: p, report: func(r row) {
			fmt.Println(r)
			verdicts <- r.verdict
		}}
		if err := t.perform(b.run); err != nil {
			failed++
			fmt.Printf("%-30s FAILED: %v\n", b.name, err)
		}
	}
	counts := map[string]int{}
	for len(verdicts) > 0 {
		counts[<-verdicts]++
	}
	fmt.Printf("%d met, %d missed, %d failed, in %.1f s\n", counts[met], counts[missed], failed, time.Since(start).Seconds())
	if failed > 0 {
		return fmt.Errorf("%d of %d cases failed", failed, len(chosen))
	}
	return nil
}

func machine(dev *cuda.Device) string {
	major, minor := dev.DriverVersion()
	return fmt.Sprintf("%s, driver %s(CUDA %d.%d), %s, %d CPUs",
		dev.Name(), driverRelease(), major, minor, runtime.Version(), runtime.GOMAXPROCS(0))
}

// driverRelease gives the likes of "580.178.04 ", which the driver's API does not tell.
func driverRelease() string {
	text, _ := os.ReadFile("/proc/driver/nvidia/version") // not in every container
	return string(regexp.MustCompile(`\d{3,}(\.\d+)+ `).Find(text))
}
