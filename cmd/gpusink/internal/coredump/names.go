package coredump

import (
	"slices"
	"strings"
)

// A spot is an address in a device's code, and what a module says of it.
type spot struct {
	device           uint32
	address          uint64
	found            bool
	kernel, function symbol
	// layout is the kernel's parameters, if hasLayout.
	layout    []Param
	hasLayout bool

	wantsLine, isLoad bool
	source, inlinedAt Source
	noLineInfo        bool
}

// name turns the findings' addresses into kernels and lines.
func (found *findings) name(t *tree) *Dump {
	faults := slices.Concat(found.live, found.ended)
	grids := slices.Clone(found.running)
	var spots []*spot
	for _, f := range faults {
		spots = append(spots, &spot{device: f.device, address: f.pc, wantsLine: true})
		if f.grid != nil && !slices.Contains(grids, f.grid) {
			grids = append(grids, f.grid)
		}
	}
	entries := map[*grid]*spot{}
	for _, g := range grids {
		entries[g] = &spot{device: g.device, address: g.entry}
		spots = append(spots, entries[g])
	}
	t.locate(spots)

	dump := &Dump{Unlisted: found.unlisted}
	for _, g := range grids {
		g.describe(t, entries[g])
	}
	for i, f := range faults {
		dump.Faults = append(dump.Faults, f.describe(spots[i], entries[f.grid]))
	}
	for _, g := range found.running {
		dump.Running = append(dump.Running, &g.Launch)
	}
	return dump
}

// locate looks through the modules once, and stops when it has found every spot.
func (t *tree) locate(spots []*spot) {
	for _, s := range t.modules {
		device := t.deviceOf(s)
		wanted := slices.DeleteFunc(slices.Clone(spots), func(at *spot) bool {
			return at.found || at.address == 0 || at.device != device
		})
		if len(wanted) == 0 {
			continue
		}
		if m, ok := openModule(t.in, s); ok {
			m.locate(wanted)
		}
	}
}

func (g *grid) describe(t *tree, entry *spot) {
	g.Kernel = entry.kernel.name
	if g.params.size == 0 {
		// The driver writes no section for no parameters, but may also leave one out.
		if entry.hasLayout && len(entry.layout) == 0 {
			g.Params = []byte{}
		}
	} else if params, err := t.contents(g.params, maxText); err == nil {
		g.Params = params
	}
	if n := len(entry.layout); n > 0 && entry.layout[n-1].Offset+entry.layout[n-1].Size <= len(g.Params) {
		g.Layout = entry.layout
	}
}

// describe makes the Fault from its instruction's spot and, if it has a grid, the kernel's.
func (f *finding) describe(at, entry *spot) Fault {
	fault := f.Fault
	fault.Kernel, fault.Function = at.kernel.name, ownName(at.function.name)
	fault.Source, fault.InlinedAt, fault.NoLineInfo = at.source, at.inlinedAt, at.noLineInfo
	offset := f.pc - at.kernel.address
	if fault.Function != "" {
		offset = f.pc - at.function.address
	}
	if fault.Function != "" || fault.Kernel != "" {
		fault.Offset = &offset
	}
	mayHaveEnded := f.exception == IllegalAddress && !at.isLoad
	otherKernel := entry != nil && at.kernel.address != 0 && entry.kernel.address != 0 && at.kernel.address != entry.kernel.address
	switch {
	case f.grid == nil:
	case otherKernel, mayHaveEnded && !f.passed && fault.Kernel != "":
		// Nothing shows that this warp ran the instruction. It may only have the guilty one's slot.
		fault.Block, fault.Warp, fault.Thread, fault.Warps = nil, nil, nil, 0
	default:
		fault.Launch, fault.Doubtful = &f.grid.Launch, mayHaveEnded
		if fault.Kernel == "" {
			fault.Kernel = f.grid.Kernel
		}
	}
	return fault
}

// ownName undoes the "$kernel$function" that names a kernel's private copy of a function.
func ownName(symbol string) string {
	if rest, private := strings.CutPrefix(symbol, "$"); private {
		if _, name, _ := strings.Cut(rest, "$"); name != "" {
			return name
		}
	}
	return symbol
}
