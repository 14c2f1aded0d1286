package guard

import (
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/ptx"
)

// reservedShared is how much shared memory the system keeps before a block's own, from sm_80 on.
const reservedShared = 1024

// widthOf gives the bits of the arithmetic on an access's address.
func widthOf(a *access) int {
	if narrow(a.space) && a.origin.kind != anywhere {
		return 32
	}
	return 64
}

// address puts base plus offset in $$a32 or $$a64.
func (f *function) address(a *access, base string, offset int64) {
	if w := widthOf(a); w == 32 && a.base.isRegister() && a.base.Size == 8 {
		f.emit("cvt.u32.u64 $$a32, %s; add.s32 $$a32, $$a32, %d;", base, offset)
	} else if a.base.isRegister() {
		f.emit("add.s%[1]d $$a%[1]d, %[2]s, %[3]d;", w, base, offset)
	} else if a.space == "" {
		f.emit("cvta%s.u64 $$a64, %s; add.s64 $$a64, $$a64, %d;", a.base.Space, base, offset)
	} else {
		f.emit("mov.u%[1]d $$a%[1]d, %[2]s; add.s%[1]d $$a%[1]d, $$a%[1]d, %[3]d;", w, base, offset)
	}
}

// stretch makes the address and $$n those of all accesses of so many bytes from the address to $$z64 away, which may be before it.
func (f *function) stretch(a *access, extent int64) {
	if f.emit("abs.s64 $$n64, $$z64; add.s64 $$n64, $$n64, %d; min.s64 $$z64, $$z64, 0;", extent); widthOf(a) == 64 {
		f.copy("add.s64 $$a64, $$a64, $$z64;")
	} else { // No memory of such a space is this large, so a longer stretch fails too.
		f.copy("min.u64 $$n64, $$n64, 0x1000000; cvt.u32.u64 $$n32, $$n64; cvt.u32.u64 $$x32, $$z64; add.s32 $$a32, $$a32, $$x32;")
	}
}

// test sets ok if the bytes at the address are within bounds, and the address is aligned. With an
// extent of 0 their number is in $$n32 or $$n64, and is not 0. It gives the register that tells the
// host where the access was.
func (f *function) test(ok string, a *access, extent int64, anchor string) (where string) {
	o, w := a.origin, widthOf(a)
	where = "$$a64"
	exact := extent != 0 && o.granule == 0
	limited := o.kind == fromRoot && exact && len(f.kernel.cells) < mostLimits
	if extent != 0 && !limited {
		f.emit("mov.u%[1]d $$n%[1]d, %[2]d;", w, extent)
	}
	switch {
	case limited:
		// If the distance from the root is aligned, the host can judge the rest.
		c := cell{kind: limitCell, root: o.root, extent: extent, write: a.write, width: 1}
		if int(o.zeros) >= bits.TrailingZeros64(uint64(a.width)) && a.offset%a.width == 0 {
			c.width = a.width
		}
		f.emit("ld.param.v2.u64 {$$lo64, $$hi64}, [$$table+%d]; sub.s64 $$x64, $$a64, $$lo64; setp.lt.u64 %s, $$x64, $$hi64;", f.cell(c)*cellBytes, ok)
		if c.width == a.width {
			a.group.aligned = true
			return where
		}
	case o.kind == fromRoot:
		f.testBounds(ok, a, "$$table", f.bounds(o.root)*cellBytes)
	case o.kind == anyRoot:
		f.emit("cvt.u32.u64 $$x32, %s; mov.u64 $$y64, $$table; mad.wide.u32 $$y64, $$x32, %d, $$y64;", anchor, cellBytes)
		f.testBounds(ok, a, "$$y64", 0)
	case o.kind == fromVariable || a.space == ".shared":
		where = f.testVariable(ok, a, extent, exact)
	default:
		if a.space != "" && a.space != ".global" {
			f.emit("cvta%s.u64 $$a64, $$a64;", a.space)
		}
		f.ask("$$search", "$$bounds", "$$a64", "$$n64", anchor, strconv.Itoa(endField(a.write)<<32|(1<<o.granule-1)))
		f.emit("setp.ne.u64 %s, $$x64, 0;", ok)
	}
	if a.width > 1 {
		if w == 64 {
			f.copy("cvt.u32.u64 $$a32, $$a64;")
		}
		f.emit("and.b32 $$y32, $$a32, %d; setp.eq.and.u32 %[2]s, $$y32, 0, %[2]s;", a.width-1, ok)
	}
	return where
}

// testBounds is the test against the bounds at an offset from an address in the table.
func (f *function) testBounds(ok string, a *access, from string, offset int) {
	f.emit("ld.param.u64 $$lo64, [%[1]s+%[2]d]; ld.param.u64 $$hi64, [%[1]s+%[3]d];", from, offset, offset+endField(a.write))
	f.between(ok, 64, a.origin.granule)
}

// between is the test against $$lo and $$hi. A granule that the bytes touch need only overlap the bounds.
func (f *function) between(ok string, w int, granule uint8) {
	f.emit("or.b%[1]d $$x%[1]d, $$a%[1]d, %[3]d; setp.ge.s%[1]d %[2]s, $$x%[1]d, $$lo%[1]d;", w, ok, 1<<granule-1)
	f.emit("add.s%[1]d $$x%[1]d, $$a%[1]d, $$n%[1]d; sub.s%[1]d $$x%[1]d, $$x%[1]d, 1; and.b%[1]d $$x%[1]d, $$x%[1]d, %[3]d; setp.lt.and.u%[1]d %[2]s, $$x%[1]d, $$hi%[1]d, %[2]s;",
		w, ok, -1<<granule)
}

func (f *function) testVariable(ok string, a *access, extent int64, exact bool) (where string) {
	v, w := a.origin.variable, widthOf(a)
	switch {
	case v == nil: // The top byte is the block's rank in its cluster.
		f.emit("and.b32 $$a32, $$a32, 0xffffff; mov.u32 $$lo32, 0; mov.u32 $$hi32, %%total_smem_size; add.s32 $$hi32, $$hi32, %d;", reservedShared)
	case a.space == "":
		f.emit("cvta%s.u64 $$lo64, %s;", v.Space, v.Name)
	default:
		f.emit("mov.u%[1]d $$lo%[1]d, %[2]s;", w, v.Name)
	}
	if v != nil && v.Size != 0 {
		f.emit("mov.u%[1]d $$hi%[1]d, %[2]d;", w, v.Size)
	} else if v != nil {
		f.copy("mov.u32 $$hi32, %dynamic_smem_size; cvt.u64.u32 $$hi64, $$hi32;")
	}
	f.emit("sub.s%[1]d $$off%[1]d, $$a%[1]d, $$lo%[1]d;", w)
	if exact {
		f.emit("sub.s%[1]d $$hi%[1]d, $$hi%[1]d, %[3]d; max.s%[1]d $$hi%[1]d, $$hi%[1]d, 0; setp.lt.u%[1]d %[2]s, $$off%[1]d, $$hi%[1]d;", w, ok, extent-1)
	} else {
		f.emit("add.s%[1]d $$hi%[1]d, $$hi%[1]d, $$lo%[1]d;", w)
		f.between(ok, w, a.origin.granule)
	}
	return "$$off" + strconv.Itoa(w)
}

// check makes the one check of the group whose first member is a.
func (f *function) check(in *instruction, a *access) {
	g, w := a.group, widthOf(a)
	g.passed, g.failed, g.elsewhere = f.fresh(aPredicate), f.fresh(aPredicate), ""
	f.address(a, a.base.name, a.offset+g.lowest-a.place)
	if a.space == ".shared" && (a.remedy == redirected || !a.write && len(g.places) > 1 && f.hasRoom(a)) {
		g.elsewhere = f.fresh(a32)
		f.emit("mov.b32 %s, $$a32;", g.elsewhere)
	}
	extent, counts := g.extent, ""
	if a.size != "" {
		extent, counts = f.sized(in, a), "$$counts"
	} else if m := a.matrix; m != nil {
		f.emit("mov.u32 $$x32, %s; mul.wide.s32 $$z64, $$x32, %d; shr.s64 $$z64, $$z64, 3;", m.stride, (m.lines-1)*m.bits)
		f.stretch(a, m.length*m.bits/8)
		extent = 0
	} else if a.remedy == redirected && !in.op.has(".x4") { // Only the first lanes supply addresses.
		lanes := 8
		if counts = "$$counts"; in.op.has(".x2") {
			lanes = 16
		}
		f.emit("mov.u32 $$x32, %%laneid; setp.lt.u32 $$counts, $$x32, %d;", lanes)
	}
	anchor := ""
	if w == 64 && a.origin.kind != fromRoot && a.origin.kind != fromVariable {
		anchor = f.anchorOf(a.base, a.origin)
	}
	where := f.test(g.passed, a, extent, anchor)
	if counts != "" {
		f.emit("or.pred %[1]s, %[1]s, !$$counts;", g.passed)
	}
	if f.emit("not.pred %s, %s;", g.failed, g.passed); in.Predicate != "" {
		f.emit("and.pred %[1]s, %[1]s, %[3]s; and.pred %[2]s, %[2]s, %[3]s;", g.failed, g.passed, in.Predicate)
	}
	if g.site < 0 {
		g.site = f.siteOf(in, a)
	}
	f.remember(g.failed, g.site, a.origin.kind, where, anchor)
	switch v := a.origin.variable; {
	case a.remedy == left:
		f.emit("@%s bra $$leave;", g.failed)
	case a.matrix != nil: // The warp runs it or skips it as one.
		f.emit("%svote.sync.all.pred %[2]s, %[2]s, 0xffffffff;", guardOf(in.Predicate), g.passed)
	case g.elsewhere != "" && v != nil && v.Size >= g.extent && v.Align >= a.width:
		f.emit("@%s mov.u32 %s, %s;", g.failed, g.elsewhere, v.Name)
	case g.elsewhere != "":
		f.emit("%s @%s mov.u32 %s, $$x32;", f.startOfShared(v), g.failed, g.elsewhere)
	}
}

// startOfShared gives code that puts the start of the block's own shared memory in $$x32. The top byte of
// an address is its block's rank in the cluster, and a plain load from another block is an illegal instruction.
func (f *function) startOfShared(v *symbol) string {
	switch {
	case v != nil:
		return "mov.u32 $$x32, " + v.Name + "; and.b32 $$x32, $$x32, 0xff000000;"
	case f.program.source.Arch() >= 90:
		return "mov.u32 $$x32, %cluster_ctarank; shl.b32 $$x32, $$x32, 24;"
	}
	return "mov.u32 $$x32, 0;"
}

// hasRoom reports whether a group of shared loads has somewhere else to read. That is worth having,
// since ptxas merges no loads that have a predicate.
func (f *function) hasRoom(a *access) bool {
	v, extent := a.origin.variable, a.group.extent
	return v != nil && v.Size >= extent && v.Align >= a.width || f.program.source.Arch() >= 80 && extent <= reservedShared
}

// sized sets $$counts unless a copy has no bytes, and gives its extent as test takes it.
func (f *function) sized(in *instruction, a *access) (extent int64) {
	operand := slices.Index(in.Operands, a.size)
	if s := in.named[operand]; strings.HasPrefix(a.size, "!") || s != nil && s.Type == ".pred" { // The operand says to ignore the source.
		f.emit("not.pred $$counts, %s;", a.size)
		return a.width
	}
	f.emit("mov.u32 $$n32, %s; setp.ne.u32 $$counts, $$n32, 0; cvt.u64.u32 $$n64, $$n32;", a.size)
	if a.remedy != left && 1<<f.originOf(in, operand).asNumber() >= a.width { // The copy takes all or nothing.
		return a.width
	}
	return 0
}

// remember keeps a failure in registers. The least that On can do is to keep the lowest site.
func (f *function) remember(failed string, site int, kind originKind, where, anchor string) {
	code := strconv.Itoa(site << cellBits)
	if kind == anyRoot {
		f.emit("cvt.u32.u64 $$x32, %s; or.b32 $$x32, $$x32, %s;", anchor, code)
		code = "$$x32"
	}
	searched := anchor != "" && kind != anyRoot
	if f.program.level != Full && !searched {
		f.emit("@%s min.u32 $$site, $$site, %s;", failed, code)
		return
	}
	f.emit("setp.eq.and.u32 $$q, $$site, %#x, %s; @$$q mov.u32 $$site, %s;", uint32(noSite), failed, code)
	if strings.HasSuffix(where, "64") {
		f.emit("@$$q mov.b64 {$$low, $$high}, %s;", where)
	} else {
		f.emit("@$$q mov.b32 $$low, %s;", where)
	}
	if searched {
		f.emit("@$$q mov.b64 $$anchor, %s;", anchor)
	}
}

// guard writes an instruction with the checks of its accesses.
func (f *function) guard(in *instruction) {
	predicate, failed, operands := in.Predicate, "", in.Operands
	for i := range in.accesses {
		a := &in.accesses[i]
		g := a.group
		if g.hoisted {
			continue
		}
		if g.first == a {
			f.check(in, a)
		}
		switch {
		case g.elsewhere != "":
			operands = slices.Clone(operands)
			operands[a.operand] = fmt.Sprintf("[%s+%d]", g.elsewhere, a.place-g.lowest)
		case a.remedy != skipped:
		case failed != "":
			f.emit("and.pred $$both, %s, %s;", predicate, g.passed)
			predicate = "$$both"
		default:
			predicate, failed = g.passed, g.failed
		}
	}
	// A load that is skipped gives 0. That is set first if it can be, so that nothing waits for the load.
	late := slices.ContainsFunc(in.results, func(s *symbol) bool { return s != nil && slices.Contains(in.named[1:], s) }) ||
		in.op.name == "atom" && len(in.results) > 1
	if failed != "" && !late {
		if in.Predicate == "" {
			f.zero(in, "")
		} else {
			f.zero(in, failed)
		}
	}
	f.emit("%s%s %s;", guardOf(predicate), in.Op, strings.Join(operands, ", "))
	if failed != "" && late {
		f.zero(in, failed)
	}
}

func (f *function) zero(in *instruction, when string) {
	for _, s := range in.results {
		if s.isRegister() && s.Scalar && s.Size >= 2 && s.Size <= 8 {
			f.emit("%smov.b%d %s, 0;", guardOf(when), 8*s.Size, s.name)
		}
	}
}

// site adds a site at an instruction's place.
func (f *function) site(in *instruction, s Site) int {
	p := f.program
	if s.PTXLine = f.lineOf(in.Offset); in.place.own.Line != 0 {
		s.File, s.Line = p.file(in.place.own), int(in.place.own.Line)
		if in.place.inner != in.place.own {
			s.InnerFile, s.InnerLine = p.file(in.place.inner), int(in.place.inner.Line)
		}
	}
	p.sites, f.traits = append(p.sites, s), f.traits|checks
	return len(p.sites) - 1
}

func (p *Program) file(place ptx.Place) string { return p.kept(p.source.Files[int(place.File)]) }

// kept gives a copy of a piece of the text, so that sites do not keep all of it alive.
func (p *Program) kept(text string) string {
	if p.copies[text] == "" {
		p.copies[text] = strings.Clone(text)
	}
	return p.copies[text]
}

func (f *function) siteOf(in *instruction, a *access) int {
	g := a.group
	s := Site{Kind: Read, Aligned: g.aligned, width: a.width, origin: a.origin.kind, root: a.origin.root, narrow: widthOf(a) == 32}
	if a.write {
		s.Kind = Write
	}
	if a.remedy != left && a.matrix == nil {
		s.Bytes = int(a.width)
	}
	if len(g.places) > 1 {
		for _, place := range g.places {
			s.places = append(s.places, place-g.lowest)
		}
	}
	if v := a.origin.variable; v != nil {
		s.Space, s.Variable, s.VariableBytes = f.program.kept(v.Space[1:]), f.program.kept(v.Name), v.Size
	} else if a.space == ".shared" {
		s.Space, s.origin = "shared", fromVariable
	}
	return f.site(in, s)
}
