package testgpu

import (
	"bytes"
	"hash/maphash"
	"path"
	"runtime"
	"strings"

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
	// The host may change pinned memory while a kernel watches it, and work in place changes its own input.
	if p>>classShift == 0 || c.bounds.MayWrite(uint64(p), uint64(p)+uint64(len(memory))) {
		return memory
	}
	for _, l := range c.lent {
		if l.Address == uint64(p) && len(l.copy) >= len(memory) {
			return l.copy[:len(memory):len(memory)]
		}
	}
	failure.Kind = guard.Write
	failure.File, failure.Line = kernelLine()
	// Words, so that the copy is aligned for any element.
	l := lent{Simulated: failure, original: memory, copy: raw.Bytes(make([]uint64, (len(memory)+7)/8))[:len(memory):len(memory)]}
	copy(l.copy, memory)
	l.hash = maphash.Bytes(hashSeed, l.copy)
	c.lent = append(c.lent[:min(len(c.lent), mostLent)], l)
	return l.copy
}

// mostLent bounds the search for a copy. Past it, only the latest is watched.
const mostLent = 256

// checkLent follows a kernel that has returned.
func (c *Call) checkLent() {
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
	if failure.Line == 0 {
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
