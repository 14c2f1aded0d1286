package rt

import (
	"bytes"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// The runtime runs cleanups outside every bubble, and ends the process if one of them
// touches a bubble's channels or timers. So a cleanup that was made in a bubble only
// leaves its call here, and a goroutine of the bubble makes it. If the bubble has ended
// by then, nobody does.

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

	turn      sync.Mutex    // turn is held while calls are made.
	deliverer atomic.Uint64 // deliverer is the goroutine that holds turn.
}

var (
	mu      sync.Mutex
	inboxes = map[string]*inbox{} // The key is the bubble's number.
	waiting atomic.Int64          // This counts the calls in all of them, until they are made.
)

// InBubble reports whether the caller is in a bubble, whose clock has no monotonic reading.
func InBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore the monotonic reading.
}

// number reads the caller's bubble from "goroutine 7 [running, synctest bubble 2]:".
func number() (string, bool) {
	if !InBubble() {
		return "", false
	}
	var trace [256]byte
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
	RunCleanups()
	mu.Lock()
	defer mu.Unlock()
	if in.pause *= 2; in.pause < lastLook {
		in.timer.Reset(in.pause)
	}
}

// RunCleanups makes the calls that wait for the caller's bubble, and waits for any that
// another goroutine is making. The caller must hold no lock, and the calls must not block.
func RunCleanups() {
	if waiting.Load() == 0 {
		return
	}
	id, _ := number()
	mu.Lock()
	in := inboxes[id]
	mu.Unlock()
	if in != nil && in.deliverer.Load() != Goroutine() {
		in.deliver()
	}
}

func (in *inbox) deliver() {
	in.turn.Lock()
	defer in.turn.Unlock()
	in.deliverer.Store(Goroutine())
	defer in.deliverer.Store(0)
	mu.Lock()
	calls := in.calls
	in.calls = nil
	mu.Unlock()
	defer waiting.Add(-int64(len(calls)))
	for _, call := range calls {
		call()
	}
}
