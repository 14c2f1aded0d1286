package sink

import "go.uber.org/atomic"

// ref names a slot by its index plus one.
type ref uint32

const none ref = 0

type slot struct {
	err error // read and written only by the slot's owner; nil on the free stack
	// below is the next slot down the stack. It is atomic because a pop that has
	// lost its race may read it while the new owner writes it.
	below atomic.Uint32
}

// stack is a Treiber stack of slots. Its word holds the top slot in the low
// bits and, above them, a tag that every change advances. So a swap fails if
// anything happened since its load, even if the same slot is on top again.
type stack struct{ word atomic.Uint64 }

const (
	refBits = 21 // enough for MaxCapacity, and leaves 43 for the tag
	refMask = 1<<refBits - 1
)

func top(word uint64) ref { return ref(word & refMask) }

func successor(word uint64, r ref) uint64 { return (word>>refBits+1)<<refBits | uint64(r) }

func (st *stack) empty() bool { return top(st.word.Load()) == none }

// push passes ownership of r from the caller to the stack.
func (st *stack) push(slots []slot, r ref) {
	for {
		word := st.word.Load()
		slots[r-1].below.Store(uint32(top(word)))
		if st.word.CompareAndSwap(word, successor(word, r)) {
			return
		}
	}
}

// pop passes ownership of the top slot, if any, to the caller.
func (st *stack) pop(slots []slot) ref {
	for {
		word := st.word.Load()
		r := top(word)
		if r == none || st.word.CompareAndSwap(word, successor(word, ref(slots[r-1].below.Load()))) {
			return r
		}
	}
}

// popAll passes ownership of every slot to the caller, as a chain from the top.
func (st *stack) popAll() ref {
	for {
		word := st.word.Load()
		if top(word) == none || st.word.CompareAndSwap(word, successor(word, none)) {
			return top(word)
		}
	}
}
