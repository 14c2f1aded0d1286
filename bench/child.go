package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
)

// childVariable holds a child's task. A fault ruins its process, so each gets its own.
const childVariable = "GPUSINK_BENCH_CHILD"

// task is a fault to plant among other launches or, with no Fault, one to notice.
type task struct {
	Fault string
	Place int // counts launches from 1
	// A fatal check fails on this stream, at this one of its launch's tokens.
	Stream, Token int
}

var errNotTried = errors.New("not tried, since an earlier trial could not be run")

// doAll does so many tasks at a time, and tells of each as it ends. It starts none after one has
// failed, since the GPU may be failing and more faults could do it more harm.
func doAll[Answer any](tasks []task, jobs int, do func(context.Context, task) (Answer, error), tell func(task, Answer, error)) ([]Answer, []error) {
	answers, errs := make([]Answer, len(tasks)), make([]error, len(tasks))
	var children sync.WaitGroup
	var failed atomic.Bool
	slots := make(chan struct{}, jobs)
	for i, what := range tasks {
		slots <- struct{}{}
		if failed.Load() {
			errs[i] = errNotTried
			<-slots
			continue
		}
		children.Go(func() {
			defer func() { <-slots }()
			if answers[i], errs[i] = do(context.Background(), what); errs[i] != nil {
				failed.Store(true)
			}
			tell(what, answers[i], errs[i])
		})
	}
	children.Wait()
	return answers, errs
}

// spawn does a task in a new process and decodes its answer.
func spawn[Answer any](ctx context.Context, what task) (answer Answer, err error) {
	self, err := os.Executable()
	if err != nil {
		return answer, err
	}
	encoded, err := json.Marshal(what)
	if err != nil {
		return answer, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"="+string(encoded)), &stderr
	stdout, err := cmd.Output()
	if err == nil {
		_, rest, _ := bytes.Cut(stdout, []byte(answerPrefix))
		err = json.NewDecoder(bytes.NewReader(rest)).Decode(&answer)
	}
	if err != nil {
		return answer, fmt.Errorf("child process: %w: %s", err, bytes.TrimSpace(append(stdout, stderr.Bytes()...)))
	}
	return answer, nil
}

// answerPrefix sets the answer apart from what the driver prints for an assert.
const answerPrefix = "answer: "

func runChild(encoded string) error {
	var what task
	if err := json.Unmarshal([]byte(encoded), &what); err != nil {
		return fmt.Errorf("%s: %w", childVariable, err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience*2/3)
	defer cancel()
	r, err := openRig(ctx)
	if err != nil {
		return err
	}
	switch what.Fault {
	case "":
		return answer(r.notice())
	case fatalCheck:
		return answer(r.failFatally(what))
	}
	return answer(r.plant(what))
}

func answer[T any](value T, err error) error {
	if err != nil {
		return err
	}
	fmt.Print(answerPrefix)
	return json.NewEncoder(os.Stdout).Encode(value)
}
