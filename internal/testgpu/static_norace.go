//go:build !race

package testgpu

// Without the race detector, an address in the heap converts like any other.
const staticSize = 0
