package rt

import (
	"math/bits"
	"runtime"
	"slices"
	"sync/atomic"
)

// runtime.Callers takes an eighth of a kernel launch's time. Its answer depends only
// on the return addresses that lead to it, and those can be read in nanoseconds. So
// it is asked once for each path, and its answer kept.

const (
	deepest = 8
	// undecided is kept for a path that does not decide its site.
	undecided uintptr = 1
)

// path is return addresses, innermost first, and then zeros.
type path [deepest]uintptr

// answer is a slot of the table. The site is stored twice, once mixed with the hash
// of its path, so that a reader who races a writer sees a miss.
type answer struct{ site, check atomic.Uint64 }

// A path can be in either slot of its pair, so two that collide do not evict each other.
var table [2048][2]answer

func (p *path) hash(skip int) uint64 {
	h := uint64(skip) + 1
	for _, pc := range p[:skip+1] {
		hi, lo := bits.Mul64(h^uint64(pc), 0x9E3779B97F4A7C15)
		h = hi ^ lo
	}
	return h
}

func (p *path) recall(skip int) uintptr {
	h := p.hash(skip)
	pair := &table[h%uint64(len(table))]
	for i := range pair {
		if site := pair[i].site.Load(); site^pair[i].check.Load() == h {
			return uintptr(site)
		}
	}
	return 0
}

// remember keeps an answer. The path does not decide it if the compiler's own wrappers,
// which runtime.Callers leaves out, pushed the site beyond the path's end.
func (p *path) remember(skip int, site uintptr) {
	if site == 0 || !p.reaches(skip, site) {
		site = undecided
	}
	h := p.hash(skip)
	pair := &table[h%uint64(len(table))]
	slot := &pair[0]
	if slot.site.Load() != 0 {
		slot = &pair[1]
	}
	slot.site.Store(uint64(site))
	slot.check.Store(uint64(site) ^ h)
}

// reaches reports whether the site is one of the path's calls, or the place where
// such a call was inlined.
func (p *path) reaches(skip int, site uintptr) bool {
	want, _ := runtime.CallersFrames([]uintptr{site}).Next()
	for frames, more := runtime.CallersFrames(append(slices.Clone(p[:skip+1]), 0)), true; more; {
		var frame runtime.Frame
		if frame, more = frames.Next(); frame.PC == want.PC && frame.Entry == want.Entry {
			return true
		}
	}
	return false
}
