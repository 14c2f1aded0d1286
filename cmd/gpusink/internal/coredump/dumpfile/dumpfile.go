// Package dumpfile writes small GPU core dumps, for tests.
// It lays each kind of fault out as the real driver does.
package dumpfile

import (
	"debug/elf"
	"slices"

	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump"
)

// A Fault is one launch, and how it faulted.
type Fault struct {
	// Exception is 0 for a launch that is only running.
	Exception coredump.Exception
	Device    coredump.Device
	Kernel    string
	// Source is zero for a kernel that has no line information.
	Source      coredump.Source
	Grid, Block coredump.Dim
	Params      []byte
	// Layout may be nil.
	Layout []coredump.Param

	// BlockIndex and Warp say which warp faulted. Warp counts within the block.
	BlockIndex coredump.Dim
	Warp       int
	// Thread, if set, is the one thread that faulted, and takes the place of Warp.
	Thread *coredump.Dim
	// Ended leaves out the launch and its warp, as a store that is a kernel's last act does.
	// An assert or a trap always keeps them.
	Ended bool
}

// The kinds of section, from the toolkit's cudacoredump.h.
const (
	kindModule   = elf.SHT_LOUSER + 7
	kindDevices  = elf.SHT_LOUSER + 9
	kindContexts = elf.SHT_LOUSER + 10
	kindSMs      = elf.SHT_LOUSER + 11
	kindGrids    = elf.SHT_LOUSER + 12
	kindBlocks   = elf.SHT_LOUSER + 13
	kindWarps    = elf.SHT_LOUSER + 14
	kindThreads  = elf.SHT_LOUSER + 15
	kindModules  = elf.SHT_LOUSER + 16
	kindParams   = elf.SHT_LOUSER + 18
)

const (
	instructionSize = 16
	warpLanes       = 32
	// Each kernel has a module of its own, and faults at the same offset.
	firstKernel, kernelSize, faultOffset = 0x7f00_0000_0000, 0x200, 0x40
)

type deviceEntry struct {
	Name, _, _                 uint64
	Ordinal, PCIBus, PCIDevice uint32
	_                          [7]uint32
	InstructionSize, _         uint32
}

type gridEntry struct {
	ID, _, _, Entry, _, _, _ uint64
	_                        [4]uint32
	Grid, Block              coredump.Dim
	_                        [2]uint32
}

type smEntry struct {
	ID, _, Exception, HasPC uint32
	PC                      uint64
}

type blockEntry struct {
	Grid  uint64
	Index coredump.Dim
	_     uint32
}

type warpEntry struct {
	PC                                  uint64
	_, Valid, Active, Trapped, HasPC, _ uint32
}

type threadEntry struct {
	PC, _     uint64
	Lane      uint32
	Index     coredump.Dim
	Exception uint32
	_         [3]uint32
}

// Bytes gives a dump in which each fault has a launch and an SM of its own.
func Bytes(faults ...Fault) []byte {
	var devices []coredump.Device
	var entries []deviceEntry
	names := stringTable{0}
	for _, f := range faults {
		if d := f.Device; !slices.Contains(devices, d) {
			devices = append(devices, d)
			entries = append(entries, deviceEntry{
				Name: uint64(names.add(d.Name)), Ordinal: uint32(d.Ordinal),
				InstructionSize: instructionSize,
			})
		}
	}
	w := newWriter()
	table := addTable(w, ".cudbg.devtbl", kindDevices, parent{}, entries)
	for i, d := range devices {
		addDevice(w, parent{table, i}, slices.DeleteFunc(slices.Clone(faults), func(f Fault) bool { return f.Device != d }))
	}
	w.add(".strtab", elf.SHT_STRTAB, parent{}, names, 0)
	return w.finish(elf.ET_CORE)
}

func addDevice(w *writer, device parent, faults []Fault) {
	contexts := addTable(w, ".cudbg.ctxtbl", kindContexts, device, make([][5]uint64, 1))
	modules := addTable(w, ".cudbg.modtbl", kindModules, parent{contexts, 0}, make([]uint64, len(faults)))
	var grids []gridEntry
	var sms []smEntry
	var live []int
	for i, f := range faults {
		entry := firstKernel + uint64(i)*kernelSize
		w.add(".cudbg.relfimg", kindModule, parent{modules, i}, f.module(entry), 0)
		sm := smEntry{ID: uint32(i)}
		if f.Exception != coredump.Trap {
			sm.Exception = uint32(f.Exception)
		}
		if f.hasPC() {
			sm.HasPC, sm.PC = 1, entry+faultOffset
		}
		sms = append(sms, sm)
		if !f.Ended || !f.hasPC() {
			grids, live = append(grids, gridEntry{ID: uint64(i + 1), Entry: entry, Grid: f.Grid, Block: f.Block}), append(live, i)
		}
	}
	gridTable := addTable(w, ".cudbg.gridtbl", kindGrids, device, grids)
	smTable := addTable(w, ".cudbg.smtbl", kindSMs, device, sms)
	for g, i := range live {
		f := faults[i]
		if len(f.Params) > 0 {
			w.add(".cudbg.param", kindParams, parent{gridTable, g}, f.Params, 0)
		}
		warp, threads := f.warp(sms[i], grids[g].Entry)
		blocks := addTable(w, ".cudbg.ctatbl", kindBlocks, parent{smTable, i}, []blockEntry{{Grid: grids[g].ID, Index: f.BlockIndex}})
		warps := addTable(w, ".cudbg.wptbl", kindWarps, parent{blocks, 0}, []warpEntry{warp})
		addTable(w, ".cudbg.lntbl", kindThreads, parent{warps, 0}, threads)
	}
}

// hasPC reports whether the hardware records the instruction of such a fault.
func (f *Fault) hasPC() bool {
	return !slices.Contains([]coredump.Exception{0, coredump.Assert, coredump.Trap, coredump.DeviceIllegalAddress, coredump.Unknown}, f.Exception)
}

func (f *Fault) warp(sm smEntry, entry uint64) (warp warpEntry, threads []threadEntry) {
	warp = warpEntry{PC: sm.PC, HasPC: sm.HasPC}
	if f.Exception == coredump.Trap {
		warp.Trapped = 1
	}
	x, y, z := max(f.Block.X, 1), max(f.Block.Y, 1), max(f.Block.Z, 1)
	first := uint32(f.Warp) * warpLanes
	end, stoppedAt := min(first+warpLanes, x*y*z), entry+faultOffset+instructionSize
	if t := f.Thread; t != nil {
		first = t.X + x*(t.Y+y*t.Z)
		end = first + 1
	} else if f.hasPC() {
		stoppedAt += instructionSize // A warp runs on for a while after a bad load.
	}
	for n := first; n < end; n++ {
		warp.Active |= 1 << (n % warpLanes)
		threads = append(threads, threadEntry{
			PC: stoppedAt, Lane: n % warpLanes, Index: coredump.Dim{X: n % x, Y: n / x % y, Z: n / x / y}, Exception: sm.Exception,
		})
	}
	warp.Valid = warp.Active
	return warp, threads
}
