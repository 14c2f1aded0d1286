package stream

import "math/rand/v2"

// part is a range of some data, with its own mark and its own history.
type part struct {
	start, end int64
	next       *part      // It starts where this one ends.
	mark       *WorkError // This is on the contents that the queued work will leave.
	cleanAt    uint64     // This is the device's clock when the mark was last cleared.
	writer     position
	// These are the readers since writer. Most data has one at a time.
	reader  position
	readers lastWork
	sharers lastWork // No writer replaces these, since none is ordered after them.
	onHost  int      // This counts the Access calls in progress.

	// The parts of split data also form a treap ordered by start, so that finding one and
	// cutting one stay quick however many there are.
	lower, higher *part
	priority      uint32
}

// parts covers all of some data.
type parts struct {
	first part
	root  *part // It is nil until the first cut.
	split bool  // It is true even if every cut fell on an end, and so left one part.
	cuts  int
	cutAt uint64 // This is the device's clock at the last cut.
}

// at gives the part that holds this offset, or the last for the end of the data.
func (ps *parts) at(offset int64) *part {
	found := &ps.first
	for p := ps.root; p != nil; {
		if p.start <= offset {
			found, p = p, p.higher
		} else {
			p = p.lower
		}
	}
	return found
}

// cutLocked makes a part start at this offset, with the state of the one that it is cut from.
func (ps *parts) cutLocked(offset int64, clock uint64) {
	head := ps.at(offset)
	ps.split = ps.split || head.start <= offset && offset <= head.end
	if offset <= head.start || offset >= head.end {
		return
	}
	tail := *head
	tail.start, tail.readers, tail.sharers = offset, head.readers.cloneLocked(), head.sharers.cloneLocked()
	tail.lower, tail.higher, tail.priority = nil, nil, rand.Uint32()
	head.end, head.next = offset, &tail
	ps.root = insert(ps.root, &tail)
	ps.cuts, ps.cutAt = ps.cuts+1, clock
}

func insert(root, p *part) *part {
	if root == nil {
		return p
	}
	if p.start < root.start {
		if root.lower = insert(root.lower, p); root.lower.priority > root.priority {
			top := root.lower
			root.lower, top.higher = top.higher, root
			return top
		}
	} else if root.higher = insert(root.higher, p); root.higher.priority > root.priority {
		top := root.higher
		root.higher, top.lower = top.lower, root
		return top
	}
	return root
}
