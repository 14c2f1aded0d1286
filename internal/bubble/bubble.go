// Package bubble lets collected handles be released inside testing/synctest.
//
// The runtime runs cleanups outside every bubble, and ends the process if one of them
// touches a bubble's channels or timers. So a cleanup that was made in a bubble only
// leaves its call here, and a goroutine of the bubble makes it.
package bubble

import (
	"bytes"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A bubble looks for calls after firstLook on its own clock, and then at doubling
	// intervals. The looks stop after lastLook, so that a deadlock is still reported.
	firstLook = time.Millisecond
	lastLook  = 24 * time.Hour
)

// inbox is the calls that wait for one bubble.
type inbox struct {
	calls []func()
	timer *time.Timer
	pause time.Duration
}

var (
	mu      sync.Mutex
	inboxes = map[string]*inbox{} // The key is the bubble's number.
	waiting atomic.Int64          // This counts the calls in all of them.
)

// Inside reports whether the caller is in a bubble, whose clock has no monotonic reading.
func Inside() bool {
	now := time.Now()
	return now == now.Round(0)
}

// number reads the caller's bubble from "goroutine 7 [running, synctest bubble 2]:".
func number() (string, bool) {
	if !Inside() {
		return "", false
	}
	var trace [128]byte
	_, rest, found := bytes.Cut(trace[:runtime.Stack(trace[:], false)], []byte("synctest bubble "))
	return string(rest[:len(rest)-len(bytes.TrimLeft(rest, "0123456789"))]), found
}

// Cleanup gives the function to hand to the runtime in place of fn. Outside a bubble
// that is fn itself.
func Cleanup[T any](fn func(T)) func(T) {
	id, inside := number()
	if !inside {
		return fn
	}
	in := expect(id)
	return func(arg T) {
		mu.Lock()
		defer mu.Unlock()
		in.calls = append(in.calls, func() { fn(arg) })
		waiting.Add(1)
	}
}

func expect(id string) *inbox {
	mu.Lock()
	defer mu.Unlock()
	in := inboxes[id]
	if in == nil {
		in = new(inbox)
		in.timer, inboxes[id] = time.AfterFunc(firstLook, in.look), in
	}
	in.pause = firstLook
	in.timer.Reset(in.pause)
	return in
}

func (in *inbox) look() {
	Deliver()
	mu.Lock()
	defer mu.Unlock()
	if in.pause *= 2; in.pause < lastLook {
		in.timer.Reset(in.pause)
	}
}

// Deliver makes the calls that wait for the caller's bubble. The caller must hold no lock.
func Deliver() {
	if waiting.Load() == 0 {
		return
	}
	id, _ := number()
	var calls []func()
	mu.Lock()
	if in := inboxes[id]; in != nil {
		calls, in.calls = in.calls, nil
		waiting.Add(-int64(len(calls)))
	}
	mu.Unlock()
	for _, call := range calls {
		call()
	}
}
