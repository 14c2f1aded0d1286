package door

// Spoilable is a witness whose work may wait for ever on what failed work should have written.
type Spoilable interface {
	// Spoil says that the work, which may be running, has been marked for an input that is bad.
	// It runs under the device's lock.
	Spoil(mark error)
}
