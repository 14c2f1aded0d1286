package guard

import "fmt"

// An anchor is a signed word that says at run time where a pointer came from. Of two values that
// are added, the one with the larger anchor is the pointer.
//
//   - 0 is a number's.
//   - Below rootAnchor it is the pointer itself, as it was loaded from memory.
//   - rootAnchor has the cell of the root's bounds in its low half.
//   - variableAnchor has the variable's size in its high half, and the low half of its generic address.
//   - mixedAnchor is for what cannot be told. Its low half is the cell that lets everything through.
const (
	rootAnchor        = 1 << 62
	variableAnchor    = rootAnchor | 1<<61
	mixedAnchor       = 0x7fffffff << 32
	mostVariableBytes = 1<<29 - 2
)

// need gives s an anchor if its origin is dynamic, and so for all that it is computed from.
func (f *function) need(s *symbol) {
	for pending := []*symbol{s}; len(pending) > 0; {
		s, pending = pending[len(pending)-1], pending[:len(pending)-1]
		if s == nil || s.anchor != "" || !s.origin.dynamic() {
			continue
		}
		s.anchor = f.fresh(a64)
		f.anchors = append(f.anchors, s)
		for _, in := range s.writes {
			if len(in.results) > 1 {
				continue
			}
			if flow := f.flowTo(in, 0); flow.dynamic() && flow.rule != loaded {
				if pending = append(pending, in.named[flow.a]); flow.rule != copied {
					pending = append(pending, in.named[flow.b])
				}
			}
		}
	}
}

// anchorOf gives an operand that holds the anchor of s, whose origin is o.
func (f *function) anchorOf(s *symbol, o origin) string {
	switch {
	case o.dynamic():
		return s.anchor
	case o.kind == fromRoot:
		r := f.fresh(a64)
		f.emit("ld.param.u64 %s, [$$table+%d];", r, f.bounds(o.root)*cellBytes+anchorField)
		return r
	case o.kind == fromVariable && f.covers(o.variable.Space) && o.variable.Size > 0 && o.variable.Size <= mostVariableBytes:
		r := f.fresh(a64)
		f.emit("cvta%[2]s.u64 %[1]s, %[3]s; and.b64 %[1]s, %[1]s, 0xffffffff; or.b64 %[1]s, %[1]s, %#[4]x;",
			r, o.variable.Space, o.variable.Name, variableAnchor|o.variable.Size<<32)
		return r
	case o.kind == number:
		return "0"
	}
	return fmt.Sprintf("%#x", uint64(mixedAnchor))
}

// follow comes behind an instruction, and gives its results their anchors.
func (f *function) follow(in *instruction) {
	for i, s := range in.results {
		if s == nil || s.anchor == "" {
			continue
		}
		flow, when := f.flowTo(in, i), guardOf(in.Predicate)
		operand := func(i int) string { return f.anchorOf(in.named[i], f.originOf(in, i)) }
		switch {
		case !flow.dynamic():
			f.emit("%smov.b64 %s, %s;", when, s.anchor, f.anchorOf(nil, flow.origin))
		case flow.rule == loaded && s.isRegister(): // No value in memory may pass for one of the larger anchors.
			f.emit("shl.b64 $$x64, %s, 2; %sshr.s64 %s, $$x64, 2;", s.name, when, s.anchor)
		case flow.rule == loaded:
			f.emit("%smov.b64 %s, 0;", when, s.anchor)
		case flow.rule == copied:
			f.emit("%smov.b64 %s, %s;", when, s.anchor, operand(flow.a))
		case flow.rule == summed:
			f.emit("%smax.s64 %s, %s, %s;", when, s.anchor, operand(flow.a), operand(flow.b))
		case flow.rule == selected:
			f.emit("%sselp.b64 %s, %s, %s, %s;", when, s.anchor, operand(flow.a), operand(flow.b), in.Operands[3])
		default: // What is left when a pointer is taken away is a number, or the way to another buffer.
			f.emit("setp.eq.s64 $$q, %[3]s, %[4]s; selp.b64 $$x64, 0, %#[5]x, $$q; setp.ge.s64 $$q, %[4]s, %#[6]x; %[1]sselp.b64 %[2]s, $$x64, %[3]s, $$q;",
				when, s.anchor, operand(flow.a), operand(flow.b), uint64(mixedAnchor), uint64(rootAnchor))
		}
	}
}

func guardOf(predicate string) string {
	if predicate == "" {
		return ""
	}
	return "@" + predicate + " "
}
