package libcuda

// launchAndTrail is the address of the C function in fused_linux_amd64.s.
var launchAndTrail uintptr
