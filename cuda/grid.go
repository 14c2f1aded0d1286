package cuda

import (
	"fmt"

	"github.com/gpusink/gpusink/stream"
)

// Dim is a size in three dimensions. Each must be at least 1.
type Dim struct{ X, Y, Z int }

func (d Dim) String() string { return fmt.Sprintf("%dx%dx%d", d.X, d.Y, d.Z) }

func (d Dim) positive() bool { return d.X > 0 && d.Y > 0 && d.Z > 0 }

func (d Dim) within(limit Dim) bool { return d.X <= limit.X && d.Y <= limit.Y && d.Z <= limit.Z }

// fits does the work of both positive and within in one comparison for each dimension,
// since every launch calls it.
func (d *Dim) fits(limit *Dim) bool {
	return uint(d.X-1) < uint(limit.X) && uint(d.Y-1) < uint(limit.Y) && uint(d.Z-1) < uint(limit.Z)
}

func (d Dim) count() int { return d.X * d.Y * d.Z }

func (d Dim) words() [3]uint32 { return [3]uint32{uint32(d.X), uint32(d.Y), uint32(d.Z)} }

// Grid is the shape of a launch.
type Grid struct {
	Blocks  Dim // The grid has this many blocks.
	Threads Dim // Each block has this many threads.
	// SharedBytes is each block's dynamic shared memory. Above the default limit,
	// usually 48 KiB, it needs [Kernel.AllowShared].
	SharedBytes int
	// Cluster, unless it is zero, groups the blocks into clusters of this many, which can reach each
	// other's shared memory. It must divide Blocks, and needs compute capability 9.0.
	Cluster Dim
	// Cooperative runs all the blocks at once, as grid.sync() needs. [Kernel.Resident] says how many fit.
	Cooperative bool
}

// Grid1D covers n items with blocks of the given number of threads. A launch of
// no items is a mistake, as it is to the driver: skip it instead.
func Grid1D(n, threads int) Grid { return Grid2D(n, 1, threads, 1) }

// Grid2D covers width by height items with blocks of x by y threads.
func Grid2D(width, height, x, y int) Grid {
	return Grid{Blocks: Dim{blocksFor(width, x), blocksFor(height, y), 1}, Threads: Dim{x, y, 1}}
}

// blocksFor passes bad sizes on, for the launch to refuse.
func blocksFor(n, threads int) int {
	if n <= 0 || threads <= 0 {
		return n
	}
	return (n-1)/threads + 1
}

func (g *Grid) describe(w *stream.Work) {
	w.Blocks[0], w.Blocks[1], w.Blocks[2] = uint32(g.Blocks.X), uint32(g.Blocks.Y), uint32(g.Blocks.Z)
	w.Threads[0], w.Threads[1], w.Threads[2] = uint32(g.Threads.X), uint32(g.Threads.Y), uint32(g.Threads.Z)
}

func (g *Grid) fits(k *Kernel) bool {
	l, t := &k.dev.limits, &g.Threads
	return t.fits(&l.threads) && g.Blocks.fits(&l.blocks) &&
		t.count() <= k.threads && uint64(g.SharedBytes) <= uint64(k.shared.Load())
}

// mistake says why the grid does not fit.
func (g *Grid) mistake(k *Kernel) error {
	l := &k.dev.limits
	t := g.Threads
	switch {
	case !t.positive():
		return misuse("the block is %v threads: each dimension must be at least 1", t)
	case !g.Blocks.positive():
		return misuse("the grid is %v blocks: each dimension must be at least 1", g.Blocks)
	case !g.Blocks.within(l.blocks):
		return misuse("the grid is %v blocks, over the device's limit of %v", g.Blocks, l.blocks)
	case !t.within(l.threads):
		return misuse("the block is %v threads, over the device's limit of %v", t, l.threads)
	case t.count() > k.threads:
		return misuse("the block has %d threads, over the kernel's limit of %d", t.count(), k.threads)
	case g.SharedBytes < 0:
		return misuse("the dynamic shared memory is negative: %d", g.SharedBytes)
	}
	return misuse("%d bytes of dynamic shared memory are over the kernel's limit of %d; Kernel.AllowShared raises it, up to %d",
		g.SharedBytes, k.shared.Load(), k.mostShared())
}
