package cuda

// ValueOfBytes is Value for a size that is known only at run time.
func ValueOfBytes(bytes []byte) Arg {
	room := new(largeValue[[4096]byte])
	room.head.size = copy(room.value[:], bytes)
	return Arg{other: &room.head}
}
