package coredump

import (
	"cmp"
	"slices"
)

const warpLanes = 32

// findings is what the tables say, before the modules put names to their addresses.
type findings struct {
	live     []*finding // faults of warps that are still there
	ended    []*finding // faults that only their SM remembers
	unlisted int
	running  []*grid
}

type finding struct {
	Fault
	cause
	passed bool // One of its warps stopped beyond the instruction.
}

// A cause is what the warps that make one Fault have in common.
type cause struct {
	device    uint32 // an index into the dump's table
	grid      *grid
	exception Exception
	pc        uint64 // within the guilty instruction, or 0
}

type grid struct {
	Launch
	device uint32
	entry  uint64 // the kernel's address
	params section
}

// A walk goes through one device's SMs, blocks, warps and threads.
type walk struct {
	*tree
	*findings
	index           uint32
	device          Device
	instructionSize uint64
	grids           map[uint64]*grid
}

func findFaults(t *tree) (*findings, error) {
	found := &findings{}
	return found, t.each(t.devices, deviceSize, func(device entry) error {
		const longestName = 256
		w := walk{
			tree: t, findings: found, index: device.index, grids: map[uint64]*grid{},
			instructionSize: uint64(device.u32(deviceInstructionSize)),
			device: Device{
				Ordinal: int(device.u32(deviceOrdinal)), Name: t.text(t.strings, device.u64(deviceName), longestName),
			},
		}
		if err := t.each(t.child(device, kindGrids), gridSize, w.grid); err != nil {
			return err
		}
		return t.each(t.child(device, kindSMs), smSize, w.sm)
	})
}

func (w *walk) grid(e entry) error {
	g := &grid{device: w.index, entry: e.u64(gridEntry), params: w.child(e, kindParams), Launch: Launch{
		Device: w.device, Grid: e.dim(gridDim), Block: e.dim(gridBlockDim),
	}}
	if len(w.running) < maxListed {
		w.running = append(w.running, g)
	}
	if _, taken := w.grids[e.u64(gridID)]; taken {
		g = nil // Each context counts its own grids, and a block does not say whose it is.
	}
	w.grids[e.u64(gridID)] = g
	return nil
}

func (w *walk) sm(sm entry) error {
	own := cause{device: w.index, exception: Exception(sm.u32(smException))}
	if sm.u32(smHasPC) != 0 {
		own.pc = sm.u64(smPC)
	}
	claimed := false
	err := w.each(w.child(sm, kindBlocks), blockSize, func(block entry) error {
		return w.each(w.child(block, kindWarps), warpSize, func(warp entry) error {
			f, err := w.warp(block, warp, own.exception)
			if f != nil {
				claimed = claimed || f.exception == own.exception && (own.pc == 0 || own.pc == f.pc)
				w.add(&w.live, f)
			}
			return err
		})
	})
	if own.exception != 0 && !claimed {
		w.add(&w.ended, &finding{cause: own})
	}
	return err
}

// warp gives a warp's fault, or nil if it has none.
func (w *walk) warp(block, warp entry, ofSM Exception) (*finding, error) {
	var marked, active []record
	err := w.each(w.child(warp, kindThreads), threadSize, func(thread entry) error {
		if thread.u32(threadException) != 0 {
			marked = append(marked, thread.record)
		}
		if warp.u32(warpActive)>>thread.u32(threadLane)&1 != 0 {
			active = append(active, thread.record)
		}
		return nil
	})
	f, threads, hasPC := &finding{cause: cause{device: w.index}}, active, warp.u32(warpHasPC) != 0
	switch {
	case err != nil:
		return nil, err
	case len(marked) > 0:
		f.exception, threads = Exception(marked[0].u32(threadException)), marked
	case hasPC:
		f.exception = cmp.Or(ofSM, Unknown)
	case warp.u32(warpTrapped) != 0:
		f.exception = Trap
	default:
		return nil, nil
	}
	if f.exception.deviceWide() && !hasPC {
		return f, nil
	}

	index := block.dim(blockIndex)
	f.grid, f.Block, f.Warps = w.grids[block.u64(blockGrid)], &index, 1
	if hasPC {
		f.pc = warp.u64(warpPC)
	}
	if len(threads) == 0 {
		return f, nil
	}
	stoppedAt, thread := threads[0].u64(threadPC), threads[0].dim(threadIndex)
	if !hasPC && (f.exception == Assert || f.exception == Trap) && stoppedAt > w.instructionSize {
		// These stop a thread at once, at the next instruction, which can be of the next line.
		f.pc = stoppedAt - w.instructionSize
	}
	// The driver marks whichever threads were active when the warp stopped. If it ran on
	// after the instruction, the one that is left need not be the one that faulted.
	if len(threads) == 1 && f.pc != 0 && stoppedAt-f.pc <= w.instructionSize {
		f.Thread = &thread
	}
	f.Warp, f.passed = warpInBlock(thread, f.grid), stoppedAt > f.pc
	return f, nil
}

// warpInBlock numbers a thread's warp. The dump's own number is only a slot of the SM.
func warpInBlock(thread Dim, g *grid) *int {
	var block Dim
	if g != nil {
		block = g.Block
	} else if thread.Y != 0 || thread.Z != 0 {
		return nil
	}
	warp := int((thread.X + block.X*(thread.Y+block.Y*thread.Z)) / warpLanes)
	return &warp
}

// add folds f into the finding with its cause, which keeps the place of the lowest warp.
func (w *walk) add(list *[]*finding, f *finding) {
	f.Exception, f.Device = f.exception, w.device
	same := func(other *finding) bool { return other.cause == f.cause }
	if i := slices.IndexFunc(*list, same); i >= 0 {
		old := (*list)[i]
		warps, passed := old.Warps+f.Warps, old.passed || f.passed
		if slices.Compare(f.rank(), old.rank()) < 0 {
			*old = *f
		}
		old.Warps, old.passed = warps, passed
	} else if len(*list) < maxListed/2 {
		*list = append(*list, f)
	} else {
		w.unlisted++
	}
}

func (f *Fault) rank() []uint32 {
	if f.Block == nil || f.Warp == nil {
		return []uint32{^uint32(0)}
	}
	return []uint32{f.Block.Z, f.Block.Y, f.Block.X, uint32(*f.Warp)}
}
