package cuda

// ValueOfBytes is Value for a size that is known only at run time.
func ValueOfBytes(bytes []byte) Arg {
	room := new(largeValue[[4096]byte])
	room.head.size = copy(room.value[:], bytes)
	return Arg{other: &room.head}
}

// Indexed counts the allocations that the guard can find by their addresses.
func (dev *Device) Indexed() int {
	all := &dev.d.allocations
	all.mu.RLock()
	defer all.mu.RUnlock()
	return len(all.cells)
}
