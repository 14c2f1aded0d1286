package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gpusink/gpusink/cuda"
)

const (
	blameLaunches = 1000
	blameRepeats  = 10
	blameTarget   = 49 // first suspects that must be right
)

// fault is a way to kill the device. mapped is an address in a buffer.
type fault struct {
	name, kernel string
	args         func(mapped uint64) []cuda.Arg
}

var faults = []fault{
	{"store", "store", func(uint64) []cuda.Arg { return []cuda.Arg{cuda.Value(unmapped)} }},
	{"late store", "late_store", func(uint64) []cuda.Arg {
		return []cuda.Arg{cuda.Value(unmapped), cuda.Value(2 * time.Millisecond)}
	}},
	{"misaligned", "store", func(mapped uint64) []cuda.Arg { return []cuda.Arg{cuda.Value(mapped + 1)} }},
	{"assert", "check_index", func(uint64) []cuda.Arg { return []cuda.Arg{cuda.Value(int32(9)), cuda.Value(int32(3))} }},
	{"trap", "trap", func(uint64) []cuda.Arg { return nil }},
}

// finding is what a child's fatal error said.
type finding struct {
	Machine  string
	Suspects []uint64 // their launch numbers
	Guilty   int      // the guilty launch's index among them, or -1
}

func plan(seed uint64) []task {
	random := rand.New(rand.NewPCG(seed, 0))
	var tasks []task
	for _, f := range faults {
		for range blameRepeats {
			tasks = append(tasks, task{Fault: f.name, Place: 1 + random.IntN(blameLaunches)})
		}
	}
	return tasks
}

// plant puts a fault among launches of two innocent kernels, and reads the blame.
func (r *rig) plant(what task) (finding, error) {
	kind := slices.IndexFunc(faults, func(f fault) bool { return f.name == what.Fault })
	if kind < 0 {
		return finding{}, fmt.Errorf("unknown fault %q", what.Fault)
	}
	m, err := r.sums(1)
	if err != nil {
		return finding{}, err
	}
	guilty, noop := r.kernels[faults[kind].kernel], r.kernels["noop"]
	args := faults[kind].args(uint64(m.ys[0].Addr()))
	for launch := 1; launch <= blameLaunches; launch++ {
		switch {
		case launch == what.Place:
			r.s.Launch(guilty, oneThread, args...)
		case launch%2 == 0:
			r.s.Launch(noop, oneThread)
		default:
			m.launch(r.s, 0)
		}
	}
	var poisoned *cuda.PoisonedError
	if err := r.sync(); !errors.As(err, &poisoned) {
		return finding{}, errors.Join(errors.New("the device was not poisoned"), err)
	}
	found := finding{Machine: machine(r.dev), Guilty: -1}
	for i, suspect := range poisoned.Suspects {
		found.Suspects = append(found.Suspects, suspect.Launch)
		if suspect.Launch == uint64(what.Place) && suspect.Name == guilty.Name() {
			found.Guilty = i
		}
	}
	return found, nil
}

// score counts trials. One that could not be run counts as wrong.
type score struct{ trials, first, among, failed, mostSuspects int }

func (s *score) add(f finding, err error) {
	s.trials++
	switch {
	case err != nil:
		s.failed++
	case f.Guilty == 0:
		s.first++
		s.among++
	case f.Guilty > 0:
		s.among++
	}
	s.mostSuspects = max(s.mostSuspects, len(f.Suspects))
}

func (s *score) String() string {
	return fmt.Sprintf("first suspect right %2d of %d, among the suspects %2d of %[2]d, at most %[4]d suspects",
		s.first, s.trials, s.among, s.mostSuspects)
}

func blameTrial(seed uint64, jobs int) error {
	if _, err := cuda.Count(); err != nil {
		return err
	}
	start, tasks := time.Now(), plan(seed)
	findings, errs := doAll(tasks, jobs, spawn[finding], func(what task, found finding, err error) {
		if err != nil {
			fmt.Printf("%s at launch %d FAILED: %v\n", what.Fault, what.Place, err)
		} else if found.Guilty != 0 {
			fmt.Printf("%s at launch %d: the suspects were %v\n", what.Fault, what.Place, found.Suspects)
		}
	})

	if i := slices.Index(errs, nil); i >= 0 {
		fmt.Println(findings[i].Machine)
	}
	var all score
	for _, f := range faults {
		var one score
		for i, what := range tasks {
			if what.Fault == f.name {
				one.add(findings[i], errs[i])
				all.add(findings[i], errs[i])
			}
		}
		fmt.Printf("%-11s %v\n", f.name, &one)
	}
	goal := row{}.judged(fmt.Sprintf("%d first", blameTarget), all.first >= blameTarget).judged("all among", all.among == all.trials)
	fmt.Printf("%-11s %v\ntarget %s: %s (seed %d, %d at a time, %.1f s)\n",
		"all", &all, goal.target, goal.verdict, seed, jobs, time.Since(start).Seconds())
	if all.failed > 0 {
		return fmt.Errorf("%d of %d trials could not be run", all.failed, all.trials)
	}
	return nil
}
