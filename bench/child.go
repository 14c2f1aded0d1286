package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
)

// childVariable holds a child's task. A fault ruins its process, so each gets its own.
const childVariable = "GPUSINK_BENCH_CHILD"

// task is a fault to plant among other launches or, with no Fault, one to notice.
type task struct {
	Fault string
	Place int // counts launches from 1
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
	if what.Fault == "" {
		return answer(r.notice())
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
