package testgpu

import (
	"bytes"
	"hash/maphash"
	"path"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/cu/guard"
	"github.com/gpusink/gpusink/internal/cu/modimage"
	"github.com/gpusink/gpusink/internal/cu/raw"
)

// lent is memory that was passed with In. A kernel gets a copy, so that a write to it shows and does no harm.
type lent struct {
	guard.Simulated
	original, copy []byte
	hash           uint64
	stop           func() // If it is set, the copy follows the host's changes until this is called.
}

var hashSeed = maphash.MakeSeed()

// guarded does for a Go function what a twin does for each access. The pointer is that parameter, or with -1 was loaded.
func (c *Call) guarded(param int, p driver.Ptr, n int64, size, alignment int) []byte {
	r, anchor := c.bounds.Reach(param, uint64(p))
	failure := guard.Simulated{Kind: guard.Read, Size: size, Alignment: alignment, Address: uint64(p), Anchor: anchor}
	if r.Writable {
		failure.Kind = guard.Write
	}
	if uint64(p) < r.Start || uint64(p) > r.End || n < 0 || p%driver.Ptr(alignment) != 0 {
		c.failGuard(failure)
	}
	if fits := (r.End - uint64(p)) / uint64(size); uint64(n) > fits {
		failure.Address += fits * uint64(size)
		c.failGuard(failure)
	}
	if r.Writable {
		return nil
	}
	memory := c.touch(p, n*int64(size))
	if c.bounds.MayWrite(uint64(p), uint64(p)+uint64(len(memory))) { // Work in place changes its own input.
		return memory
	}
	for _, l := range c.lent {
		if l.Address == uint64(p) && len(l.copy) >= len(memory) {
			return l.copy[:len(memory):len(memory)]
		}
	}
	failure.Kind = guard.Write
	failure.File, failure.Line = kernelLine()
	l := lent{Simulated: failure, original: memory, copy: aligned(len(memory))}
	if p>>classShift == 0 && alignment >= 4 && len(memory) <= mostFollowed {
		l.follow(c.Done())
	} else {
		copy(l.copy, memory)
		l.hash = maphash.Bytes(hashSeed, l.copy)
	}
	if len(c.lent) > mostLent {
		c.lent[mostLent].settle()
	}
	c.lent = append(c.lent[:min(len(c.lent), mostLent)], l)
	return l.copy
}

// aligned gives memory that suits any element.
func aligned(n int) []byte { return raw.Bytes(make([]uint64, (n+7)/8))[:n:n] }

// mostFollowed is room for any flags. The race detector makes each atomic step costly.
const mostFollowed = 64 << 10

// follow is for pinned memory, in which a kernel may wait for the host to set a flag. Each word that the host
// changes goes to the copy, and to what the copy is later compared with.
func (l *lent) follow(died <-chan struct{}) {
	pinned, lentCopy, seen, wide := l.original, l.copy, aligned(len(l.copy)), l.Alignment == 8
	catchUp := func() {
		if wide {
			passOn(pinned, seen, lentCopy, atomic.LoadUint64, atomic.StoreUint64)
		} else {
			passOn(pinned, seen, lentCopy, atomic.LoadUint32, atomic.StoreUint32)
		}
	}
	catchUp()
	stop, following := make(chan struct{}), new(sync.WaitGroup)
	following.Go(func() {
		for pause := 100 * time.Microsecond; ; pause = min(pause+pause/8, 10*time.Millisecond) {
			select {
			case <-time.After(pause):
				catchUp()
			case <-stop:
				return
			case <-died:
				return
			}
		}
	})
	l.original, l.stop = seen, func() { close(stop); following.Wait() }
}

func passOn[W uint32 | uint64](from, seen, to []byte, load func(*W) W, store func(*W, W)) {
	source, last, target := raw.Slice[W](from), raw.Slice[W](seen), raw.Slice[W](to)
	for i := range source {
		if word := load(&source[i]); word != last[i] {
			last[i] = word
			store(&target[i], word)
		}
	}
}

// settle stops following, so that the copy can be judged.
func (l *lent) settle() {
	if l.stop != nil {
		l.stop()
		l.stop, l.hash = nil, maphash.Bytes(hashSeed, l.original)
	}
}

func (c *Call) settleLent() {
	for i := range c.lent {
		c.lent[i].settle()
	}
}

// mostLent bounds the search for a copy. Past it, only the latest is watched.
const mostLent = 256

// checkLent follows a kernel that has returned.
func (c *Call) checkLent() {
	c.settleLent()
	for _, l := range c.lent {
		if maphash.Bytes(hashSeed, l.copy) == l.hash {
			continue
		}
		for at := 0; at < len(l.copy) && bytes.Equal(l.copy[at:at+l.Size], l.original[at:at+l.Size]); at += l.Size {
			l.Address += uint64(l.Size)
		}
		c.failGuard(l.Simulated)
	}
}

// failGuard writes the guard's record and ends the kernel. The device lives.
func (c *Call) failGuard(failure guard.Simulated) {
	if c.settleLent(); failure.Line == 0 {
		failure.File, failure.Line = kernelLine()
	}
	p := c.slotOf(c.bounds.Slot())
	claims, record := c.touch(driver.Ptr(p.Claims+check.SlotClaimBytes), guard.ClaimBytes), c.touch(driver.Ptr(p.Records+guard.RecordOffset), guard.RecordBytes)
	failure.Write(p, raw.Slice[uint64](claims), record)
	c.work.left = true
	runtime.Goexit()
}

// slotOf follows a graph's parameter to that of the replay.
func (c *Call) slotOf(p check.Param) check.Param {
	if p.Indirect != 0 {
		replay := raw.Slice[check.Param](c.touch(driver.Ptr(p.Claims), check.ParamBytes))[0]
		p.Claims, p.Records, p.Tag = replay.Claims, replay.Records, replay.Tag
	}
	return p
}

// kernelLine finds the line of the kernel's own code that has called here.
func kernelLine() (file string, line int) {
	var callers [8]uintptr
	for frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])]); ; {
		f, more := frames.Next()
		ours := strings.Contains(f.Function, "/internal/testgpu.") || strings.Contains(f.Function, "/cuda/cudatest.")
		if !ours || !more {
			return path.Base(f.File), f.Line
		}
	}
}

// Params gives the launch's arguments as they lie in memory, and each one's place there.
func (c *Call) Params() ([]byte, []modimage.Param) { return c.params, c.work.command.kernel.Params }
